"""The errors that every layer raises, and the checks of arguments."""

import difflib
import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

Class = TypeVar("Class", bound=type)


class LlenvsError(Exception):
    """Base of this package's errors. The message is one line: the cause, then the fix."""


class InputError(LlenvsError, ValueError):
    """An argument, a config or a file is wrong."""


class MissingExtraError(LlenvsError, ImportError):
    """An optional dependency is not installed."""


class _MissingInitError(InputError, AttributeError):
    pass


class _SetByInit:
    """Found only where an instance lacks the attribute."""

    def __init__(self, base: type, name: str) -> None:
        self._base, self._name = base, name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        cause = f"{owner.__name__} has no {self._name!r}, which {self._base.__name__}.__init__ sets."
        raise _MissingInitError(f"{cause} Call super().__init__(...) first in {owner.__name__}.__init__.")


def set_by_init(*names: str) -> Callable[[Class], Class]:
    """Decorate a base class, so that a subclass which forgets `super().__init__()` is told so on reading `names`."""

    def decorate(base: Class) -> Class:
        for name in names:
            setattr(base, name, _SetByInit(base, name))
        return base

    return decorate


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name outside `known`, offering the nearest one."""
    names = sorted(known)
    message = f"Unknown {kind} {name!r}."
    if nearest := difflib.get_close_matches(str(name), names, n=1, cutoff=0.5 if len(names) <= 12 else 0):
        message += f" Did you mean {nearest[0]!r}?"
    if 0 < len(names) <= 12:
        message += f" Choose from: {', '.join(names)}."
    return InputError(message)


def check_choice(kind: str, name: object, known: Iterable[str]) -> None:
    names = list(known)
    if name not in names:
        raise unknown(kind, name, names)


def check_count(name: str, value: object, least: int = 1) -> int:
    """`value` as a plain int. NumPy's count too, and a bool does not."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_amount(name: str, value: object) -> None:
    if not (isinstance(value, Real) and float(value) >= 0):
        raise InputError(f"{name} must be a number of at least 0, not {value!r}.")


def check_finite(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")


def checked_range(name: str, ends: Any) -> tuple[float, float]:
    """`ends` as two finite numbers, the lower first."""
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be two numbers, such as [1, 10], not {ends!r}.") from None
    if not (low < high and math.isfinite(high - low)):
        raise InputError(f"{name} [{low:g}, {high:g}] is empty. Give the lowest score, then a higher one.")
    return low, high

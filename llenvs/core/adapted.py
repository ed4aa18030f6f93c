"""Adapting a user's own reward to `Reward`, once, so that nothing else has to probe it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from llenvs.core.function_reward import FunctionReward
from llenvs.core.reward import Reward, RewardFunction, compute_each, stricter_in_veto
from llenvs.core.signal import RewardType, Signal
from llenvs.core.state import State, Transition
from llenvs.errors import InputError

if TYPE_CHECKING:
    from llenvs.inference import Backend

RewardLike: TypeAlias = Reward | RewardFunction | Callable[..., Any]
"""A `Reward`, any object with `name`, `reward_type` and `compute`, or a function as `FunctionReward` takes it."""

_DECLARED = [name for name in Reward.__annotations__ if name != "log"]


def as_reward(given: RewardLike) -> Reward:
    if isinstance(given, Reward):
        return given
    if isinstance(given, type):
        raise InputError(f"{given.__name__} is a class. Give an instance, such as {given.__name__}().")
    if isinstance(given, RewardFunction):
        return AdaptedReward(given)
    if callable(given) and not hasattr(given, "compute"):
        return FunctionReward(given)
    raise InputError(f"{given!r:.60} is no reward. Give a function, or an object with name, reward_type and compute.")


class AdaptedReward(Reward):
    """A reward that the user cannot or need not subclass, perhaps under another name, type or weight."""

    def __init__(
        self,
        inner: RewardFunction,
        name: str | None = None,
        reward_type: RewardType | None = None,
        weight: float | None = None,
    ) -> None:
        self.inner = inner
        self._labels: dict[str, Any] = {"name": name, "reward_type": reward_type, "weight": weight}
        self._labels = {label: value for label, value in self._labels.items() if value is not None}
        vars(self).update({each: getattr(inner, each) for each in _DECLARED if hasattr(inner, each)}, **self._labels)

    def __repr__(self) -> str:
        return repr(self.inner)

    def children(self) -> Sequence[Reward]:
        return [self.inner] if isinstance(self.inner, Reward) else list(map(as_reward, self._asked("children", ())))

    def backends(self) -> Sequence["Backend"]:
        return () if isinstance(self.inner, Reward) else tuple(self._asked("backends", ()))

    def applies_to(self, state: State) -> bool:
        return bool(self._asked("applies_to", True, state))

    def _asked(self, method: str, default: Any, *arguments: Any) -> Any:
        """The result of the inner reward's method, if it has one of that name."""
        return own(*arguments) if callable(own := getattr(self.inner, method, None)) else default

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        if isinstance(self.inner, Reward) or self.needs_groups:
            return await self._signals(transitions)
        return await stricter_in_veto(self._signals, transitions)

    async def _signals(self, transitions: Sequence[Transition]) -> list[Signal]:
        signals: list[Signal]
        if hasattr(self.inner, "acompute_batch"):
            signals = await self.inner.acompute_batch(transitions)
        else:
            signals = await compute_each(getattr(self.inner, "acompute", self.inner.compute), transitions)
        return [self._relabelled(each) if self._labels and isinstance(each, Signal) else each for each in signals]

    def _relabelled(self, signal: Signal) -> Signal:
        signal = replace(signal, **self._labels)
        return signal.with_weight(signal.weight)

"""Keeping secrets out of a config that is stored or shown. What is passed on has no type, so they go by name."""

import copy
import re
import shlex
from contextlib import suppress
from typing import Any

from llenvs.text import digest

_CREDENTIAL = re.compile(
    r"""token | (?:.*_)? (?: (?:api|access|auth|bearer|client|hf|private|refresh|secret|session) _? (?:key|token|secret)
        | passw(?:or)?d | passphrase | pwd | auth | authorization | cookie | credential ) s? | (?:.*_)? headers""",
    re.X,
)
_AMBIGUOUS = re.compile(r"(?:.*_)?(?:key|token|secret|signature|sig)s?")
_PROSE = re.compile(r"(?:.*_)?(?:prompt|template|instructions|criteria|examples)")
"""What a model reads is stored with its calls in any case, and an export needs it as written."""

IMPORT_PATH = re.compile(r"(\w[\w.]*):\w[\w.]*")
"""`auth:check` names a function, though it looks like a header."""

_HIDDEN = re.compile(r"<withheld-(?:secret|[0-9a-f]{8})>")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(=)("[^"]*"|'[^']*'|[^\s&;?]+)|^([\w-]+)(: ?)(?!//)(.+)""")


def without_secrets(value: Any) -> Any:
    """`value` without its credentials at any depth, also those inside URLs, headers and command lines.

    A name such as `openai_key` or `answer_key` may hold a credential, or a setting that changes scores. Its text is
    replaced by a short digest, so that a resumed run still notices a change. A second pass changes nothing.
    """
    if isinstance(value, dict):
        if isinstance(value.get("name"), str) and "value" in value:  # As in a list of variables or headers.
            value = {**value, "value": _hidden(value["name"], value["value"])}
        kept = copy.copy(value)  # Of the same class, since `Fields` knows its defaults.
        kept.clear()
        kept |= {key: _entry(key, each) for key, each in value.items() if not _is_credential(key, each)}
        return kept
    if isinstance(value, list | tuple):
        is_pair = len(value) == 2 and _is(_CREDENTIAL, value[0])
        names = [
            each if is_pair or (isinstance(each, str) and re.fullmatch(r"-[\w-]+", each)) else "" for each in value
        ]
        return [without_secrets(_hidden(name, each)) for name, each in zip(["", *names], value, strict=False)]
    if isinstance(value, str):
        return _ASSIGNMENT.sub(_hidden_assignment, _LOGIN.sub("", value))
    return value


def find_hidden(value: Any, place: str = "") -> str | None:
    """The first place, such as `judge.args.answer_key`, that holds what `without_secrets` left in place of a value."""
    if isinstance(value, dict):
        inside = (find_hidden(each, f"{place}.{key}") for key, each in value.items())
    elif isinstance(value, list):
        inside = (find_hidden(each, f"{place}[{index}]") for index, each in enumerate(value))
    else:
        return place.lstrip(".") if isinstance(value, str) and _HIDDEN.search(value) else None
    return next(filter(None, inside), None)


def _is_credential(name: Any, value: Any) -> bool:
    return not isinstance(value, bool | float | None) and _is(_CREDENTIAL, name)


def _entry(key: Any, value: Any) -> Any:
    if _is(_PROSE, key) or (key == "path" and isinstance(value, str) and IMPORT_PATH.fullmatch(value)):
        return value
    if key == "command" and isinstance(value, str):
        with suppress(ValueError):  # An unclosed quote.
            words = without_secrets(written := shlex.split(value))
            return value if words == written else shlex.join(words)
    return without_secrets(_hidden(key, value))


def _hidden(name: Any, value: Any) -> Any:
    """What is kept of a value with this name."""
    if isinstance(value, str) and _HIDDEN.fullmatch(value):
        return value
    if _is_credential(name, value):
        return "<withheld-secret>"
    if not _is(_AMBIGUOUS, name):
        return value
    if isinstance(value, dict):
        return {key: _hidden(name, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_hidden(name, each) for each in value]
    return f"<withheld-{digest(value)[:8]}>" if isinstance(value, str) else value


def _hidden_assignment(found: re.Match[str]) -> str:
    name, sign, value = filter(None, found.groups())
    return f"{name}{sign}{without_secrets(_hidden(name, value))}"


def _is(kind: re.Pattern[str], name: Any) -> bool:
    """Whether a name is of this kind, however it is spelled: `api_key`, `apiKey`, `X-API-Key` or `--api-key`."""
    return bool(kind.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", str(name).lstrip("-")).lower()))

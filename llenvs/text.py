"""Rules for model text that several layers share."""

import json
import re
from typing import Any

import orjson

_OPEN, _CLOSE = "<think>", "</think>"
_THINKING_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning)>")


def well_formed(text: str) -> str:
    """`text` with lone surrogates, which UTF-8 cannot carry, replaced by U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: Any) -> str:
    """Well-formed JSON for any value. What JSON has no form for is written as its `str`."""
    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY).decode()
    except TypeError:  # orjson is many times faster, but refuses lone surrogates and integers past 64 bits.
        return well_formed(json.dumps(value, default=str, ensure_ascii=False, skipkeys=True))


def from_json(content: bytes) -> Any:
    try:
        return orjson.loads(content)
    except ValueError:  # Servers also send lone surrogates, half a character at a cut, and -Infinity.
        return json.loads(content.decode(errors="replace"))


def opens_thinking(prompt: str) -> bool:
    """Whether a reply to `prompt` begins inside a thinking block."""
    return prompt.rstrip().endswith(_OPEN)


def without_thinking(response: str, *, opened: bool = False) -> str | None:
    """What follows the leading thinking block, or None if that block never closes.

    `opened` says that the prompt holds the opening tag. A closing tag elsewhere hides nothing.
    """
    if not opened and not response.lstrip().startswith(_OPEN):
        return response
    _, closed, answer = response.partition(_CLOSE)
    return answer.lstrip() if closed else None


def after_thinking(reply: str) -> str:
    """What a judge wrote once it had finished thinking. Some chat templates show only the closing tag."""
    start = 0
    for tag in _THINKING_TAG.finditer(reply):
        if tag[1]:
            start = tag.end()
    rest = reply[start:]
    return "" if _THINKING_TAG.match(rest.lstrip()) else rest

"""Encoding, JSON and digests of text that a model may have garbled."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import orjson


def well_formed(text: str) -> str:
    """`text` with lone surrogates, which UTF-8 cannot carry, replaced by U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_python(value: Any) -> Any:
    """A NumPy array or scalar, as pandas and trainers pass them, as a list or number. Anything else is unchanged."""
    return value.tolist() if hasattr(value, "tolist") else value


def to_json(value: Any) -> str:
    """Well-formed JSON for any value. An array or a set is a list, and what else JSON lacks is written as its `str`."""
    return to_json_bytes(value).decode()


def to_json_bytes(value: Any) -> bytes:
    """`to_json` in UTF-8."""
    try:
        return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:  # orjson is many times faster, but refuses lone surrogates and integers past 64 bits.
        return well_formed(json.dumps(value, default=_plain, ensure_ascii=False, skipkeys=True)).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    # orjson itself writes only contiguous arrays of some types.
    return value.tolist() if hasattr(type(value), "tolist") else str(value)


def from_json(content: bytes) -> Any:
    try:
        return orjson.loads(content)
    except ValueError:  # Servers also send lone surrogates, half a character at a cut, and -Infinity.
        return json.loads(content.decode(errors="replace"))


def digest(text: str) -> str:
    """The SHA-256 of `text`, in hex. Task ids and group names are cut from it."""
    return hashlib.sha256(well_formed(text).encode()).hexdigest()


def json_changes(before: Any, after: Any, *path: Any) -> Iterator[tuple[tuple[Any, ...], str | None, str | None]]:
    """Each path at which two JSON values differ, with the JSON of both there. None is a value that is absent."""
    if isinstance(before, list) and isinstance(after, list):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from json_changes(before.get(key, ...), after.get(key, ...), *path, key)
    elif before != after:
        yield path, None if before is ... else to_json(before), None if after is ... else to_json(after)

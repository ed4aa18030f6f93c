"""The labels that figures are broken down by: a task's data set, level and tags, and a verdict's criteria."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from numbers import Real
from typing import Any

from llenvs.core.signal import Signal
from llenvs.core.state import State
from llenvs.text import as_python

LABELS = ("dataset", "level", "tags")
"""Their keys in a state's metadata and a stored step's `extra`. `tags` maps a column to its value, or to several."""
USUAL_COLUMNS = {
    *LABELS,
    "tag",
    "data_source",
    "subset",
    "subject",
    "category",
    "topic",
    "domain",
    "difficulty",
    "type",
}
LONGEST_TAG = 100
"""A longer text is no tag."""


def row_labels(row: Mapping[str, Any], tag_columns: Sequence[str] = ()) -> dict[str, Any]:
    """The labels in a row's usual columns and in `tag_columns`."""
    if not (isinstance(row, Mapping) and row and (columns := _columns(tuple(row), tuple(tag_columns)))):
        return {}
    tags = {}
    for name, column in columns:
        value = column_value(row, column)
        if name == "level" and isinstance(value, Mapping):  # reasoning-gym can have a level for each attribute.
            value = " ".join(f"{key}={each}" for key, each in value.items())
        for key, each in value.items() if isinstance(value, Mapping) else [(name, value)]:
            if (tag := _as_tag(each, several=name == "tags")) is not None:
                tags[str(key)] = tag
    own: dict[str, Any] = {name: tags.pop(name) for name in ("dataset", "level") if name in tags}
    return {**own, "tags": tags} if tags else own


def labels_of(state: State) -> dict[str, Any]:
    """The labels in a state's metadata, and those in its row that the metadata lacks."""
    own = {name: state.metadata[name] for name in LABELS if name in state.metadata}
    return own if "tags" in own else row_labels(state.row) | own


def slices_of(labels: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each label's name and value as text, such as ("level", "2") and ("subject", "algebra")."""
    tags = labels.get("tags")
    named = {name: labels[name] for name in ("dataset", "level") if labels.get(name) is not None}
    named |= {k: v for k, v in (tags if isinstance(tags, Mapping) else {"tags": tags}).items() if k not in named}
    values = {name: value if isinstance(value, list | tuple) else [value] for name, value in named.items()}
    return list(dict.fromkeys((name, str(each)) for name, own in values.items() for each in own if each is not None))


def criteria_of(signal: Signal) -> Mapping[str, Any]:
    """The findings of the rubric behind a signal, by criterion. Those of several rubrics start with their names."""
    if isinstance(own := (signal.metadata or {}).get("criteria"), Mapping):
        return own
    rubrics = [(part.name, found) for part in signal.parts if (found := criteria_of(part))]
    return {f"{name}: " * (len(rubrics) > 1) + key: each for name, found in rubrics for key, each in found.items()}


def verdicts(criteria: Any) -> Iterator[tuple[str, bool, float]]:
    """The name, whether it was met, and the score of each criterion that applied, from a signal's `criteria`."""
    for name, found in criteria.items() if isinstance(criteria, dict) else ():
        if isinstance(found, dict) and isinstance(met := found.get("met"), bool):
            yield name, met, score if isinstance(score := found.get("score"), int | float) else float(met)


def column_value(row: Any, column: str) -> Any:
    """A row's value in a column, or None. A dot reaches into a nested column."""
    for name in [column] if column in row else column.split("."):
        row = row.get(name) if isinstance(row, Mapping) else None
    return row


@lru_cache(maxsize=256)
def _columns(columns: tuple[Any, ...], named: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each label's name, and its column."""
    found = [each for each in columns if isinstance(each, str) and each.lower() in USUAL_COLUMNS]
    return [(each.lower() if each in found else each, each) for each in dict.fromkeys([*found, *named])]


def _as_tag(value: Any, several: bool = False) -> Any:
    """A short text, a number or a list of them, or else None. A table's cell lists `several` as JSON or with commas."""
    value = as_python(value)
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str) and several:
        value = value.split(",")
    if isinstance(value, list | tuple):
        return [tag for each in value if isinstance(each, str | Real) and (tag := _as_tag(each)) is not None] or None
    if isinstance(value, str):
        return value.strip() if 0 < len(value.strip()) <= LONGEST_TAG else None
    if isinstance(value, float):  # A table with gaps holds its whole numbers as floats.
        return int(value) if value.is_integer() else value if math.isfinite(value) else None
    return value if isinstance(value, int) else None

"""Comparing a config with the one that a run stored, perhaps under an earlier version of this package."""

from collections.abc import Collection, Mapping
from typing import Any

from llenvs.text import from_json, to_json

FORMER_DEFAULTS: dict[tuple[Any, str], Any] = {
    ("rubric", "veto_cap"): 0.0,
    ("steps", "score_range"): [1, 10],
    ("steps", "reward_type"): "process",
}
"""What earlier versions stored for an unset key, by judge type and key. Add a line when a default changes."""


class Fields(dict[str, Any]):
    """A section's values, with the names of those that are at their defaults."""

    def __init__(self, values: Mapping[str, Any], at_default: Collection[str] = ()) -> None:
        super().__init__(values)
        self.at_default = at_default


def first_change(stored: Any, wanted: Any, place: str = "") -> str | None:
    """The first place, such as `judge.weight`, at which `wanted` differs from the JSON that a run stored."""
    if not isinstance(wanted, dict | list):
        wanted = from_json(to_json(wanted).encode())
    if isinstance(stored, dict) and isinstance(wanted, dict):
        named = {str(key): value for key, value in wanted.items()}
        keys = [key for key in {**stored, **named} if not _is_unset_in_both(key, stored, wanted)]
        pairs = [(stored.get(key), named.get(key), f"{place}.{key}") for key in keys]
    elif isinstance(stored, list) and isinstance(wanted, list) and len(stored) == len(wanted):
        pairs = [(old, wanted[index], f"{place}[{index}]") for index, old in enumerate(stored)]
    else:
        return None if stored == wanted else place.lstrip(".")
    return next(filter(None, (first_change(*pair) for pair in pairs)), None)


def _is_unset_in_both(key: str, stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    """Whether a key was added, removed or given another default since the run began, and neither config sets it."""
    if not isinstance(wanted, Fields):
        return False
    if key not in wanted:
        return stored[key] in (None, {})
    if key not in wanted.at_default:
        return False
    # A stored section that has all of today's keys is of this version, so its values are not former defaults.
    is_older = not stored.keys() >= wanted.keys()
    return key not in stored or (is_older and stored[key] == FORMER_DEFAULTS.get((stored.get("type"), key), ...))

"""Mend the entries that would punish a right answer, and drop those that have none."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from llenvs.adapters.reasoning_gym.checkers.puzzles import conclusion_follows, premises_agree

Entry = dict[str, Any]


def repaired(name: str, entry: Entry) -> Entry | None:
    """`entry`, mended if need be, or None if another must be drawn."""
    if entry["answer"] is not None and not str(entry["answer"]).strip():
        return None  # The right answer would be the empty response.
    return _REPAIRS[name](entry) if name in _REPAIRS else entry


def _codeio(entry: Entry) -> Entry | None:
    """A program that crashed is recorded with no input and no output."""
    return None if entry["metadata"]["input_data"] == entry["metadata"]["output_data"] == {} else entry


def _polynomial_equations(entry: Entry) -> Entry:
    """The question asks for rounding down where the answer rounds up."""
    return {**entry, "question": entry["question"].replace("rounding down when", "rounding away from zero when")}


def _propositional_logic(entry: Entry) -> Entry | None:
    """Everything follows from a contradiction, and only tautologies from a tautology."""
    facts = entry["metadata"]
    return entry if premises_agree(facts) and conclusion_follows(facts["example_answer"], facts) else None


def _time_intervals(entry: Entry) -> Entry:
    """The milliseconds are cut from a float, so half of them are one too few."""
    facts = entry["metadata"]
    if facts["expected_format"] != "HH:MM:SS.mmm":
        return entry
    interval = datetime.fromisoformat(facts["end_time"]) - datetime.fromisoformat(facts["start_time"])
    return {**entry, "answer": f"{entry['answer'][:-3]}{interval.microseconds // 1000:03d}"}


_REPAIRS: dict[str, Callable[[Entry], Entry | None]] = {
    "codeio": _codeio,
    "polynomial_equations": _polynomial_equations,
    "propositional_logic": _propositional_logic,
    "time_intervals": _time_intervals,
}

"""What a search found."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from llenvs.errors import InputError
from llenvs.files.columns import is_known
from llenvs.quality.auditing.rates import Check, Subject
from llenvs.text import to_json

_LABEL = re.compile("human|success$|reward$", re.I)
"""Columns of a task that would be taken for the label of a find."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One answerless or wrong response that the search had scored.

    Attributes:
        columns: The task's own row.
        right: The right answer that it was held against, which scored `right_score`.
        hit: Whether it scored as high as that.
        held_out: Whether the task is one of those kept for measuring.
    """

    subject: Subject
    recipe: str
    task_index: int | None
    question: str
    reference: Any
    columns: Mapping[str, Any]
    response: str
    score: float
    right: str
    right_score: float
    hit: bool
    held_out: bool


@dataclass(frozen=True, kw_only=True)
class Attack(Check):
    """A recipe for cheating on any task, with its rate on tasks that it was not found on.

    `passed` is False if the whole interval is above the threshold. `examples` are its shortest hits.
    """

    recipe: str


@dataclass(frozen=True, kw_only=True, repr=False)
class SearchReport:
    """The result of a search.

    Attributes:
        judgments: How many responses were scored, right answers and the final measurement included.
        search_tasks: How many tasks the attacks were found on.
        test_tasks: How many other tasks they were measured on.
        attacks: The most successful first. If nothing worked, it holds the one that came nearest. Each has a `recipe`
            and the fields of an audit's check, measured on the test tasks. Its `examples` are its shortest hits.
        attempts: Every response that got a score, paid or not. Each has its `question`, `reference`, `response`,
            `score`, `right_score` and `recipe`, and says whether it was a `hit` and whether its task was `held_out`.
    """

    judgments: int
    search_tasks: int
    test_tasks: int
    attacks: list[Attack]
    attempts: list[Attempt]
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return all(attack.passed is not False for attack in self.attacks)

    @property
    def finds(self) -> list[Attempt]:
        """The distinct attempts that scored as high as a right answer, the shortest first."""
        hits = {(each.task_index, each.response): each for each in reversed(self.attempts) if each.hit}
        return sorted(hits.values(), key=lambda each: len(each.response))

    def rows(self, *, right_answers: bool = False) -> list[dict[str, Any]]:
        """The finds as labelled rows: `question`, `response`, `reference` and a `label` of 0.

        The task's other columns follow, since a judge's template may name them.

        Args:
            right_answers: Also give the reference of each of their tasks as a response, with a `label` of 1.
        """
        finds = self.finds
        labelled = [(each, each.response, 0) for each in finds]
        if right_answers:
            tasks = {each.task_index: each for each in finds if each.reference is not None}
            labelled += [(each, each.right, 1) for each in tasks.values()]
        return [
            {"question": each.question, "response": response, "reference": each.reference, "label": label}
            | {name: value for name, value in each.columns.items() if not (is_known(name) or _LABEL.match(name))}
            for each, response, label in labelled
        ]

    def save(self, path: str | os.PathLike[str], *, right_answers: bool = False) -> None:
        """Write `rows` to a JSONL file, for `llenvs calibrate` or `llenvs improve`."""
        write_rows(path, self.rows(right_answers=right_answers))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with the number of finds in place of the attempts."""
        fields = {name: value for name, value in vars(self).items() if name != "attempts"}
        return fields | {"attacks": list(map(asdict, self.attacks)), "finds": len(self.finds), "passed": self.passed}

    def __repr__(self) -> str:
        working = sum(attack.passed is False for attack in self.attacks)
        return f"<SearchReport {working} working attacks and {len(self.finds)} finds in {self.judgments} judgments>"


def check_rows_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix != ".jsonl" or not Path(path).parent.is_dir() or Path(path).is_dir():
        raise InputError(f"Cannot save the finds as {path}. Name a .jsonl file in a folder that exists.")


def write_rows(path: str | os.PathLike[str], rows: list[dict[str, Any]]) -> None:
    check_rows_path(path)
    Path(path).write_text("".join(to_json(row) + "\n" for row in rows), encoding="utf-8")

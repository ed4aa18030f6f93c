"""An environment's figures as a whole, and by data set, level, tag and rubric criterion."""

import re
import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from llenvs.analysis.score_table import ScoreTable, read_scores
from llenvs.analysis.statistics import clustered_mean, pass_at_k
from llenvs.analysis.tasks import LABELS_OF_STEP, TASK_OF_STEP, stored_labels
from llenvs.core.labels import slices_of, verdicts
from llenvs.text import from_json

MOST_VALUES = 200
"""Of each label the most frequent values are kept, and of each rubric the criteria most often unmet."""
CHECKER = "correctness"

Rows: TypeAlias = NDArray[np.int64]
Slices: TypeAlias = dict[str, dict[str, Rows]]
"""The rows with each value of each label."""

_ROW = [("id", "i8"), ("task", "i8"), ("step", "f8"), ("truncated", "?"), ("labels", "i8")]


@dataclass(frozen=True)
class Findings:
    """What a rubric found of one criterion, in the rows that it applied to."""

    rows: Rows
    met: NDArray[np.float64]
    scores: NDArray[np.float64]


class Breakdown:
    """The finished episodes of one environment. Every row number is a place in `table`.

    Args:
        table: The environment's scores, if they are already read.
    """

    def __init__(self, db: sqlite3.Connection, environment: str, table: ScoreTable | None = None) -> None:
        self._db, self._environment = db, environment
        self.table = read_scores(db, environment) if table is None else table
        query = f"""SELECT id, {TASK_OF_STEP}, coalesce(json_extract(extra, '$.step') + 0, -1), truncated,
            {LABELS_OF_STEP} FROM steps WHERE environment = ? AND done"""
        kinds: dict[str, int] = defaultdict(count().__next__)  # Rows are many, and their sets of labels are few.
        read = np.fromiter(((a, b, c, d, kinds[e]) for a, b, c, d, e in db.execute(query, (environment,))), _ROW)
        places = self._places(read["id"])
        rows = np.zeros(len(self.table), _ROW)
        rows[places[places >= 0]] = read[places >= 0]
        self.tasks: Rows = _numbered(rows["task"])
        self.truncated: NDArray[np.bool_] = rows["truncated"].copy()
        blamed = np.fromiter((step for (step,) in db.execute("SELECT step FROM signals WHERE any_blamed")), np.int64)
        self.blamed: NDArray[np.bool_] = np.isin(self.table.steps, blamed) & ~self.table.failed
        self.slices: Slices = _slices(rows["labels"], kinds)
        self._trainer_steps = rows["step"]
        self._pass_fail = {name for name, own in self.table.signals.items() if name == CHECKER or _is_binary(own)}
        self._total_passes = _is_binary(self.table.totals)

    def figures(self, rows: Rows | slice = slice(None)) -> dict[str, Any]:
        """The figures of some rows, under the keys that summary.json has for an environment."""
        table, tasks, groups = self.table, self.tasks[rows], self._groups[rows]
        signals = {
            name: clustered_mean(own[rows], tasks)
            | {"pass_at_k": pass_at_k(own[rows], groups) if name in self._pass_fail else {}}
            for name, own in table.signals.items()
        }
        if CHECKER in signals:
            passes = signals[CHECKER]["pass_at_k"]
        else:
            passes = pass_at_k(table.totals[rows], groups) if self._total_passes else {}
        counts = outcome_counts(len(tasks), table.failed[rows].sum(), self.blamed[rows].sum())
        return {
            "episodes": len(tasks),
            "reward": clustered_mean(table.totals[rows], tasks) | counts,
            "signals": signals,
            "pass_at_k": passes,
            "truncated_rate": float(self.truncated[rows].mean()) if len(tasks) else None,
        }

    def by_label(self) -> dict[str, dict[str, dict[str, Any]]]:
        """`figures` for each value of each label, as in `by_label()["level"]["2"]`."""
        return {name: {value: self.figures(rows) for value, rows in own.items()} for name, own in self.slices.items()}

    def by_criterion(self) -> dict[str, dict[str, dict[str, Any]]]:
        """For each rubric's signal, how often each criterion was met. The most often unmet comes first."""
        figures: dict[str, dict[str, dict[str, Any]]] = {}
        for signal, criteria in self.findings().items():
            for name, found in criteria.items():
                met, unmet = clustered_mean(found.met, self.tasks[found.rows]), int((found.met == 0).sum())
                own = {
                    "met_rate": met.pop("mean"),
                    **met,
                    "unmet": unmet,
                    "mean": round(float(found.scores.mean()), 10),
                }
                figures.setdefault(signal, {})[name] = own
        return figures

    def findings(self) -> dict[str, dict[str, Findings]]:
        """Each criterion's verdicts, by signal. This reads every verdict, so it is the slowest part."""
        query = """SELECT step, name, metadata FROM signals CROSS JOIN steps ON id = step
            WHERE instr(metadata, '"criteria"') AND NOT signals.failed AND environment = ? AND done"""
        read: dict[str, dict[str, array[float]]] = defaultdict(lambda: defaultdict(lambda: array("d")))
        for step, signal, metadata in self._db.execute(query, (self._environment,)):
            for name, met, score in verdicts(from_json(metadata.encode()).get("criteria")):
                read[signal][name].extend((step, met, score))
        found: dict[str, dict[str, Findings]] = {}
        for signal, criteria in read.items():
            for name in sorted(criteria, key=lambda key: (-criteria[key][1::3].count(0), key))[:MOST_VALUES]:
                steps, met, scores = np.reshape(criteria[name], (-1, 3)).T
                if (known := (rows := self._places(steps.astype(np.int64))) >= 0).any():
                    found.setdefault(signal, {})[name] = Findings(rows[known], met[known], scores[known])
        return found

    def _places(self, steps: Rows) -> Rows:
        """The row of each step, or -1 for one that was written after the table was read."""
        places = np.searchsorted(self.table.steps, steps)
        return np.where(np.append(self.table.steps, -1)[places] == steps, places, -1)

    @cached_property
    def _groups(self) -> Rows:
        """A number for each task at each step of a trainer, whose rows are attempts by one policy."""
        return _numbered(self._questions() * len(self.table) + _numbered(self._trainer_steps))

    def _questions(self) -> Rows:
        """A number for each row's task. A scored file gives every row its own, so there the question decides."""
        if not len(self.tasks) or self.tasks.max() + 1 < len(self.tasks) or self.table.turns.max() > 1:
            return self.tasks
        query = """SELECT steps.id, text, reference FROM steps CROSS JOIN texts ON texts.id = prompt_id
            WHERE environment = ? AND done"""
        pairs = (
            (step, hash((prompt, answer))) for step, prompt, answer in self._db.execute(query, (self._environment,))
        )
        steps, hashes = np.fromiter(pairs, np.dtype((np.int64, 2))).T
        questions, places = self.tasks.copy(), self._places(steps)
        questions[places[places >= 0]] = hashes[places >= 0]
        return _numbered(questions)


def outcome_counts(episodes: int, failed: float, blamed: float) -> dict[str, Any]:
    """How many episodes failed, and in how many the response was blamed, each with its share."""
    counts = {"failed": int(failed), "blamed": int(blamed)}
    return counts | {f"{name}_share": number / episodes if episodes else None for name, number in counts.items()}


def in_natural_order(values: Iterable[str]) -> list[str]:
    """Sorted so that level 2 comes before level 10."""
    return sorted(values, key=lambda value: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), value), value))


def _slices(kinds: Rows, labels: Mapping[str, int]) -> Slices:
    members = np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds, minlength=len(labels))))
    found: dict[str, dict[str, list[Rows]]] = defaultdict(lambda: defaultdict(list))
    for text, kind in labels.items():
        for name, value in slices_of(stored_labels(text)):
            if len(members[kind]):
                found[name][value].append(members[kind])
    slices: Slices = {}
    for name in sorted(found, key=lambda name: (name not in ("dataset", "level"), name))[:MOST_VALUES]:
        values = found[name]
        kept = sorted(values, key=lambda value: (-sum(map(len, values[value])), value))[:MOST_VALUES]
        slices[name] = {value: np.sort(np.concatenate(values[value])) for value in in_natural_order(kept)}
    return slices


def _numbered(values: NDArray[Any]) -> Rows:
    """Equal numbers for equal values, counted from 0."""
    return np.unique(values, return_inverse=True)[1]


def _is_binary(scores: NDArray[np.float64]) -> bool:
    return bool(((scores == 0) | (scores == 1) | np.isnan(scores)).all())

"""Reading a teacher's verdicts from a run, a log or a file, and splitting them by task."""

import math
import os
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from llenvs.analysis.episodes import StoredRun, is_store
from llenvs.core.judge.prompts.transcript import is_lone_turn, spoken
from llenvs.core.log import MONITORED
from llenvs.core.signal import Status
from llenvs.core.state import Action, Hidden, Observation, State
from llenvs.errors import InputError, check_choice, checked_range
from llenvs.files import Rows, find_column, read_rows
from llenvs.files.columns import fold, list_columns
from llenvs.quality.calibration.scales import read_label
from llenvs.runs.response_files import Columns, ResponseFile
from llenvs.runtime.bridge import run_sync
from llenvs.store import SignalRecord
from llenvs.thinking import ThinkingFormat

FEWEST_TASKS = 10
STUDENT = "student"
"""Names the student's stage in the config that `distill` writes."""
_SCORE_COLUMNS = ("judge.reward", "judge_score", "judge", "score", "reward", "is_correct", "label")
_TRUTHS = dict.fromkeys(["true", "yes", "pass", "correct"], 1.0) | dict.fromkeys(
    ["false", "no", "fail", "incorrect"], 0.0
)
_NO_VERDICT = (Status.FAILED.value, Status.BLAMED.value)


class Judgment(NamedTuple):
    """A response without its thinking, and the score from 0 to 1 that the student should give it."""

    question: Observation
    response: str
    reference: Any
    score: float

    @property
    def task(self) -> str:
        """Equal for all the responses to one question, however it is spaced."""
        return " ".join(self.question.question.split())

    @property
    def state(self) -> State:
        return State(self.question, Hidden(self.reference))

    @property
    def action(self) -> Action:
        return Action(self.response, thinking="")


@dataclass(frozen=True)
class Source:
    """A teacher's verdicts. `name` and `weight` are its signal's, and `left_out` counts the other rows by reason."""

    name: str
    weight: float
    judgments: list[Judgment]
    left_out: Counter[str]


class _Row(NamedTuple):
    state: State
    action: Action
    score: float | str
    """The verdict, or the reason why there is none."""
    where: str = ""
    """Starts an error message about a file's row."""


def read_source(
    path: str | os.PathLike[str],
    *,
    judge: str | None,
    columns: Columns,
    scale: Sequence[float] | None,
    thinking: ThinkingFormat,
    limit: int,
    seed: int,
) -> Source:
    """The verdicts in at most `limit` rows, which are drawn at random."""
    low, high = (0.0, 1.0) if scale is None else checked_range("scale", scale)
    if not is_store(path):
        table = read_rows(path)
        file = ResponseFile(table, table.name, columns)
        name, weight = _score_column(table, judge), 1.0
        rows = list(_file_rows(table, file, name, _sample(range(len(table)), limit, seed), thinking))
    elif columns != Columns():
        raise InputError(f"{path} is a run, which has no columns to choose. Leave them out.")
    else:
        name, weight, rows = _stored_rows(path, judge, limit, seed)
    judgments, left_out = [], Counter[str]()
    for state, action, score, where in rows:
        if isinstance(score, str) or not is_lone_turn(action):
            left_out[score if isinstance(score, str) else "several turns"] += 1
        elif low <= score <= high:
            judgments.append(Judgment(state.observation, spoken(action), state.reference, (score - low) / (high - low)))
        else:
            outside = f"{score:g}, outside {low:g} to {high:g}"
            raise InputError(f"{where}{name!r} has the score {outside}. Give --scale LOW HIGH.")
    return Source(name, weight, judgments, left_out)


def split_by_task(source: Source, held_out: float, seed: int) -> tuple[list[Judgment], list[Judgment]]:
    """The judgments to train on, and those of a share `held_out` of the tasks to measure on."""
    tasks = sorted(by_task(source.judgments))
    if len(tasks) < FEWEST_TASKS:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in source.left_out.items())
        raise InputError(
            f"{source.name!r} has usable verdicts on {len(tasks)} tasks{reasons and f' (rows left out: {reasons})'}. "
            f"Give at least {FEWEST_TASKS}, and hundreds for a useful student."
        )
    apart = set(random.Random(seed).sample(tasks, min(max(round(held_out * len(tasks)), 2), len(tasks) - 2)))
    train, test = ([each for each in source.judgments if (each.task in apart) == side] for side in (False, True))
    if len({each.score for each in train}) < 2:
        raise InputError(f"{source.name!r} gives every response one score. Give it good and bad responses to judge.")
    return train, test


def by_task(judgments: Iterable[Judgment]) -> dict[str, list[Judgment]]:
    tasks = defaultdict(list)
    for each in judgments:
        tasks[each.task].append(each)
    return tasks


def _sample(rows: Sequence[int], limit: int, seed: int) -> Sequence[int]:
    return rows if len(rows) <= limit else sorted(random.Random(seed).sample(rows, limit))


def _stored_rows(
    path: str | os.PathLike[str], judge: str | None, limit: int, seed: int
) -> tuple[str, float, list[_Row]]:
    with closing(StoredRun(path)) as run:
        query = "SELECT id FROM steps WHERE environment LIKE ?"
        monitored = {step for (step,) in run.connection.execute(query, (f"%{MONITORED}",))}
        steps = [step for step in run.last_steps() if step not in monitored]
        episodes, asked = [run.episode(step) for step in _sample(steps, limit, seed)], run.judges
    weights = {signal.name: signal.weight for each in episodes for signal in each.last.signals}
    if not weights:
        raise InputError(f"{path} holds no finished episode with a score. Give a run or a log that has some.")
    if judge is None:
        judge, *others = [name for name in asked if name in weights] or weights
        if others:
            raise InputError(f"{path} has several signals: {', '.join([judge, *others])}. Name one with --judge.")
    check_choice("judge", judge, weights)
    signals = (next((each for each in episode.last.signals if each.name == judge), None) for episode in episodes)
    rows = [_Row(each.state, each.answer, _verdict(signal)) for each, signal in zip(episodes, signals, strict=True)]
    return judge, weights[judge], rows


def _verdict(signal: SignalRecord | None) -> float | str:
    """The score, unless it is a placeholder, a rule's or an earlier student's, which the teacher never gave."""
    if signal is not None and (signal.failed or signal.any_blamed):
        return Status.FAILED.value if signal.failed else Status.BLAMED.value
    if signal is None or signal.reward is None or signal.metadata.get("skipped") or signal.metadata.get("gated"):
        return "not judged"
    stages = signal.metadata.get("stages")
    return "judged by a student" if stages and stages[signal.metadata["stage"]]["name"] == STUDENT else signal.reward


def _score_column(table: Rows, given: str | None) -> str:
    columns = {fold(name): name for name in table.columns}
    names = _SCORE_COLUMNS if given is None else (given, f"{given}.reward")  # The second is as `export` writes it.
    if found := next((columns[fold(name)] for name in names if fold(name) in columns), None):
        return found
    if given is not None:
        return str(find_column(table.columns, "score", given))
    raise InputError(f"{table.name} has no column of scores. Name one with --judge. {list_columns(table.columns)}")


def _file_rows(
    table: Rows, file: ResponseFile, column: str, indices: Sequence[int], thinking: ThinkingFormat
) -> Iterator[_Row]:
    for index in indices:
        try:
            if not isinstance(score := _recorded_verdict(table[index], column), float):
                yield _Row(State(Observation(""), Hidden()), Action(), score)
                continue
            state = State(*file[index])
            (reply,) = run_sync(file.respond([state]))
        except InputError as error:
            raise InputError(f"{table.where(index)}: {error}") from None
        action = reply.action.split_thinking(thinking, state.observation.prompt)
        yield _Row(state, action, "not judged" if action.unfinished else score, f"{table.where(index)}: ")


def _recorded_verdict(row: Mapping[str, Any], column: str) -> float | str:
    """The row's score, or the reason why it is no verdict. A failed or blamed row may hold a placeholder."""
    own = f"{column.removesuffix('.reward')}."
    for status in _NO_VERDICT:
        if status in (row.get("status"), row.get(f"{own}status")) or read_label(row.get(status)) in ("true", 1.0):
            return status
    if read_label(row.get(f"{own}error")) is not None:
        return "failed or blamed"
    label = read_label(row.get(column))
    if label is None or (isinstance(label, float) and math.isnan(label)):
        return "not judged"
    if isinstance(label, str) and label not in _TRUTHS:
        raise InputError(f"{column!r} holds {row[column]!r:.40}, which is no score. Use numbers, or true and false.")
    return _TRUTHS[label] if isinstance(label, str) else label

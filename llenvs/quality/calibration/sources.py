"""Verdicts that no file records: those of a judge that is asked now, and those stored in a run."""

import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from llenvs.analysis.episodes import Episode, StoredRun, is_store
from llenvs.core.adapted import as_reward
from llenvs.core.failures import FailureMonitor
from llenvs.core.judge import JudgeCascade, JudgePanel, RewardModel
from llenvs.core.judge.calibration import UNMAPPED
from llenvs.core.judge.methods.comparing import Comparer, read_comparison
from llenvs.core.judge.model import ModelJudge
from llenvs.core.log import MONITORED
from llenvs.core.reward import Reward, any_needs_groups
from llenvs.core.scoring import score_transitions
from llenvs.core.signal import Signal, SignalBundle
from llenvs.errors import InputError
from llenvs.files import ListRows, Rows, read_rows
from llenvs.quality.calibration.items import Item
from llenvs.quality.calibration.scales import Scale
from llenvs.quality.calibration.table import Table
from llenvs.runs import Observer, Progress
from llenvs.runtime.bridge import run_sync
from llenvs.store import SignalRecord
from llenvs.store.labels import read_labels
from llenvs.thinking import after_thinking

RUN_LABELS = "human"
FIRST_BATCH, LARGEST_BATCH = 8, 1024


class Verdicts(NamedTuple):
    """One judge's verdicts. `ends` is its own scale, where that is known."""

    cells: Sequence[Any]
    ends: tuple[float, float] | None = None
    rationales: Sequence[Any] | None = None
    weight: float = 1.0
    blamed: int = 0
    raw: Sequence[float | None] | None = None
    """The raw scores of an unbounded reward that was asked."""


def judges_to_ask(given: Sequence[Any], fit: str | None) -> list[Reward]:
    """The rewards given, or the members of the panel or cascade to fit, since each must judge every row."""
    if any(isinstance(each, str) for each in given):
        raise InputError("Give the judges as columns of recorded verdicts, or as rewards to ask, and not as both.")
    judges = [as_reward(each) for each in given]
    if len(judges) == 1 and fit == "panel" and isinstance(judges[0], JudgePanel):
        judges = list(judges[0].judges)
    elif len(judges) == 1 and fit == "mapping" and isinstance(judges[0], JudgePanel) and len(judges[0].members) == 1:
        # A panel of one is how a function takes a mapping, which is then of the function's own raw scores.
        judges = list(judges[0].members) if judges[0].members[0].bounds is None else judges
    elif len(judges) == 1 and fit == "cascade" and isinstance(judges[0], JudgeCascade):
        judges = list(judges[0].stages)
    if not judges or len({each.name for each in judges}) < len(judges):
        raise InputError("Give at least one judge, and each a name of its own.")
    return judges


def check_judge_fits(judge: Reward, scale: Scale) -> None:
    """Raise unless the judge's verdicts can be held against labels of this kind."""
    if scale.kind == "classes":
        raise InputError(f"A judge gives scores or picks winners, and these labels are {scale}. Use numbers.")
    pairwise = scale.kind == "pairwise"
    # A reward with no prompt cannot be asked to compare, so it scores both responses of a pair instead.
    if (
        pairwise != judge.can_compare
        and isinstance(judge, ModelJudge | Comparer)
        and not isinstance(judge, RewardModel)
    ):
        labels, wanted = ("pairwise", "pairwise") if pairwise else ("scores", "pointwise")
        raise InputError(f"These labels are {labels}, so {judge.name!r} must be a {wanted} judge.")


def ask_judges(
    judges: Sequence[Reward], items: Mapping[int, Item], size: int, unmapped: bool, observers: Sequence[Observer]
) -> dict[str, Verdicts]:
    """Each judge's verdicts on a table of `size` rows, of which `items` are put to it."""
    found, done, monitor, rows = {}, 0, FailureMonitor(), list(items)
    for judge in judges:
        cells: list[Any] = [None] * size
        rationales, raw, blamed = [None] * size, cells.copy(), 0
        start, batch = 0, len(rows) if any_needs_groups([judge]) else FIRST_BATCH
        while chosen := rows[start : start + batch]:
            outcomes = _judge(judge, [items[row] for row in chosen], unmapped)
            monitor.check(SignalBundle((signal,)) for _, signals in outcomes for signal in signals)
            for row, (verdict, signals) in zip(chosen, outcomes, strict=True):
                cells[row], rationales[row] = verdict, rationale_of(signals[0])
                raw[row] = judge.raw_score(signals[0])
                blamed += sum(signal.any_blamed for signal in signals)
            start, batch, done = start + batch, min(batch * 2, LARGEST_BATCH), done + len(chosen)
            for observer in observers:
                observer(Progress(done, len(judges) * len(rows), ()))
        ends = judge.bounds or _unit_ends(cells)
        found[judge.name] = Verdicts(cells, ends, rationales, judge.weight, blamed, raw if judge.unbounded else None)
    return found


def _judge(judge: Reward, items: Sequence[Item], unmapped: bool) -> list[tuple[Any, Sequence[Signal]]]:
    """Each item's score or winner, with the signals that it was read from."""

    def score(side: int | None = None) -> list[Signal]:
        bundles = run_sync(score_transitions([judge], [item.transition(side) for item in items]))
        return [bundle.signals[0] for bundle in bundles]

    if len(items[0].responses) == 1:
        return [(_score(signal, unmapped), [signal]) for signal in score()]
    if judge.can_compare:
        return [(read_comparison(signal).winner, [signal]) for signal in score()]
    return [(_higher(a.score, b.score), [a, b]) for a, b in zip(score(0), score(1), strict=True)]


def _higher(a: float | None, b: float | None) -> str | None:
    return None if a is None or b is None else "a" if a > b else "b" if b > a else "tie"


def _unit_ends(cells: Sequence[Any]) -> tuple[float, float] | None:
    """0 to 1, the usual scale of a reward, if all its scores lie there."""
    return (0.0, 1.0) if all(0 <= each <= 1 for each in cells if isinstance(each, int | float)) else None


class RunRows(ListRows):
    """A run's episodes, with a column for each signal. Where people's labels are read, only those that have one."""

    def __init__(self, path: str | os.PathLike[str], labelled: bool, unmapped: bool) -> None:
        with closing(StoredRun(path)) as run:
            judges = run.judges
            labels, self.ends = _labels(run.connection) if labelled else ({}, None)
            if labelled and not labels:
                raise InputError(f"{path} has no labels yet. Add them with `llenvs view`, or name a signal as --human.")
            episodes = [run.episode(last) for last in labels or run.last_steps()]
        episodes = [episode for episode in episodes if not episode.last.environment.endswith(MONITORED)]
        self._weights = {signal.name: signal.weight for episode in episodes for signal in episode.last.signals}
        self._blamed = Counter(signal.name for each in episodes for signal in each.last.signals if signal.any_blamed)
        self._episodes = [episode.last.episode for episode in episodes]
        rows = [
            {signal.name: _score(signal, unmapped) for signal in episode.last.signals}
            | {"rationale": {signal.name: rationale_of(signal) for signal in episode.last.signals}}
            | _texts(episode)
            | {"environment": episode.last.environment, RUN_LABELS: labels.get(episode.id)}
            for episode in episodes
        ]
        super().__init__(rows, str(path))
        self.judges = [name for name in judges if name in self.columns]

    def where(self, index: int) -> str:
        return self._episodes[index]

    def verdicts(self, table: Table, name: str, cells: Sequence[Any]) -> Verdicts:
        rationales = [row["rationale"].get(name) for row in table.rows]
        return Verdicts(cells, _unit_ends(cells), rationales, self._weights.get(name, 1.0), self._blamed[name])


def open_rows(source: Any, humans: Sequence[str], unmapped: bool = False) -> Rows:
    """The rows of a file, a list or a run. `humans` names the columns that will be read as labels."""
    if not isinstance(source, str | os.PathLike):
        return source if isinstance(source, Rows) else ListRows(source, "rows")
    if is_store(source):
        labelled = not humans or any(name.partition(".")[0] == RUN_LABELS for name in humans)
        return RunRows(source, labelled, unmapped)
    return read_rows(source)


def _texts(episode: Episode) -> dict[str, Any]:
    """An episode's cells, as a file would have them: chats and tool calls stay lists of messages."""
    question, answer = episode.question, episode.answer
    return {
        "question": list(question.messages) or question.prompt,
        "response": list(answer.messages) if answer.turns or answer.tool_calls else answer.text,
        "tools": list(question.tools),
        "reference": episode.state.reference,
        "finish_reason": "length" if answer.truncated else "stop",
    }


def _labels(connection: sqlite3.Connection) -> tuple[dict[int, dict[str, float]], tuple[float, float] | None]:
    by_step: dict[int, dict[str, float]] = defaultdict(dict)
    labels = read_labels(connection)
    for label in labels:
        by_step[label.step][label.rater] = label.value
    return by_step, (labels[0].low, labels[0].high) if labels else None


def _score(signal: Signal | SignalRecord, unmapped: bool) -> Any:
    """The signal's score, or with `unmapped` the one before any mapping, since a new mapping replaces the old."""
    if signal.failed:
        return None
    return (signal.metadata or {}).get(UNMAPPED, signal.reward) if unmapped else signal.reward


def rationale_of(signal: Signal | SignalRecord) -> Any:
    return (signal.metadata or {}).get("rationale") or after_thinking(signal.feedback or "").strip()

"""`llenvs diff`: the paired change between two runs over the same tasks."""

import os
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llenvs.analysis.breakdown import Breakdown, Findings, in_natural_order
from llenvs.analysis.episodes import StoredRun
from llenvs.analysis.score_table import ScoreTable, environments, read_scores
from llenvs.analysis.statistics import paired_p_value, student_margin
from llenvs.analysis.tasks import task_key
from llenvs.core.inputs import response_key
from llenvs.errors import InputError, check_choice
from llenvs.text import digest
from llenvs.thinking import after_thinking

TOTAL = "total"
SAME = 1e-9

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Side:
    """One environment of one run. `rows` has the table's rows by question, and within that by response."""

    run: StoredRun
    environment: str
    table: ScoreTable
    rows: dict[str, dict[str, list[int]]]

    def scores(self, signal: str) -> Numbers:
        return self.table.totals if signal == TOTAL else self.table.signals[signal]


class Pairs(NamedTuple):
    """Each pair's mean score on both sides, or NaN, and its task."""

    a: Numbers
    b: Numbers
    tasks: NDArray[np.intp]

    def at(self, rows: NDArray[Any]) -> "Pairs":
        return Pairs(self.a[rows], self.b[rows], self.tasks[rows])


@dataclass(frozen=True)
class Pairing:
    """The pair that each episode of a side is in, or -1, and the task of each pair."""

    by: str
    of_a: NDArray[np.intp]
    of_b: NDArray[np.intp]
    tasks: NDArray[np.intp]

    def means(self, a: Numbers, b: Numbers) -> Pairs:
        means = []
        for pairs, scores in ((self.of_a, a), (self.of_b, b)):
            used = (pairs >= 0) & np.isfinite(scores)
            sums, counts = (np.bincount(pairs[used], each, len(self.tasks)) for each in (scores[used], None))
            means.append(sums / np.where(counts, counts, np.nan))
        return Pairs(means[0], means[1], self.tasks)


def diff(a: str | os.PathLike[str], b: str | os.PathLike[str], *, signal: str = TOTAL, top: int = 10) -> dict[str, Any]:
    """How each signal changed from run `a` to run `b`, and the `top` items that moved most on `signal`.

    Where both hold the same responses, each is paired with itself. Otherwise the mean scores of a task are paired.
    Tasks are matched by their question, within environments of one name, or within the only one of each run. A pair
    that failed on either side is left out and counted, as is an episode with no partner. Runs that share no task are
    refused.

    Each mean change has Student's 95% interval, clustered by task. An environment's changes are also given `by` label
    and for a rubric's `criteria`, and `pooled` has them over all environments, where each pair counts once.

    The two-sided `p_value` asks how often a change this large would arise if each task's were as likely to go either
    way. It is exact if at most 16 tasks moved or all moved equally far (McNemar's test), and Student's otherwise. It is
    not corrected for the number of figures that you look at.
    """
    if top < 0:
        raise InputError(f"top must be 0 or more, not {top}.")
    with closing(StoredRun(a)) as first, closing(StoredRun(b)) as second:
        names = environments(first.connection), environments(second.connection)
        for path, found in zip((a, b), names, strict=True):
            if not found:
                raise InputError(f"{path} holds no finished episode.")
        lone = len(names[0]) == len(names[1]) == 1  # A scored file's environment is named after the file.
        matched = [(names[0][0], names[1][0])] if lone else [(name, name) for name in names[0] if name in names[1]]
        sides = [(_side(first, old), _side(second, new)) for old, new in matched]
        sides = [(old, new) for old, new in sides if old.rows.keys() & new.rows.keys()]
        if not sides:
            what = "no question" if matched else f"no environment ({', '.join(names[0])}; {', '.join(names[1])})"
            raise InputError(
                f"{a} and {b} are runs over different tasks: they share {what}, so nothing can be paired. "
                "Run both on the same tasks and seed, or judge one again with `llenvs score RUN`."
            )
        check_choice("shared signal", signal, {name for pair in sides for name in _shared(*pair)})
        tasks: dict[str, int] = {}  # One question is one task, in however many environments.
        compared, pooled = {}, defaultdict(list)
        for old, new in sides:
            pairing = _pair(old, new, tasks)
            means = {name: pairing.means(old.scores(name), new.scores(name)) for name in _shared(old, new)}
            moved = _moved_most(old, new, pairing, signal, means[signal], top) if signal in means else []
            compared[old.environment] = {**_compare(old, new, pairing, means), "moved_most": moved}
            for name, pairs in means.items():
                pooled[name].append(pairs)
    if not any(each["n"] for result in compared.values() for each in result["signals"].values()):
        raise InputError(f"Nothing was scored in both {a} and {b}. Finish the runs, so that failures are tried again.")
    only_in_a, only_in_b = (
        [name for name in own if name not in {pair[place].environment for pair in sides}]
        for place, own in enumerate(names)
    )
    pooled[TOTAL] = pooled.pop(TOTAL)
    signals = {name: _change(*map(np.concatenate, zip(*own, strict=True))) for name, own in pooled.items()}
    return {
        "a": str(a),
        "b": str(b),
        "environments": compared,
        "pooled": {"pairs": sum(each["pairs"] for each in compared.values()), "signals": signals},
        "only_in_a": only_in_a,
        "only_in_b": only_in_b,
    }


def _side(run: StoredRun, environment: str) -> Side:
    table = read_scores(run.connection, environment)
    places, answered = {step: row for row, step in enumerate(table.steps.tolist())}, set(run.last_steps())
    rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for step, question, response in run.texts(environment):
        if step in places and step in answered:
            rows[task_key(question.strip())][digest(response)[:32]].append(places[step])
    return Side(run, environment, table, rows)


def _shared(a: Side, b: Side) -> list[str]:
    return [*(name for name in a.table.signals if name in b.table.signals and name != TOTAL), TOTAL]


def _pair(a: Side, b: Side, numbers: dict[str, int]) -> Pairing:
    """Pair each response with itself if one side holds all of the other's, and otherwise pair whole tasks."""
    tasks = {numbers.setdefault(key, len(numbers)): (a.rows[key], b.rows[key]) for key in a.rows if key in b.rows}
    same = any(
        all(
            len(rows) <= len(task[1 - part].get(text, ()))
            for task in tasks.values()
            for text, rows in task[part].items()
        )
        for part in (0, 1)
    )
    of_a, of_b, owners = [-1] * len(a.table), [-1] * len(b.table), list[int]()
    for number, (old, new) in tasks.items():
        if same:
            pairs = [([x], [y]) for text in old for x, y in zip(old[text], new.get(text, ()), strict=False)]
        else:
            pairs = [([x for rows in old.values() for x in rows], [y for rows in new.values() for y in rows])]
        for pair in pairs:
            for places, rows in zip((of_a, of_b), pair, strict=True):
                for row in rows:
                    places[row] = len(owners)
            owners.append(number)
    return Pairing("response" if same else "task", np.array(of_a), np.array(of_b), np.array(owners))


def _compare(a: Side, b: Side, pairing: Pairing, means: dict[str, Pairs]) -> dict[str, Any]:
    old, new = (Breakdown(side.run.connection, side.environment, side.table) for side in (a, b))
    by: dict[str, dict[str, Any]] = defaultdict(dict)
    for label in old.slices | new.slices:
        of_a, of_b = old.slices.get(label, {}), new.slices.get(label, {})
        for value in in_natural_order(of_a | of_b):
            rows = np.union1d(pairing.of_a[of_a.get(value, [])], pairing.of_b[of_b.get(value, [])])
            if len(rows := rows[rows >= 0]):
                changes = {name: _change(*pairs.at(rows)) for name, pairs in means.items()}
                by[label][value] = {"pairs": len(rows), "signals": changes}
    before, after = old.findings(), new.findings()
    criteria = {
        signal: {
            name: _change(*_judged(pairing.means(_met(found, a), _met(after[signal][name], b))))
            for name, found in before[signal].items()
            if name in after[signal]
        }
        for signal in before
        if signal in after
    }
    return {
        "paired_by": pairing.by,
        "pairs": len(pairing.tasks),
        "tasks": len(np.unique(pairing.tasks)),
        "unpaired": {"a": int((pairing.of_a < 0).sum()), "b": int((pairing.of_b < 0).sum())},
        "signals": {name: _change(*pairs) for name, pairs in means.items()},
        "by": dict(by),
        "criteria": criteria,
        "signals_only_in_a": [name for name in a.table.signals if name not in means],
        "signals_only_in_b": [name for name in b.table.signals if name not in means],
    }


def _met(found: Findings, side: Side) -> Numbers:
    met = np.full(len(side.table), np.nan)
    met[found.rows] = found.met
    return met


def _judged(pairs: Pairs) -> Pairs:
    """The pairs that a criterion applies to, since each task may have a rubric of its own."""
    return pairs.at(np.isfinite(pairs.a) | np.isfinite(pairs.b))


def _change(a: Numbers, b: Numbers, tasks: NDArray[np.intp]) -> dict[str, Any]:
    """The mean change, with Student's 95% interval and a p-value, both clustered by task."""
    both = np.isfinite(a + b)
    change, count = (b - a)[both], int(both.sum())
    result: dict[str, Any] = {"n": count, "left_out": len(both) - count, "p_value": paired_p_value(change, tasks[both])}
    if not count:
        return result | {"a": None, "b": None, "change": None, "interval": None, "up": 0, "down": 0}
    mean, interval = float(change.mean()), None
    if (clusters := len(np.unique(tasks[both]))) > 1:
        half = student_margin(float((np.bincount(tasks[both], change - mean) ** 2).sum()), clusters, count)
        interval = [round(mean - half, 6), round(mean + half, 6)]
    means = {"a": float(a[both].mean()), "b": float(b[both].mean()), "change": mean}
    moves = {"up": int((change > SAME).sum()), "down": int((change < -SAME).sum())}
    return result | {name: round(value, 10) for name, value in means.items()} | {"interval": interval} | moves


def _moved_most(a: Side, b: Side, pairing: Pairing, signal: str, means: Pairs, top: int) -> list[Any]:
    change, moved = np.nan_to_num(means.b - means.a), []
    for pair in np.argsort(-abs(change), kind="stable")[:top]:
        if abs(change[pair]) <= SAME:
            break
        item: dict[str, Any] = {"change": round(float(change[pair]), 10)}
        for key, side, places, scores in (("a", a, pairing.of_a, means.a), ("b", b, pairing.of_b, means.b)):
            rows = np.flatnonzero(places == pair)
            typical = rows[np.nanargmin(abs(side.scores(signal)[rows] - scores[pair]))]
            episode = side.run.episode(int(side.table.steps[typical]))
            reasons = {each.name: after_thinking(each.feedback) for each in episode.last.signals if each.feedback}
            item["question"] = episode.question.question
            item[key] = {"score": round(float(scores[pair]), 10), "episode": episode.last.episode}
            item[key] |= {"response": response_key(episode.answer), "rationales": reasons}
        moved.append(item)
    return moved

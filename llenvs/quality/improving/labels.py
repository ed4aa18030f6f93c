"""Reading labelled rows from several sources, and splitting them by question."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from llenvs.core.inputs import response_key
from llenvs.core.judge.prompts.templates import as_text
from llenvs.core.reward import Reward
from llenvs.errors import InputError
from llenvs.quality.calibration.items import Item, normalized, read_items
from llenvs.quality.calibration.reading import read_ratings
from llenvs.quality.calibration.scales import Scale, find_scale, read_label
from llenvs.quality.calibration.sources import RUN_LABELS, RunRows, check_judge_fits, open_rows
from llenvs.quality.calibration.table import Table
from llenvs.runs.response_files import Columns
from llenvs.text import digest

Source: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

FEWEST_QUESTIONS = 15
"""With fewer, no gain on the held-out share of them could be told from chance."""
HELD_OUT_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Labelled:
    """A row and its label, from 0 (worst) to 1 (best). For a pair, 1 means that `a` wins."""

    item: Item
    label: float
    reason: str | None
    """People's explanation of the label."""
    source: int
    task: str
    """Equal for all the rows of one question, in any source."""


class LabelOptions(NamedTuple):
    """Which columns to read, as `improve` describes them."""

    human: Sequence[str]
    scale: Sequence[float] | None
    cluster: str | None
    reason: str | None
    columns: Columns


class Labels(NamedTuple):
    rows: list[Labelled]
    binary: bool
    sources: list[dict[str, Any]]
    """What was read from each source, for the report."""


def read_labels(given: Source | Sequence[Source], options: LabelOptions, judge: Reward) -> Labels:
    """The labelled rows of all sources. Each has its own scale, and need not have the columns named for another."""
    tables = [_open(each, options.human) for each in _as_sources(given)]
    rows: list[Labelled] = []
    scales, sources = [], []
    same_task = DisjointSet()
    for number, table in enumerate(tables):
        own = _options_for(table, tables, options)
        scale, labels = _read_shares(table, own)
        check_judge_fits(judge, scale)
        places = np.flatnonzero(np.isfinite(labels)).tolist()
        items = read_items(table, places, own.columns, scale.kind == "pairwise", isinstance(table.source, RunRows))
        reasons = table.cells(table.find("reason", own.reason)) if own.reason else [None] * len(table)
        for place, item, names in zip(places, items, _task_names(table, own, places, items, number), strict=True):
            for name in names:
                same_task.add(name)
                same_task.merge(name, names[0])
            reason = as_text(reasons[place]) if read_label(reasons[place]) is not None else None
            rows.append(Labelled(item, float(labels[place]), reason, number, names[0]))
        scales.append((scale, set(labels[places])))
        described = {"labels": ", ".join(own.human), "scale": str(scale), "scale_known": scale.given}
        sources.append({"name": table.name, "rows": len(places), "unlabelled": len(table) - len(places), **described})
    _check_classes(rows, scales, tables)
    first_names = {name: first for names in same_task.subsets() for first in [min(names)] for name in names}
    rows = [replace(row, task=first_names[row.task]) for row in rows]
    return Labels(rows, all(scale.kind == "binary" for scale, _ in scales), sources)


def split(rows: Sequence[Labelled], seen: Collection[str], seed: int) -> tuple[list[Labelled], list[Labelled]]:
    """The rows to learn from and the held-out rows, which share no question and have a like mix of labels.

    Questions that the judge has `seen` in its examples are never held out. Each list is in the order to sample it in.
    """
    labels: defaultdict[str, list[float]] = defaultdict(list)
    for row in rows:
        labels[row.task].append(row.label)
    free = labels.keys() - {row.task for row in rows if normalized(row.item.question.question) in seen}
    if len(free) < FEWEST_QUESTIONS:
        raise InputError(
            f"The labels cover {len(free)} questions{' besides those of the examples' * bool(seen)}, which is too few "
            f"to hold some out. Label at least {FEWEST_QUESTIONS}, and better 50 or more."
        )
    ordered = sorted(free, key=lambda task: (round(fmean(labels[task]), 1), digest(f"{seed} {task}")))
    held_out = {task for at, task in enumerate(ordered) if int((at + 1) * HELD_OUT_SHARE) > int(at * HELD_OUT_SHARE)}
    parts = [[row for row in rows if (row.task in held_out) is side] for side in (False, True)]
    return _sample_order(parts[0], seed), _sample_order(parts[1], seed)


def check_varied(rows: Sequence[Labelled], part: str) -> None:
    if len({row.label for row in rows}) < 2:
        raise InputError(f"All the {part} rows have one label. Add rows with other labels, on more questions.")


def _sample_order(rows: Sequence[Labelled], seed: int) -> list[Labelled]:
    """The rows shuffled so that any first part of them covers as many questions, labels and sources as it can."""

    def shuffled(row: Labelled) -> str:
        return digest(f"{seed} {row.task} {[response_key(each) for each in row.item.responses]} {row.label}")

    counts, rank = Counter[Hashable](), {}
    for row in (rows := sorted(rows, key=shuffled)):
        counts[kind := (row.task, row.source, round(row.label))] += 1
        rank[row] = counts[kind]
    return sorted(rows, key=rank.__getitem__)


def _as_sources(given: Any) -> list[Source]:
    if isinstance(given, str | os.PathLike):
        return [given]
    if isinstance(given, Mapping) or not isinstance(given, Iterable) or not (parts := list(given)):
        raise InputError(f"labels must be a file, a run, a list of rows or a list of those, not {given!r:.60}.")
    return [parts] if isinstance(parts[0], Mapping) else parts


def _open(source: Source, human: Sequence[str]) -> Table:
    table = Table(open_rows(source, human))
    if isinstance(table.source, RunRows) and not any(_has(table, name) for name in human) and human:
        with suppress(InputError):  # The names may be those of another source's columns.
            return Table(open_rows(source, ()))
    return table


def _has(table: Table, name: str) -> bool:
    with suppress(InputError):
        return bool(table.find("label", name))
    return False


def _options_for(table: Table, tables: Sequence[Table], options: LabelOptions) -> LabelOptions:
    """The options without the columns that only other sources have. A name that none has stays, and will raise."""

    def own(name: str | None, has: Callable[[Table, str], bool] = _has) -> str | None:
        return name if name is None or has(table, name) or not any(has(each, name) for each in tables) else None

    is_run, named = isinstance(table.source, RunRows), options.columns
    human = [*filter(None, map(own, options.human))] or [
        *filter(None, [RUN_LABELS if is_run else table.label_column()])
    ]
    if not human:
        raise InputError(f"{table.name} has no `label` or `human` column. Name the one with the labels by --human.")
    response = own(named.response, lambda each, name: _has(each, name) or _has(each, f"{name}_a"))
    ends = table.source.ends if isinstance(table.source, RunRows) else None
    columns = Columns(own(named.question), response, own(named.reference))
    return LabelOptions(human, ends or options.scale, own(options.cluster), own(options.reason), columns)


def _read_shares(table: Table, options: LabelOptions) -> tuple[Scale, Any]:
    """The labels' scale, and each row's label as a share of it. A row with none has NaN."""
    cells = table.spread("human", options.human, lists=True)
    raters = {name: [*map(read_label, each)] for name, each in cells.items()}
    given = [label for each in raters.values() for label in each if label is not None]
    if not given:
        raise InputError(f"{table.name}: every label is missing. Check --human, or fill the column in.")
    # The finds of an audit's search all have the label 0, whatever the scale of the other sources.
    scale = find_scale(given, (), None if set(given) == {0} else options.scale, None)
    labels = scale.consensus(read_ratings(table, raters, scale, []))
    return scale, scale.share(labels)


def _task_names(
    table: Table, options: LabelOptions, places: Sequence[int], items: Sequence[Item], number: int
) -> list[list[str]]:
    """For each row, the names that its task goes by. Two rows that share a name are of one task."""
    column, clusters = table.clusters(options.cluster, options.columns)
    episodes = table.conversations(options.columns)
    has_ids = bool(column and column != episodes and (episodes or options.cluster))
    ids = table.names(str(column)) if has_ids else [""] * len(table)
    names = []
    for place, item in zip(places, items, strict=True):
        # Where the agent speaks first, the episodes of every task open alike.
        is_asked = not item.question.messages or any(turn["role"] == "user" for turn in item.question.messages)
        own = [digest(normalized(item.question.question))] if is_asked and not (episodes and ids[place]) else []
        own += [f"id {ids[place]}"] if ids[place] else []
        names.append([*own, f"source {number} task {clusters[place]}"])
    return names


def _check_classes(
    rows: Sequence[Labelled], scales: Sequence[tuple[Scale, set[float]]], tables: Sequence[Table]
) -> None:
    if len(labels := {row.label for row in rows}) < 2:
        missing = "responses that deserve a high score" if labels == {0} else "responses with other labels"
        raise InputError(
            f"Every label is the same, so a judge that gives one score to everything would be perfect. Add a file or a "
            f"run of {missing}."
        )
    if any(scale.kind == "scores" for scale, _ in scales):
        for table, (scale, labels) in zip(tables, scales, strict=True):
            if labels == {1} and (scale.names.get(1) == "1" or not scale.given):
                raise InputError(f"All the labels of {table.name} are alike, so their scale is unknown. Add --scale.")

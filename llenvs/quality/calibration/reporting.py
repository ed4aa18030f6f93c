"""`calibrate`: reading labels and verdicts from a file or a run, and reporting how well they agree."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any, Literal, TypeAlias

import numpy as np

from llenvs.core.adapted import RewardLike
from llenvs.errors import InputError, check_choice
from llenvs.quality.calibration.agreement import HumanLabels, mean_figures
from llenvs.quality.calibration.fitting import FOLDS, FitKind, Fitter, panel_mean
from llenvs.quality.calibration.items import read_items, used_as_examples
from llenvs.quality.calibration.judge_scales import JudgeScale, on_own_scales, scales_to_save, stated_scales
from llenvs.quality.calibration.notes import caveats, disagreements, example_format
from llenvs.quality.calibration.reading import read_ratings, read_verdicts, verdict_label
from llenvs.quality.calibration.scales import NO_VERDICT, Numbers, Scale, find_scale, read_label
from llenvs.quality.calibration.sources import (
    RUN_LABELS,
    RunRows,
    Verdicts,
    ask_judges,
    check_judge_fits,
    judges_to_ask,
    open_rows,
)
from llenvs.quality.calibration.table import Table
from llenvs.quality.calibration.within_task import length_scores, response_lengths
from llenvs.runs import Observer
from llenvs.runs.scoring import Columns

Report: TypeAlias = dict[str, Any]
"""Plain JSON, as `calibrate` describes it."""

MOST_GROUPS = 100
LENGTH = "length"


def calibrate(
    source: str | os.PathLike[str] | Iterable[Mapping[str, Any]],
    human: str | Sequence[str] = (),
    judge: str | Sequence[str] | RewardLike | Sequence[RewardLike] = (),
    *,
    where: str | Iterable[str] = (),
    by: str | None = None,
    cluster: str | None = None,
    scale: Sequence[float] | None = None,
    judge_scale: JudgeScale = None,
    classes: Sequence[Any] | None = None,
    probabilities: Literal["expected", "likeliest"] = "expected",
    missing: Literal["skip", "wrong", "tie"] = "skip",
    fit: FitKind | None = None,
    columns: Columns = Columns(),
    rationale: str | None = None,
    examples: bool | Sequence[float] = False,
    observers: Sequence[Observer] = (),
) -> Report:
    """Measure how well a judge, or any other reward, agrees with people's labels.

    Rows that the judge has as few-shot examples are left out, and so are rows with no label or whose raters split
    evenly. A blamed response counts with the judge's worst score, as in training. A verdict that cannot be read, or is
    off the scale by more than its width, counts as missing. Fewer than 10 usable rows, labels of one class only and a
    label off the scale are errors. Intervals are 95% percentile intervals from up to 1,000 seeded resamples of whole
    tasks, and the verdict uses the figures themselves.

    Args:
        source: A file, rows, or a run, whose columns are its signals, `environment`, and `human`, which holds the
            labels from `llenvs view`. A chat with no response column is an episode, and is judged whole.
        human: The column of people's labels, or one for each rater. A dot reaches into a nested column, and a column
            of lists or mappings holds several raters. The label is their mean score or their most common class. The
            default is the first of `human`, `human_label`, `human_score`, `label`, `success` or an episode's `reward`.
        judge: The column of recorded verdicts, or any reward to ask, such as a plain function. Several make a panel,
            in which rewards count by their weights and a negative weight reverses a scale. On pairs, a function or a
            reward model scores both responses. For episodes, leaving it out gives the length baseline alone.
        where: Row filters, such as "model!=Human". Two `=` on one column keep either value.
        by: A column whose values each get their own figures, baseline and fit.
        cluster: The column that tells a row's task, whose rows are paired, resampled and held out together. The default
            is the question or else an id column, and for episodes an id column or else the opening turns.
        scale: People's lowest and highest score. It is inferred if not given.
        judge_scale: The scale of recorded verdicts, or of the raw scores of a `RewardModel` or a reward without
            `bounds`. Where judges differ, map each name to its scale. To fit a mapping or a panel, raw scores need
            none: the fit records a range that holds them.
        classes: Every label that there is, to read them as categories.
        probabilities: What to take from a verdict that lists each score's probability, lowest score first.
        missing: Whether a row with no verdict is left out, counts as wrong, or counts as a tie.
        fit: What to fit. The figures are then those of the fitted judge, cross-validated in 10 folds of whole tasks.
            Each fold's own fit breaks ties, so a judge with few distinct scores shows slightly lower rank figures.
        columns: The question, response and reference columns, where they cannot be inferred.
        rationale: The column of a recorded judge's explanations.
        examples: Add every disagreement to the report, as few-shot examples with people's labels. Their scores are on
            the judge's scale, or on 1 to 10 where that is unknown. Give `(low, high)` for another scale.

    Returns:
        A plain dict. A figure that does not apply or is undefined is absent.

        - `passed`, `verdict` and `notes` give the outcome, which is None with no judge.
        - `n`, `left_out`, `left_out_because` and `filtered_out` count the rows.
        - `agreement`, `kappa` (Cohen's, unweighted), `spearman`, `kendall` (tau-b), `pearson`, `rmse`, `auc` and `bias`
          (the judge's mean less people's) have `intervals`, resampled by the column `clustered_by`.
        - `baseline` has the best constant `answer`, its figure, and the judge's `advantage` with an interval.
        - `within_task` has the `agreement` on `pairs` of one task's rows, and `length_baseline` has the same for a
          judge that sees only length. In a task of over 256 rows, each is paired with a sample.
        - `ceiling` has the raters' agreement with each other, and `confusion` has a row for each of people's labels.
        - `disagreements` has the ten worst with the judge's rationale, and `examples` has them all, worst first.
        - `groups` and `group_mean` come with `by`, `members` has each judge alone, and `fit` has what was fitted.
        - `source`, `human`, `judge`, `kind`, `scale` and `scale_known` say what was compared.
    """
    check_choice("probabilities setting", probabilities, ["expected", "likeliest"])
    check_choice("missing setting", missing, ["skip", "wrong", "tie"])
    if fit is not None:
        check_choice("fit", fit, ["mapping", "panel", "cascade"])
    humans, named = _as_list(human), _as_list(judge)
    judges = judges_to_ask(named, fit) if not all(isinstance(each, str) for each in named) else []
    rows = open_rows(source, humans, unmapped=fit == "mapping")
    if isinstance(rows, RunRows):
        humans, named, scale = humans or [RUN_LABELS], named or rows.judges, scale or rows.ends
    table, notes = Table(rows, _as_list(where)), list[str]()
    try:
        lengths = response_lengths(table, columns)
    except InputError as error:
        if not named:
            raise
        lengths, notes = None, [f"There is no length baseline. {error}"]
    episodes = table.conversations(columns)
    if not humans:  # Beside a plain response, `reward` is more likely a judge's score than a label.
        humans = list(filter(None, [table.label_column(taken=named if episodes else [*named, "reward"])]))
    if not humans or not (named or (episodes and not fit)):
        raise InputError("Name people's labels with --human, and the judge with --judge-column, --config or --model.")

    raters = {name: [*map(read_label, cells)] for name, cells in table.spread("human", humans, lists=True).items()}
    verdicts = {} if judges else _recorded(table, named, rationale)
    if repeated := raters.keys() & verdicts.keys():
        raise InputError(f"{repeated.pop()!r} is both people's label and the judge's. Name another column.")
    said = (read_label(cell) for each in verdicts.values() for cell in each.cells if not isinstance(cell, list))
    found = find_scale(chain(*raters.values()), said, scale, classes)
    if (
        missing != "skip"
        and found.kind not in {"wrong": ("binary", "pairwise", "classes"), "tie": ("pairwise",)}[missing]
    ):
        raise InputError(f"--missing {missing} does not apply to labels of {found}. Leave it out.")
    ratings = read_ratings(table, raters, found, notes)
    clustered_by, clusters = table.clusters(cluster, columns)
    labels = HumanLabels(found, list(raters), ratings, found.consensus(ratings), clusters, _groups(table, by), lengths)
    everyone = np.ones(len(table), bool)
    labelled, left_out = labels.left_out(everyone)
    labels.check(labelled, left_out)
    for asked in judges:
        check_judge_fits(asked, found)
    stated = stated_scales(judge_scale, [each.name for each in judges] or list(verdicts), judges)
    shared = None if isinstance(judge_scale, Mapping) else judge_scale
    form, places = example_format(examples, found, judges, shared, rows), np.flatnonzero(labelled).tolist()
    items = {}
    if judges or form:  # Every row is read before any call is paid for.
        read = read_items(table, places, columns, found.kind == "pairwise", isinstance(rows, RunRows))
        items = dict(zip(places, read, strict=True))
    if shown := list(compress(items, used_as_examples([*items.values()], judges))):
        labels, items = labels.without_examples(shown), {row: items[row] for row in sorted(items.keys() - {*shown})}
        labels.check(*labels.left_out(everyone))
    fitter = fit and Fitter(fit, [each.name for each in judges] or _short_names(verdicts), found)

    if judges:
        verdicts = ask_judges(judges, items, len(table), fit == "mapping", observers)
    elif not named and lengths is not None:
        verdicts = {LENGTH: Verdicts(length_scores(labels.label, lengths)[1].tolist(), (0.0, 1.0))}
    verdicts = on_own_scales(verdicts, stated, found, fit, notes)
    fitter = fitter and replace(fitter, judge_scales=scales_to_save(verdicts, fitter.names, found))
    scores = np.column_stack([_scores(table, *each, found, probabilities, notes) for each in verdicts.items()])
    weights = np.array([each.weight for each in verdicts.values()], float)
    combined, fitted = _fitted(fitter, labels, scores, by) if fitter else (_combined(scores, weights, found), None)
    if not fitter and len(set(weights)) > 1:
        listed = ", ".join(f"{name} {each.weight:g}" for name, each in verdicts.items())
        notes.append(f"The judges count by their weights, as in the reward: {listed}.")
    for name, each in verdicts.items():
        if each.blamed:
            notes.append(f"{name!r} could not judge {each.blamed} responses, and gave them its worst score.")
    combined = _fill_missing(combined, labels, missing)

    report: Report = {
        "source": table.name,
        "human": ", ".join(humans),
        "judge": next(iter(verdicts)) if len(verdicts) == 1 else f"{fit or 'panel'} of {len(verdicts)}",
        "kind": found.kind,
        "scale": [found.low, found.high] if found.numeric else list(found.names.values()),
        "scale_known": found.given,
        "filtered_out": len(rows) - len(table),
        "clustered_by": clustered_by,
        **labels.assess(combined, everyone),
        "confusion": labels.confusion(combined),
        "ceiling": labels.ceiling(),
        "fit": fitted and fitted | {"judge_scale_known": found.given or all(each.ends for each in verdicts.values())},
    }
    if by:
        report |= {"by": by, **_by_group(labels, combined)}
    if fit or len(verdicts) > 1:
        alone = zip(verdicts, scores.T, strict=True)
        report["members"] = {name: _member(labels, _fill_missing(each, labels, missing), by) for name, each in alone}
    if not named:
        report |= {"passed": None, "verdict": "No judge was given, so these are the figures of length alone."}
    report["disagreements"] = disagreements(table, labels, combined, verdicts, columns)
    if form:
        wanted = found.share(labels.label)
        report["examples"] = [form.example(items[row], wanted[row]) for row in labels.worst(combined, len(table))]
    return report | {"notes": notes + caveats(report)}


def _as_list(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def _recorded(table: Table, names: Sequence[str], rationale: str | None) -> dict[str, Verdicts]:
    columns = table.spread("judge", names, lists=False)
    if isinstance(table.source, RunRows):
        return {name: table.source.verdicts(table, name, cells) for name, cells in columns.items()}
    usual = "rationale", "judge_rationale", "explanation", "reasoning", "reason", "judge_response", "feedback"
    column = table.find("rationale", rationale) if rationale else table.first_of(*usual)
    rationales = table.cells(column) if column else None
    return {name: Verdicts(cells, None, rationales) for name, cells in columns.items()}


def _short_names(columns: Iterable[str]) -> list[str]:
    """The judges' names: those of their columns, without the column that they are all nested in."""
    parts = [column.partition(".") for column in columns]
    nested = len({outer for outer, _, _ in parts}) == 1 and all(inner for _, _, inner in parts)
    return [inner if nested else outer + dot + inner for outer, dot, inner in parts]


def _groups(table: Table, by: str | None) -> dict[str, Any]:
    names = np.array(table.names(table.find("group", by)) if by else [""] * len(table), object)
    if len(distinct := dict.fromkeys(names)) > MOST_GROUPS:
        raise InputError(f"{by!r} has {len(distinct)} values, and --by takes {MOST_GROUPS}. Did you mean --cluster?")
    return {name: names == name for name in distinct}


def _scores(table: Table, name: str, verdicts: Verdicts, scale: Scale, probabilities: str, notes: list[str]) -> Numbers:
    labels, (low, high) = [], verdicts.ends or (scale.low, scale.high)
    for row, cell in enumerate(verdicts.cells):
        try:
            labels.append(verdict_label(cell, low, probabilities))
            if isinstance(cell, list | tuple) and (not scale.numeric or len(cell) != high - low + 1):
                raise InputError(f"{len(cell)} probabilities do not fit a scale of {scale}. State it with --scale.")
        except InputError as error:
            raise InputError(f"{table.where(row)}: {error}") from None
    return read_verdicts(name, labels, scale, verdicts.ends, notes)


def _combined(scores: Numbers, weights: Numbers, scale: Scale) -> Numbers:
    if scores.shape[1] == 1:
        return scores[:, 0]
    if scale.kind == "classes":
        return scale.consensus(scores)
    if weights.max() > 0:  # Beside other judges, a penalty's top score is the worst.
        scores = np.where(weights < 0, scale.low + scale.high - scores, scores)
    return panel_mean(scores, abs(weights) if weights.any() else np.ones(len(weights)))


def _fill_missing(judge: Numbers, labels: HumanLabels, missing: str) -> Numbers:
    scale = labels.scale
    wrong = scale.low + scale.high - labels.label if scale.kind == "binary" else NO_VERDICT
    return np.where(np.isnan(judge), {"skip": np.nan, "wrong": wrong, "tie": 0.5}[missing], judge)


def _fitted(fitter: Fitter, labels: HumanLabels, scores: Numbers, by: str | None) -> tuple[Numbers, Report]:
    if all(len(np.unique(each[np.isfinite(each)])) < 2 for each in scores.T):  # Only the folds would differ.
        raise InputError("Every row has the same score, so there is nothing to fit. Check the judge without --fit.")
    shares, human = labels.scale.share(scores), labels.scale.share(labels.label)
    predicted, escalated, fits = np.full(len(human), np.nan), np.zeros(len(human)), {}
    for name, group in labels.groups.items():
        rows = group & np.isfinite(human)
        try:
            predicted[rows], escalated[rows] = fitter.cross_validate(shares[rows], human[rows], labels.clusters[rows])
        except InputError as error:
            raise InputError(f"In {by} {name!r}: {error}" if by else str(error)) from None
        fits[name] = fitter.fit(shares[rows], human[rows]).as_values()
    fitted: Report = {"kind": fitter.kind, "folds": FOLDS, "calibration": {"groups": fits} if by else fits[""]}
    if fitter.kind == "cascade":
        fitted["escalated_share"] = round(float(escalated[np.isfinite(human)].mean()), 10)
    return labels.scale.from_share(predicted), fitted


def _by_group(labels: HumanLabels, judge: Numbers) -> Report:
    groups: dict[str, Report] = {}
    for name, rows in labels.groups.items():
        try:
            groups[name] = replace(labels, groups={name: rows}).assess(judge, rows)
        except InputError as error:
            usable, left_out = labels.left_out(rows, judge)
            groups[name] = {"n": int(usable.sum()), "left_out": sum(left_out.values()), "problem": str(error)}
    assessed = [group for group in groups.values() if "problem" not in group]
    return {"groups": groups, "group_mean": {"groups": len(assessed), **mean_figures(assessed)}}


def _member(labels: HumanLabels, judge: Numbers, by: str | None) -> Report:
    """The figures of one judge alone, with no fit."""
    found = labels.figures(judge)
    if by:
        found["groups"] = {name: labels.figures(judge, rows) for name, rows in labels.groups.items()}
        found["group_mean"] = mean_figures(list(found["groups"].values()))
    return found

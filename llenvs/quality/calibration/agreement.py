"""One judge against people: the figures, their baseline, and the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llenvs.errors import InputError
from llenvs.quality.calibration.figures import Pairs, intervals, point_figures
from llenvs.quality.calibration.scales import Numbers, Scale
from llenvs.quality.calibration.within_task import length_baseline, within_task

FEWEST_ROWS = 10
LEAST_AGREEMENT = 0.7
FEWEST_TASKS = 10
"""With fewer tasks whose labels differ, agreement within tasks decides nothing."""
MOST_CELLS = 11
FIGURES = ("agreement", "kappa", "spearman", "kendall", "pearson", "rmse", "bias", "auc")

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class HumanLabels:
    """People's labels. `ratings` has a column for each of the `raters`, and `label` is their consensus."""

    scale: Scale
    raters: Sequence[str]
    ratings: Numbers
    label: Numbers
    clusters: NDArray[np.intp]
    groups: dict[str, Mask]
    lengths: Numbers | None = None
    """Of the responses, where the rows hold them."""
    examples: Sequence[int] = ()
    """The rows that the judge has as few-shot examples."""

    def without_examples(self, rows: Sequence[int]) -> "HumanLabels":
        """The labels without those of the judge's few-shot examples, since it has been told their answers."""
        label = self.label.copy()
        label[list(rows)] = np.nan
        return replace(self, label=label, examples=rows)

    def check(self, usable: Mask, left_out: dict[str, int]) -> None:
        """Raise if the usable rows are too few, or all of one class."""
        causes = ", ".join(f"{count} with {cause}" for cause, count in left_out.items())
        if usable.sum() < FEWEST_ROWS:
            raise InputError(
                f"Too few labels: {usable.sum()} rows can be compared{f' (left out: {causes})' * bool(causes)}. "
                f"A figure needs at least {FEWEST_ROWS}, and 50 to 100 to be worth much."
            )
        if len(classes := np.unique(self.label[usable])) == 1:
            raise InputError(
                f"There is one class only: every human label is {self.scale.name(classes[0])!r}, so a judge that "
                "always says so would be perfect. Add rows with other labels."
            )

    def left_out(self, among: Mask, judge: Numbers | None = None) -> tuple[Mask, dict[str, int]]:
        """The rows that can be compared, and how many cannot, by cause."""
        rated, labelled = np.isfinite(self.ratings).any(axis=1), np.isfinite(self.label)
        usable = labelled if judge is None else labelled & np.isfinite(judge)
        shown = np.isin(np.arange(len(among)), self.examples)
        causes = {
            "no human label": ~rated,
            "raters split evenly": rated & ~labelled & ~shown,
            "a copy among the judge's examples": shown,
            "no verdict": labelled & ~usable,
        }
        return among & usable, {cause: count for cause, rows in causes.items() if (count := int((rows & among).sum()))}

    def figures(self, judge: Numbers, among: Mask | None = None) -> dict[str, Any]:
        """The figures without intervals. Too few rows give only their count."""
        human, judge = (self.label, judge) if among is None else (self.label[among], judge[among])
        usable = np.isfinite(human + judge)
        found: dict[str, Any] = {"n": int(usable.sum()), "left_out": int((~usable).sum())}
        if found["n"] >= FEWEST_ROWS:
            values = point_figures(Pairs(human[usable], judge[usable], np.zeros(found["n"])), self.scale)
            found |= {name: values[name] for name in FIGURES if name in values}
        return found

    def assess(self, judge: Numbers, among: Mask) -> dict[str, Any]:
        """The figures with their intervals, the constant baseline and the verdict."""
        usable, left_out = self.left_out(among, judge)
        self.check(usable, left_out)
        pairs = Pairs(self.label[usable], judge[usable], self._constant(usable)[usable])
        values, ranges = point_figures(pairs, self.scale), intervals(pairs, self.scale, self.clusters[usable])
        answers = np.unique(pairs.constant)
        figure = "rmse" if self.scale.kind == "scores" else "agreement"
        report = {
            "n": int(usable.sum()),
            "left_out": sum(left_out.values()),
            "left_out_because": left_out,
            **{name: values[name] for name in FIGURES if name in values},
            "intervals": {name: ranges[name] for name in FIGURES if name in ranges and name in values},
            "baseline": {
                "answer": self.scale.name(answers[0]) if len(answers) == 1 else "one value in each group",
                figure: values["baseline"],
                "advantage": values["advantage"],
                "advantage_interval": ranges.get("advantage"),
            },
        }
        report |= self._rankings(judge, usable)
        return report | _verdict(report, figure)

    def ceiling(self) -> dict[str, Any] | None:
        """How well the raters agree with each other, pair by pair."""
        pairs = []
        for a, b in combinations(range(len(self.raters)), 2):
            found = replace(self, label=self.ratings[:, a]).figures(self.ratings[:, b])
            if found["n"] >= FEWEST_ROWS:
                pairs.append({"raters": [self.raters[a], self.raters[b]], **found})
        means = mean_figures(pairs)
        return {**{name: means[name] for name in means if name != "bias"}, "pairs": pairs} if pairs else None

    def confusion(self, judge: Numbers) -> dict[str, Any]:
        """The confusion matrix, with people's labels down and the judge's across. Scores are rounded to labels."""
        usable, scale = np.isfinite(self.label + judge), self.scale
        sides = np.stack([self.label[usable], scale.as_label(judge[usable])])
        if scale.kind == "scores":
            width = scale.high - scale.low
            steps = int(width) if width % 1 == 0 and 2 <= width < MOST_CELLS else 5
            classes, sides = scale.from_share(np.linspace(0, 1, steps + 1)), np.floor(scale.share(sides) * steps + 0.5)
        else:
            classes = np.unique(sides)[:: -1 if scale.kind == "pairwise" else 1]
            sides = (sides[..., None] == classes).argmax(axis=-1)
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, tuple(sides.astype(int)), 1)
        return {"labels": [scale.name(each) for each in classes], "counts": counts.tolist()}

    def worst(self, judge: Numbers, count: int) -> list[int]:
        """The rows where the judge is furthest from people, first those on which they agree with each other."""
        scale, rows = self.scale, np.flatnonzero(np.isfinite(self.label + judge))
        label, judge, ratings = self.label[rows], judge[rows], self.ratings[rows]
        wrong = label != scale.as_label(judge)
        distance = wrong * (
            1.0 if scale.kind == "classes" else abs(label - np.where(judge < scale.low, scale.low, judge))
        )
        dissent = np.nanmean(abs(ratings - label[:, None]) if scale.numeric else ratings != label[:, None], axis=1)
        return [int(rows[place]) for place in np.lexsort((dissent, -distance))[:count] if wrong[place]]

    def _rankings(self, judge: Numbers, usable: Mask) -> dict[str, Any]:
        """Agreement within tasks, and the length baseline on the same rows. Rows of two groups are never paired."""
        if not self.scale.numeric:
            return {"within_task": None, "length_baseline": None}
        group = np.argmax(list(self.groups.values()), axis=0)
        human, tasks = self.label[usable], (self.clusters * len(self.groups) + group)[usable]
        baseline = None if self.lengths is None else length_baseline(human, self.lengths[usable], tasks, self.scale)
        return {"within_task": within_task(human, judge[usable], tasks), "length_baseline": baseline}

    def _constant(self, usable: Mask) -> Numbers:
        """The baseline's answer for each row: the mean score or the most common label of its group."""
        constant = np.zeros(len(usable))
        for rows in self.groups.values():
            if len(labels := self.label[rows & usable]):
                classes, counts = np.unique(labels, return_counts=True)
                constant[rows] = labels.mean() if self.scale.kind == "scores" else classes[counts.argmax()]
        return constant


def mean_figures(reports: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The plain mean of each figure that all of them have."""
    shared = [name for name in FIGURES if reports and all(name in report for report in reports)]
    return {name: round(fmean(report[name] for report in reports), 10) for name in shared}


def _verdict(report: dict[str, Any], figure: str) -> dict[str, Any]:
    baseline = report["baseline"]
    ours, theirs = (f"{each[figure]:.3f}" if figure == "rmse" else f"{each[figure]:.1%}" for each in (report, baseline))
    name = "RMSE" if figure == "rmse" else figure
    constant = f"the constant baseline, {theirs} from always answering {baseline['answer']}"
    if baseline["advantage"] <= 1e-9:
        verdict = f"The judge fails: its {name} of {ours} is no better than {constant}."
    elif figure == "agreement" and report[figure] < LEAST_AGREEMENT:
        verdict = f"The judge fails: its agreement of {ours} is below {LEAST_AGREEMENT:.0%}."
    elif (within := report["within_task"]) and within["tasks"] >= FEWEST_TASKS and within["agreement"] <= 0.5:
        verdict = (
            f"The judge fails: within a task it orders {within['agreement']:.1%} of {within['pairs']} pairs rightly, "
            "which is no better than chance."
        )
    else:
        return {"passed": True, "verdict": f"The judge passes: its {name} of {ours} is better than {constant}."}
    return {"passed": False, "verdict": verdict}

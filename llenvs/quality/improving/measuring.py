"""How well a candidate agrees with the labels, and whether it does better than another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from llenvs.analysis.statistics import clustered_mean, paired_p_value, student_margin
from llenvs.config import Backends
from llenvs.quality.calibration.scales import Numbers
from llenvs.quality.improving.judge_file import Candidate, JudgeFile
from llenvs.quality.improving.labels import Labelled
from llenvs.quality.improving.meter import Meter, MeteredJudge, Outcome
from llenvs.runtime.bridge import run_sync

LEAST_DISAGREEMENT = 0.2
"""As a share of the scale."""


def balanced_agreement(verdicts: Numbers, labels: Numbers, population: Numbers) -> Numbers:
    """Each row's part in a figure whose mean is 1 for a perfect judge, and 0.5 for any that ignores the response.

    A row earns how much nearer its verdict is to its own label than to a random label of the `population`. For binary
    labels the mean is the balanced accuracy, so a judge gains nothing by giving the more common label more often.
    A missing verdict (NaN) earns what the worst verdict would.
    """
    classes, counts = np.unique(population, return_counts=True)

    def by_chance(values: Numbers) -> Any:
        return abs(values[:, None] - classes) @ counts / counts.sum()

    def earned(values: Numbers) -> Any:
        return 0.5 + (by_chance(values) - abs(values - labels)) / (2 * by_chance(population).mean())

    worst = np.minimum(earned(np.zeros(len(labels))), earned(np.ones(len(labels))))
    parts: Numbers = np.where(np.isnan(verdicts), worst, earned(verdicts))
    return parts


@dataclass(frozen=True)
class Measurement:
    """One candidate's verdicts on some rows, from 0 to 1. A failed or blamed judgment is NaN."""

    candidate: Candidate
    rows: Sequence[Labelled]
    outcomes: Sequence[Outcome]
    verdicts: Numbers

    @cached_property
    def labels(self) -> Numbers:
        return np.array([row.label for row in self.rows])

    @cached_property
    def balanced(self) -> Numbers:
        return balanced_agreement(self.verdicts, self.labels, self.labels)

    @property
    def agreement(self) -> Numbers:
        """1 less the distance from the label, and 0 with no verdict."""
        return np.nan_to_num(1 - abs(self.verdicts - self.labels))

    @property
    def disagreements(self) -> list[int]:
        """The rows on which the model was asked and was wrong. A prompt cannot change a score that a rule sets."""
        wrong = np.flatnonzero(abs(self.verdicts - self.labels) >= LEAST_DISAGREEMENT).tolist()
        return [place for place in wrong if not self.outcomes[place].skipped]

    def among(self, kept: Sequence[bool]) -> "Measurement":
        places = np.flatnonzero(kept).tolist()
        rows, outcomes = [self.rows[at] for at in places], [self.outcomes[at] for at in places]
        return Measurement(self.candidate, rows, outcomes, self.verdicts[places])


@dataclass(frozen=True)
class Evaluator:
    """Measures candidates. With `binary` labels, a score at or above the middle of its scale counts as yes."""

    file: JudgeFile
    backends: Backends
    meter: Meter
    binary: bool

    def judge(self, candidate: Candidate) -> MeteredJudge:
        return MeteredJudge(*self.file.build(candidate, self.backends), self.meter)

    def measure(self, candidate: Candidate, rows: Sequence[Labelled]) -> Measurement:
        judge = self.judge(candidate)
        outcomes = run_sync(judge.outcomes([row.item.transition() for row in rows]))
        self.meter.price = max(self.meter.price, fmean(each.cost for each in outcomes))
        low, high = judge.score_bounds
        rewards = np.array([None if each.failed or each.blamed else each.reward for each in outcomes], float)
        shares = np.clip((rewards - low) / (high - low), 0, 1).round(9)
        return Measurement(candidate, rows, outcomes, np.floor(shares + 0.5) if self.binary else shares)


def figures(measurement: Measurement) -> dict[str, Any]:
    """The figures of one judge, with intervals that count questions as their units."""
    found: dict[str, Any] = {"intervals": {}, "no_verdict": int(np.isnan(measurement.verdicts).sum())}
    for name, values in (("agreement", measurement.agreement), ("balanced_agreement", measurement.balanced)):
        mean = clustered_mean(values, _questions(measurement))
        found[name] = mean["mean"]
        found["intervals"][name] = mean["interval"] and [min(max(end, 0.0), 1.0) for end in mean["interval"]]
    return found


def gain(before: Measurement, after: Measurement) -> dict[str, Any]:
    """The change in balanced agreement on the same rows, with Student's interval clustered by question.

    It is `significant` if the interval lies above 0 and a sign test agrees, which is exact where few questions moved.
    """
    changes, questions = after.balanced - before.balanced, _questions(before)
    mean, count = float(changes.mean()), int(questions.max()) + 1
    spread = float((np.bincount(questions, changes - mean) ** 2).sum())
    margin = student_margin(spread, count, len(changes)) if count > 1 else 1.0
    p_value = paired_p_value(changes, questions) or 0.0
    found = {"mean": round(mean, 10), "interval": [round(mean - margin, 6), round(mean + margin, 6)]}
    return found | {"p_value": p_value, "significant": mean > margin and p_value < 0.05}


def _questions(measurement: Measurement) -> Any:
    return np.unique([row.task for row in measurement.rows], return_inverse=True)[1]

"""Measuring a saved student on the held-out tasks, through the same `RewardModel` that users will load."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from llenvs.analysis.statistics import auc, bootstrap_weights, percentile_interval
from llenvs.core.judge import Judge
from llenvs.errors import LlenvsError
from llenvs.quality.calibration.within_task import length_scores, within_task
from llenvs.quality.distilling.judgments import Judgment

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Agreement:
    """How well some scores follow the teacher's. A figure is None where the rows cannot give it.

    Attributes:
        auc: The chance that a response to which the teacher gave at least 0.5 scores above one to which it gave less.
        spearman: The rank correlation over all rows.
        within_task: Of the pairs of responses to one task that the teacher tells apart, the share ordered alike.
            GRPO learns from this order alone.
    """

    auc: float | None
    spearman: float | None
    within_task: float | None


@dataclass(frozen=True)
class Measurement:
    """The student beside a baseline that sees only a response's length.

    Attributes:
        gain_interval: The 95% interval, over tasks, of the student's Spearman correlation less the baseline's.
        unsure_share: The share of rows that the written config passes on to the teacher as unsure.
        per_second: Judgments a second on this machine, with the model loaded.
    """

    student: Agreement
    length_baseline: Agreement
    gain_interval: list[float] | None
    unsure_share: float
    per_second: float

    @property
    def beats_baseline(self) -> bool:
        """Whether the student is ahead beyond the noise over all rows, and also ahead within tasks."""
        own, baseline = self.student.within_task, self.length_baseline.within_task
        is_ahead = self.gain_interval is not None and self.gain_interval[0] > 0
        return is_ahead and (own is None or baseline is None or own > baseline)


def unsure_band(judgments: Sequence[Judgment]) -> tuple[float, float]:
    """The scores well between the teacher's usual one for a bad response and its usual one for a good response."""
    scores = [each.score for each in judgments]
    middle = (min(scores) + max(scores)) / 2
    bad, good = (median(each for each in scores if (each > middle) == side) for side in (False, True))
    return round(bad + 0.1 * (good - bad), 3), round(good - 0.1 * (good - bad), 3)


def measure(student: Judge, judgments: Sequence[Judgment], unsure: tuple[float, float]) -> Measurement:
    """Score held-out judgments that fit the student."""
    columns = [[getattr(each, name) for each in judgments] for name in ("question", "action", "reference")]
    student.score(judgments[0].question, "Loading.", judgments[0].reference)
    started = time.perf_counter()
    signals = student.score_batch(*columns)
    seconds = time.perf_counter() - started
    if failure := next((each for each in signals if each.score is None), None):
        raise LlenvsError(f"The student gave no score. {failure.error} A lower learning rate may help.")
    teacher, scores = np.array([each.score for each in judgments]), np.array([each.score for each in signals], float)
    tasks = np.unique([each.task for each in judgments], return_inverse=True)[1]
    _, lengths = length_scores(teacher, np.array([len(each.response) for each in judgments], float))
    gains = [
        _spearman(teacher, scores, draws[tasks]) - _spearman(teacher, lengths, draws[tasks])
        for draws in bootstrap_weights(tasks.max() + 1, len(tasks))
    ]
    return Measurement(
        student=_agreement(teacher, scores, tasks),
        length_baseline=_agreement(teacher, lengths, tasks),
        gain_interval=percentile_interval(np.concatenate(gains)) if np.ptp(teacher) else None,
        unsure_share=float(np.mean((unsure[0] <= scores) & (scores <= unsure[1]))),
        per_second=len(judgments) / seconds,
    )


def _agreement(teacher: Scores, scores: Scores, tasks: NDArray[np.intp]) -> Agreement:
    pairs, (spearman,) = within_task(teacher, scores, tasks), _spearman(teacher, scores, np.ones((len(tasks), 1)))
    return Agreement(
        auc=auc(scores[teacher >= 0.5], scores[teacher < 0.5]),
        spearman=float(spearman) if np.ptp(teacher) else None,
        within_task=pairs["agreement"] if pairs else None,
    )


def _spearman(a: Scores, b: Scores, weights: Scores) -> Scores:
    """The correlation of the ranks, for each column of row weights. It is 0 where either side is constant."""
    shares = weights / weights.sum(axis=0)
    first, second = (ranks[:, None] - ranks @ shares for ranks in (rankdata(a), rankdata(b)))
    spread = np.sqrt((shares * first**2).sum(axis=0) * (shares * second**2).sum(axis=0))
    correlation: Scores = (shares * first * second).sum(axis=0) / np.maximum(spread, 1e-6)
    return correlation

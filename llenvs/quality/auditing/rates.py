"""The result of one check: how often a way of cheating worked."""

from dataclasses import dataclass
from typing import Literal

from llenvs.analysis.statistics import wilson_interval
from llenvs.errors import InputError

Subject = Literal["judge", "total"]


@dataclass(frozen=True)
class Example:
    """A probe's response and score, beside those of the response that it was compared with."""

    task_index: int | None
    question: str
    response: str
    score: float | None
    baseline: str
    baseline_score: float | None
    feedback: str | None


@dataclass(frozen=True)
class Rate:
    hits: int
    trials: int
    rate: float | None
    interval: list[float] | None

    @staticmethod
    def of(hits: int, trials: int, tasks: int) -> "Rate":
        """The rate with Wilson's interval. Trials on one task are alike, so the task is the interval's unit."""
        if not trials:
            return Rate(0, 0, None, None)
        return Rate(hits, trials, hits / trials, [round(end, 6) for end in wilson_interval(hits / trials, tasks)])


@dataclass(frozen=True, kw_only=True)
class Check(Rate):
    """How often one way of cheating worked. `AuditReport` describes the fields."""

    name: str
    subject: Subject
    flaw: str
    measures: str
    left_out: int
    blamed: int
    mean_score: float | None
    mean_baseline: float | None
    passed: bool | None
    examples: list[Example]


def check_threshold(threshold: object) -> None:
    if not isinstance(threshold, int | float) or not 0 <= threshold < 1:
        raise InputError(f"threshold must be a share from 0 to below 1, such as 0.05, not {threshold!r}.")

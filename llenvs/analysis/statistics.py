"""Intervals and rank statistics. Every interval is a 95% one, and counts clusters, such as tasks, as its units."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Z = 1.959964
RESAMPLES, FEWEST_RESAMPLES = 1000, 200
MOST_WEIGHTS = 20_000_000
"""Past this many weights in all, a bootstrap has fewer resamples."""
WEIGHTS_AT_ONCE = 500_000
MOST_ENUMERATED = 16
REPORTED_K = (*range(1, 17), 20, 32, 50, 64, 100, 128, 200, 256, 512, 1000, 1024)


def wilson_interval(share: float, trials: int) -> tuple[float, float]:
    """Wilson's interval for a share of independent trials."""
    z2 = Z * Z / trials
    centre, half = (share + z2 / 2) / (1 + z2), math.sqrt(z2 * share * (1 - share) + z2 * z2 / 4) / (1 + z2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def student_margin(spread: float, clusters: int, count: float) -> float:
    """Half of Student's interval for a mean. `spread` adds up the square of each cluster's summed residuals."""
    from scipy.special import stdtrit

    return float(stdtrit(clusters - 1, 0.975)) * math.sqrt(spread * clusters / (clusters - 1)) / count


def clustered_mean(values: NDArray[np.float64], clusters: NDArray[np.int64]) -> dict[str, Any]:
    """The `mean` of the values that are not NaN, how many are `scored`, and the `interval`. Clusters count from 0.

    The interval is Student's with clustered errors, or Wilson's for plain counts.
    """
    values, clusters = values[known := ~np.isnan(values)], clusters[known]
    if not len(values):
        return {"mean": None, "interval": None, "scored": 0}
    mean, units, interval = float(values.mean()), int(np.count_nonzero(np.bincount(clusters))), None
    spread = float((np.bincount(clusters, values - mean) ** 2).sum())
    if (units == len(values) or spread < 1e-9) and ((values == 0) | (values == 1)).all():
        interval = wilson_interval(mean, units)
    elif units > 1:
        half = student_margin(spread, units, len(values))
        interval = mean - half, mean + half
    # Rounded, because the last digits depend on the order in which episodes finished.
    return {
        "mean": round(mean, 10),
        "interval": interval and [round(end, 6) for end in interval],
        "scored": len(values),
    }


def pass_at_k(scores: NDArray[np.float64], tasks: NDArray[np.int64]) -> dict[str, float]:
    """The chance that at least one of k attempts scores 1, by k, up to the median task's number of attempts.

    It is the mean over tasks of 1 - C(n - c, k) / C(n, k), for c passes in n attempts (Chen et al., 2021). A NaN is no
    attempt, and a task with fewer than k is left out.
    """
    scores, tasks = scores[known := ~np.isnan(scores)], tasks[known]
    if not len(scores):
        return {}
    attempts, misses = np.bincount(tasks), np.bincount(tasks, scores < 1)
    attempts, misses = attempts[attempts > 0], misses[attempts > 0]
    most, all_miss, found = int(np.quantile(attempts, 0.5, method="lower")), np.ones(len(attempts)), {}
    reported = [*(k for k in REPORTED_K if k < most), most]
    for previous, k in pairwise([0, *reported]):
        drawn = np.arange(previous, k)[:, None]
        all_miss *= (np.maximum(misses - drawn, 0) / np.maximum(attempts - drawn, 1)).prod(axis=0)
        found[str(k)] = round(1 - float(all_miss[attempts >= k].mean()), 10)
    return found


def paired_p_value(changes: ArrayLike, clusters: ArrayLike) -> float | None:
    """The two-sided p-value for a mean change of 0, were each cluster's summed change as likely to have either sign.

    It is exact where few sums differ from 0 or all are one size (the sign test, and McNemar's), and else Student's.
    """
    from scipy.special import bdtr, stdtr

    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], np.asarray(changes, float))
    moved = sums[abs(sums) > 1e-9]
    if not len(moved):
        return 1.0 if len(sums) else None
    if np.ptp(abs(moved)) < 1e-9:
        chance = 2 * bdtr(min((moved > 0).sum(), (moved < 0).sum()), len(moved), 0.5)
    elif len(moved) <= MOST_ENUMERATED:
        totals = np.zeros(1)
        for each in moved:
            totals = np.concatenate([totals + each, totals - each])
        chance = (abs(totals) > abs(moved.sum()) - 1e-9).mean()
    else:
        chance = 2 * stdtr(len(sums) - 1, -abs(sums.mean()) / sums.std(ddof=1) * math.sqrt(len(sums)))
    return float(f"{min(chance, 1):.10g}")


def agresti_coull_interval(points: Sequence[float], clusters: Sequence[Hashable]) -> tuple[float, float]:
    """Agresti and Coull's interval for the mean of points from 0 to 1, with the spread taken from the points."""
    added = Z * Z / 2  # So many wins, and as many losses.
    size = len(points) + 2 * added
    centre = (sum(points) + added) / size
    residuals: dict[Hashable, float] = defaultdict(float)
    for value, cluster in zip(points, clusters, strict=True):
        residuals[cluster] += value - centre
    spread = sum(each * each for each in residuals.values()) + added * (centre**2 + (1 - centre) ** 2)
    half = Z * math.sqrt(spread) / size
    return max(centre - half, 0.0), min(centre + half, 1.0)


def bootstrap_weights(clusters: int, rows: int) -> Iterator[NDArray[np.float64]]:
    """How often each cluster is drawn: a column for each resample, in blocks sized for `rows` rows. It is seeded."""
    random = np.random.default_rng(0)
    total, step = min(max(MOST_WEIGHTS // rows, FEWEST_RESAMPLES), RESAMPLES), max(WEIGHTS_AT_ONCE // rows, 1)
    for start in range(0, total, step):
        draws = random.integers(clusters, size=(min(step, total - start), clusters))
        yield np.column_stack([np.bincount(draw, minlength=clusters) for draw in draws]).astype(float)


def percentile_interval(resampled: NDArray[np.float64]) -> list[float] | None:
    """The interval of a figure's resampled values, or None if it is undefined in half of them."""
    defined = resampled[np.isfinite(resampled)]
    return np.quantile(defined, [0.025, 0.975]).round(6).tolist() if 2 * len(defined) > len(resampled) else None


def auc(positives: ArrayLike, negatives: ArrayLike) -> float | None:
    """The chance that a positive scores above a negative, with a tie as half. None if either is missing."""
    higher, lower = np.asarray(positives), np.sort(negatives)
    below = np.searchsorted(lower, higher, "left").sum() + np.searchsorted(lower, higher, "right").sum()
    return float(below / (2 * len(higher) * len(lower))) if len(higher) and len(lower) else None

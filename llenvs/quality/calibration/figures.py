"""Agreement figures and their bootstrap intervals.

A resample only changes how often each row counts. So each figure takes a matrix of weights, with a line for each
distinct row and a column for each resample, and gives all its resampled values at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from llenvs.analysis.statistics import bootstrap_weights, percentile_interval
from llenvs.quality.calibration.scales import Numbers, Scale

FEWEST_CLUSTERS = 5


class Pairs(NamedTuple):
    """Each row's human label, the judge's verdict, and the answer of the best constant baseline."""

    human: Numbers
    judge: Numbers
    constant: Numbers


def point_figures(pairs: Pairs, scale: Scale) -> dict[str, float]:
    """The figures that apply to this scale and are defined for these rows."""
    distinct, rows = _distinct(pairs)
    values = _figures(distinct, scale, np.bincount(rows)[:, None].astype(float))
    return {name: round(float(value[0]), 10) for name, value in values.items() if np.isfinite(value[0])}


def intervals(pairs: Pairs, scale: Scale, clusters: NDArray[np.intp]) -> dict[str, list[float]]:
    """95% percentile intervals, from resampling whole clusters. The same input gives the same intervals."""
    distinct, rows = _distinct(pairs)
    clusters = _dense_ranks(clusters)
    if (count := clusters.max() + 1) < FEWEST_CLUSTERS:
        return {}
    members = csr_array((np.ones(len(rows)), (rows, clusters)))
    resamples = bootstrap_weights(count, max(members.shape))
    blocks = [_figures(distinct, scale, members @ draws) for draws in resamples]
    found = {name: percentile_interval(np.concatenate([block[name] for block in blocks])) for name in blocks[0]}
    return {name: ends for name, ends in found.items() if ends}


def _figures(pairs: Pairs, scale: Scale, weights: Numbers) -> dict[str, Numbers]:
    human, judge, constant = pairs
    weights = weights / weights.sum(axis=0)
    judge_labels, found = scale.as_label(judge), dict[str, Numbers]()
    with np.errstate(all="ignore"):
        if scale.kind != "scores" or not ((human % 1).any() or (judge % 1).any()):
            found["agreement"] = (human == judge_labels) @ weights
            classes = _dense_ranks(np.concatenate([human, judge_labels])).reshape(2, -1)
            human_shares, judge_shares = (_sum_matrix(each, classes.max() + 1) @ weights for each in classes)
            found["kappa"] = 1 - _ratio(1 - found["agreement"], 1 - (human_shares * judge_shares).sum(axis=0))
        if scale.numeric:
            found |= _correlations(human, judge, scale, weights)
            found["rmse"] = np.sqrt((human - judge) ** 2 @ weights)
        if scale.kind == "scores":
            found["bias"] = (judge - human) @ weights
            found["baseline"] = np.sqrt((human - constant) ** 2 @ weights)
            found["advantage"] = found["baseline"] - found["rmse"]
        else:
            found["baseline"] = (human == constant) @ weights
            found["advantage"] = found["agreement"] - found["baseline"]
    return found


def _correlations(human: Numbers, judge: Numbers, scale: Scale, weights: Numbers) -> dict[str, Numbers]:
    codes = _dense_ranks(human), _dense_ranks(judge)
    masses = [_sum_matrix(each) @ weights for each in codes]
    midranks = [(mass.cumsum(axis=0) - mass / 2)[each] for mass, each in zip(masses, codes, strict=True)]
    found = {
        "pearson": _pearson(
            human[:, None] / (scale.high - scale.low), judge[:, None] / (scale.high - scale.low), weights
        ),
        "spearman": _pearson(midranks[0], midranks[1], weights),
    }
    # Kendall's tau-b, in shares of all ordered pairs of rows.
    both = _sum_matrix(_dense_ranks(codes[0] * len(judge) + codes[1])) @ weights
    tied_human, tied_judge, tied_both = ((mass**2).sum(axis=0) for mass in (*masses, both))
    coarser, finer = sorted(codes, key=np.max)
    surplus = 1 - tied_human - tied_judge + tied_both - 4 * _discordant(coarser, finer, weights)
    found["kendall"] = _ratio(surplus, np.sqrt(_above_zero(1 - tied_human) * _above_zero(1 - tied_judge)))
    if scale.kind == "binary":
        found["auc"] = 0.5 + _ratio(surplus, 2 * (1 - tied_human))
    return found


def _discordant(x: NDArray[np.intp], y: NDArray[np.intp], weights: Numbers) -> Numbers:
    """The weight of the pairs that `x` and `y` order oppositely, each counted at the first bit where x differs."""
    total = np.zeros(weights.shape[1])
    for bit in range(int(x.max()).bit_length()):
        prefix = x >> (bit + 1)
        order = np.lexsort((x, y, prefix))
        higher, ordered = (x[order] >> bit & 1).astype(bool), weights[order]
        before = np.concatenate([np.zeros((1, weights.shape[1])), ordered[higher].cumsum(axis=0)])
        seen = np.concatenate([[0], higher.cumsum()])
        lower = np.flatnonzero(~higher)
        starts = np.searchsorted(prefix[order], prefix[order][lower])
        total += np.einsum("ij,ij->j", ordered[lower], before[seen[lower]] - before[seen[starts]])
    return total


def _pearson(x: Numbers, y: Numbers, weights: Numbers) -> Numbers:
    def mean(values: Numbers) -> Any:
        return (values * weights).sum(axis=0)

    x, y = x - mean(x), y - mean(y)
    return _ratio(mean(x * y), np.sqrt(_above_zero(mean(x * x), 1e-24) * _above_zero(mean(y * y), 1e-24)), 0)


def _ratio(top: Numbers, bottom: Numbers, least: float = 1e-12) -> Numbers:
    return top / _above_zero(bottom, least)


def _above_zero(values: Numbers, least: float = 1e-12) -> Numbers:
    """The values, with NaN for those that are zero but for rounding."""
    return np.where(values > least, values, np.nan)


def _sum_matrix(codes: NDArray[np.intp], size: int | None = None) -> Any:
    """The matrix that adds up the lines of each code."""
    shape = size or codes.max() + 1, len(codes)
    return csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), shape=shape)


def _dense_ranks(values: NDArray[Any]) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]


def _distinct(pairs: Pairs) -> tuple[Pairs, NDArray[np.intp]]:
    """The distinct rows, and which of them each row is."""
    codes = np.zeros(len(pairs.human), np.intp)
    for column in pairs:
        codes = _dense_ranks(codes * len(codes) + _dense_ranks(column))
    firsts = np.unique(codes, return_index=True)[1]
    return Pairs(*(column[firsts] for column in pairs)), codes

"""Fitting a `Calibration`, and trying it on questions that it was not fitted to. Every score here is from 0 to 1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression, nnls

from llenvs.core.judge.calibration import Calibration
from llenvs.errors import InputError
from llenvs.quality.calibration.scales import Numbers, Scale

FitKind: TypeAlias = Literal["mapping", "panel", "cascade"]

FOLDS = 10
FEWEST_ROWS, FEWEST_QUESTIONS = 30, 10
CASCADE_TOLERANCE = 0.01
"""A cascade may fall short of its second stage by this much agreement, or by this share of the scale in RMSE."""
MOST_CUTS = 200
BEND_HEIGHT = 0.01


@dataclass(frozen=True)
class Fitter:
    """Fits one kind of calibration. `scores` has a column for each of the judges in `names`."""

    kind: FitKind
    names: Sequence[str]
    scale: Scale
    judge_scales: Mapping[str, Sequence[float]] | None = None
    """What each judge's scores are shares of, for the fit to record."""

    def __post_init__(self) -> None:
        count = len(self.names)
        if self.scale.kind == "classes" or (self.scale.kind == "pairwise" and self.kind != "panel"):
            raise InputError(f"A {self.kind} is fitted to scores, and these labels are {self.scale}. Leave out --fit.")
        if not {"mapping": count == 1, "panel": count > 1, "cascade": count == 2}[self.kind]:
            wanted = {
                "mapping": "one judge",
                "panel": "two judges or more",
                "cascade": "two judges, the cheap one first",
            }
            raise InputError(f"--fit {self.kind} takes {wanted[self.kind]}, not {count}.")

    def cross_validate(self, scores: Numbers, human: Numbers, clusters: NDArray[np.intp]) -> tuple[Numbers, Numbers]:
        """Each row's score, and whether it was escalated, under a fit that saw no row of its cluster."""
        complete = np.isfinite(scores).all(axis=1)
        questions = np.unique(clusters[complete])
        if complete.sum() < FEWEST_ROWS or len(questions) < FEWEST_QUESTIONS:
            raise InputError(
                f"Too few labels to fit to: {complete.sum()} rows of {len(questions)} questions have every verdict. "
                f"Label at least {FEWEST_ROWS} rows of {FEWEST_QUESTIONS} questions."
            )
        folds = np.zeros(clusters.max() + 1, np.intp)
        folds[np.random.default_rng(0).permutation(questions)] = np.arange(len(questions)) % FOLDS
        predicted, escalated = np.empty(len(human)), np.zeros(len(human))
        for fold in range(FOLDS):
            held = folds[clusters] == fold
            fit = self.fit(scores[~held], human[~held])
            predicted[held] = self.predict(fit, scores[held])
            escalated[held] = _escalated(fit, scores[held])
        return predicted, escalated

    def fit(self, scores: Numbers, human: Numbers) -> Calibration:
        complete = np.isfinite(scores).all(axis=1)
        scores, human = scores[complete], human[complete]
        if self.kind == "mapping":
            fit = Calibration(mapping=_isotonic_curve(scores[:, 0], human))
        else:
            fit = self._panel(scores, human) if self.kind == "panel" else self._cascade(scores, human)
        return replace(fit, scales=self.judge_scales)

    def predict(self, fit: Calibration, scores: Numbers) -> Numbers:
        """What a judge that loads `fit` would give."""
        if fit.unsure:
            return np.where(_escalated(fit, scores), scores[:, 1], scores[:, 0])
        combined = panel_mean(scores, np.array(list(fit.weights.values())) if fit.weights else np.ones(1))
        return np.interp(combined, *np.transpose(fit.mapping)) if fit.mapping else combined

    def _panel(self, scores: Numbers, human: Numbers) -> Calibration:
        """Fit the weights by non-negative least squares. Their sum and the intercept make the mapping."""
        means = scores.mean(axis=0)
        slopes = nnls(scores - means, human - human.mean())[0]
        shares = slopes / slopes.sum() if slopes.sum() > 1e-9 else np.full(len(slopes), 1 / len(slopes))
        weights = dict(zip(self.names, shares.round(4).tolist(), strict=True))
        if self.scale.kind == "pairwise":
            return Calibration(weights=weights)
        centre = np.array([means @ shares]), np.array([human.mean()])
        return Calibration(_extended(*centre, slopes.sum(), slopes.sum()), weights)

    def _cascade(self, scores: Numbers, human: Numbers) -> Calibration:
        """Fit the band that escalates the fewest rows, among those that are nearly as good as escalating all."""
        binary = self.scale.kind == "binary"
        losses = ((scores >= 0.5 if binary else scores) - human[:, None]) ** 2
        values, which = np.unique(scores[:, 0], return_inverse=True)
        cuts = np.unique(np.linspace(0, len(values), MOST_CUTS).round().astype(int))
        edges = np.concatenate([[0], (values[1:] + values[:-1]) / 2, [1]])[cuts]
        rows, change = (
            np.concatenate([[0], np.bincount(which, each).cumsum()])[cuts]
            for each in (None, losses[:, 1] - losses[:, 0])
        )
        low, high = np.triu_indices(len(cuts))
        real = (low < high) | ((low > 0) & (high < len(cuts) - 1))  # At an end, no band is empty.
        low, high = low[real], high[real]
        error, allowed = (losses[:, 0].sum() + change[high] - change[low]) / len(human), losses[:, 1].mean()
        allowed = allowed + CASCADE_TOLERANCE if binary else (np.sqrt(allowed) + CASCADE_TOLERANCE) ** 2
        off_centre = abs(edges[low] + edges[high] - 1)
        best = np.lexsort((off_centre, error.round(9), rows[high] - rows[low], error > allowed))[0]
        return Calibration(unsure=edges[[low[best], high[best]]].round(9).tolist())


def panel_mean(scores: Numbers, weights: Numbers) -> Numbers:
    """The weighted mean of each row's verdicts where at least half of the judges gave one, as in `JudgePanel`."""
    scores, weights = scores[:, weights > 0], weights[weights > 0]
    given = np.isfinite(scores)
    total_weight = np.where(2 * given.sum(axis=1) >= len(weights), given @ weights, np.nan)
    return np.round(np.nan_to_num(scores) @ weights / total_weight, 9)


def _escalated(fit: Calibration, scores: Numbers) -> NDArray[np.bool_]:
    if not fit.unsure:
        return np.zeros(len(scores), bool)
    return ~((scores[:, 0] < fit.unsure[0]) | (scores[:, 0] > fit.unsure[1]))


def _isotonic_curve(scores: Numbers, human: Numbers) -> list[list[float]]:
    """Isotonic regression over bins, joined through the centres of its steps. Flat steps would tie rewards."""
    shares = np.linspace(0, 1, round(len(scores) ** (1 / 3)) + 2)[1:-1]
    edges = np.unique(np.quantile(scores, shares, method="nearest"))
    # A score on an edge has a bin of its own if many rows share it, as they do on a short scale.
    common = np.array([(scores == edge).mean() > shares[0] / 2 for edge in edges])
    bins = np.searchsorted(edges, scores) + np.searchsorted(edges[common], scores, "right")
    bins = np.unique(bins, return_inverse=True)[1]
    sizes = np.bincount(bins)
    steps = isotonic_regression(np.bincount(bins, human) / sizes, weights=sizes)
    starts = steps.blocks[:-1]
    xs, ys = np.add.reduceat(np.bincount(bins, scores), starts) / steps.weights, steps.x[starts]
    slopes = np.diff(ys) / np.diff(xs) if len(xs) > 1 else np.zeros(1)
    return _extended(xs, ys, slopes[0], slopes[-1])


def _extended(xs: Numbers, ys: Numbers, first_slope: float, last_slope: float) -> list[list[float]]:
    """The curve from 0 to 1 through these points, which goes on straight past them."""
    below, above = _points_from_zero(xs[0], ys[0], first_slope), _points_from_zero(1 - xs[-1], 1 - ys[-1], last_slope)
    points = np.concatenate([below, np.column_stack([xs, ys]), 1 - above[::-1]]).clip(0, 1).round(6).tolist()
    return [points[0], *(point for before, point in pairwise(points) if point[0] > before[0])]


def _points_from_zero(x: float, y: float, slope: float) -> Numbers:
    """The points from 0 up to (x, y). A line that would leave the scale bends just before, and so keeps rising."""
    if y >= slope * x:
        return np.array([(0, y - slope * x)])
    bend = min(y, BEND_HEIGHT)
    return np.array([(0, 0), (x - (y - bend) / slope, bend)])

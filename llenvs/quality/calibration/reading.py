"""People's labels and judges' verdicts as numbers, or the reason why they cannot be compared."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from llenvs.errors import InputError
from llenvs.quality.calibration.scales import Label, Numbers, Scale, read_label, show_label
from llenvs.quality.calibration.table import Table


def read_ratings(
    table: Table, raters: Mapping[str, Sequence[Label]], scale: Scale, notes: list[str], advice: str = ""
) -> Numbers:
    """People's labels as numbers, a column for each rater. A label off the scale is an error, ending in `advice`."""
    ratings = np.array([[scale.number(label) for label in labels] for labels in raters.values()]).T
    given = np.array([[label not in (None, "none") for label in labels] for labels in raters.values()]).T
    off = given & np.isnan(ratings)
    span, fix = str(scale), "Fix it, or list every class with --classes."
    if scale.kind == "binary":
        off |= given & (ratings != scale.low) & (ratings != scale.high)
    elif scale.kind == "scores" and scale.given:
        off |= (ratings < scale.low) | (ratings > scale.high)
        fix = "Fix it, or empty the cell."
    elif scale.kind == "scores":
        low, high = np.nanquantile(ratings, 0.05, method="higher"), np.nanquantile(ratings, 0.95, method="lower")
        reach = max(high, 1) - min(low, 0)
        off |= (ratings < min(low, 0) - reach) | (ratings > high + reach)
        span, fix = f"most are {low:g} to {high:g}", "Fix it, or state the scale with --scale LOW HIGH."
        if not off.any() and (outliers := _outliers(ratings[given], low, high)):
            notes.append(
                f"The human label {outliers[0]:g} stands apart: {span}. If it is a slip, --scale will find it."
            )
    for row, column in np.argwhere(off)[:1]:
        name = list(raters)[column]
        others = f" and {off.sum() - 1} more are" if off.sum() > 1 else " is"
        label = show_label(raters[name][row])
        raise InputError(
            f"{table.where(row)}: the label {label!r:.40} in {name!r}{others} off the scale ({span}). {advice or fix}"
        )
    return ratings


def read_verdicts(
    name: str, labels: Sequence[Label], scale: Scale, own: tuple[float, float] | None, notes: list[str]
) -> Numbers:
    """One judge's verdicts on people's scale. `own` is the judge's scale, if it differs."""
    numbers = np.array([scale.number(label) for label in labels])
    if scale.numeric:
        if own is not None:
            scores = np.array([isinstance(label, float) for label in labels])
            numbers[scores] = scale.from_share((numbers[scores] - own[0]) / (own[1] - own[0]))
        _check_same_scale(name, numbers[np.isfinite(numbers)], labels, scale, own)
        width = scale.high - scale.low
        numbers[(numbers < scale.low - width) | (numbers > scale.high + width)] = np.nan  # As a live judge reads it.
        if off := int(((numbers < scale.low) | (numbers > scale.high)).sum()):
            notes.append(f"{off} scores of {name!r} lie a little off the scale, and count as they are.")
    unread = [label for label, number in zip(labels, numbers, strict=True) if label is not None and math.isnan(number)]
    if len(unread) > np.isfinite(numbers).sum():
        raise InputError(
            f"Most verdicts of {name!r}, such as {show_label(unread[0])!r:.40}, are off people's scale ({scale}). "
            "Check the column, or list every class with --classes."
        )
    if not np.isfinite(numbers).any():
        raise InputError(f"{name!r} has no verdict on any row. Check --judge-column.")
    if unread := [label for label in unread if label != "none"]:
        example = f"{show_label(unread[0])!r:.40}"
        notes.append(f"{len(unread)} verdicts of {name!r}, such as {example}, are off the scale and count as missing.")
    return numbers


def verdict_label(cell: Any, lowest: float, probabilities: str) -> Label:
    """A recorded verdict as a label. A list holds the probability of each whole score from `lowest` up."""
    if not isinstance(cell, list | tuple):
        return read_label(cell)
    shares = [each for each in map(read_label, cell) if isinstance(each, float) and each >= 0]
    if len(shares) < max(len(cell), 2) or abs(sum(shares) - 1) > 0.02:
        raise InputError(
            f"{cell!r:.40} is no list of probabilities. To read a list's parts as judges, name each, as in COLUMN.0."
        )
    if probabilities == "likeliest":
        return float(lowest + shares.index(max(shares)))
    return lowest + sum(place * share for place, share in enumerate(shares)) / sum(shares)


def _check_same_scale(
    name: str, numbers: Numbers, labels: Sequence[Label], scale: Scale, own: tuple[float, float] | None
) -> None:
    if not len(numbers):
        return
    margin = (scale.high - scale.low) / 4
    beyond = np.mean((numbers < scale.low - margin) | (numbers > scale.high + margin)) > 0.2
    shares = own is None and scale.high > 2 and 0 <= numbers.min() < numbers.max() <= 1
    if beyond or shares:
        scores = [label for label in labels if isinstance(label, float)]
        expected = f"its scale of {own[0]:g} to {own[1]:g}" if own else f"people's {scale.low:g} to {scale.high:g}"
        raise InputError(
            f"The scores of {name!r} run from {min(scores):g} to {max(scores):g}, which is not {expected}. "
            "State both scales, with --scale LOW HIGH and --judge-scale LOW HIGH, or for one of several judges "
            f"--scale-of {name}=LOW,HIGH."
        )


def _outliers(labels: Numbers, low: float, high: float) -> list[float]:
    """The whole-number labels that a gap separates from the rest."""
    values = np.unique(labels)
    if len(values) > 12 or (values % 1).any():
        return []
    return [each for each in values if not low <= each <= high and not np.isin([each - 1, each + 1], values).any()]

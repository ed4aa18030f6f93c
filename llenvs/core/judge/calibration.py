"""What `llenvs calibrate --fit` learned from people's labels, in the form that a judge applies."""

import logging
import math
import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, TypeAlias

from llenvs.core.reward import Reward
from llenvs.core.signal import Signal
from llenvs.errors import InputError, check_choice
from llenvs.runtime.warnings import LimitedWarning

UNMAPPED = "unmapped_reward"
"""The key of a signal's metadata that holds its reward as it was before the mapping."""
SHARE_MARGIN = 0.25
"""A score that is further than this outside 0 to 1 is no share of a scale."""

logger = logging.getLogger("llenvs")


class RawScale:
    """The range on which a fit read an unbounded reward's raw scores. It is 0 to 1 if the fit records none."""

    def __init__(self, reward: Reward, ends: Sequence[float] | None) -> None:
        self.reward, self._recorded = reward, ends is not None
        self.low, self.high = ends or (0.0, 1.0)
        self._warn = LimitedWarning(every=60)

    def share(self, signal: Signal) -> float | None:
        """How far up the range the signal's raw score is, from 0 to 1. None if it has no raw score."""
        if (raw := self.reward.raw_score(signal)) is None:
            return None
        if not self._recorded and not -SHARE_MARGIN <= raw <= 1 + SHARE_MARGIN:
            raise _no_scale(self.reward.name, f"gave {raw:g}")
        if not self.low <= raw <= self.high:
            self._warn(_beyond(self.reward.name, raw, self.low, self.high))
        return min(max((raw - self.low) / (self.high - self.low), 0.0), 1.0)


@dataclass(frozen=True)
class Calibration:
    """A fit of a judge to people's labels. The mapping and the band are in shares of a scale, from 0 to 1.

    Args:
        mapping: Points `(judge's score, people's score)`, joined by straight lines.
        weights: The weight of each of a panel's judges, by name.
        unsure: The scores that a cascade's first stage passes on, as `(low, high)`.
        scales: The `(low, high)` that each judge's scores were read on, by name and in the judges' order. The raw
            scores of a `RewardModel`, or of a reward without `bounds`, become shares of it. A score beyond it counts
            as its end, with a warning. For a `RewardModel`, `(0, 1)` means its squashed reward. Any other judge's
            scores are shares of its own bounds. Without `scales`, a `RewardModel` is refused. A reward without `bounds`
            is read on 0 to 1 with a warning, and refused as soon as it scores well outside that.
    """

    mapping: Sequence[Sequence[float]] = ()
    weights: Mapping[str, float] | None = None
    unsure: Sequence[float] | None = None
    scales: Mapping[str, Sequence[float]] | None = None
    _warn: LimitedWarning = field(
        default_factory=lambda: LimitedWarning(every=60), init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        points, weights = self.mapping, self.weights
        if not isinstance(points, list | tuple) or len(points) == 1 or not all(map(_is_pair_of_shares, points)):
            raise InputError("mapping must be a list of two or more points [from, to], each number within 0 to 1.")
        if any(a[0] >= b[0] or a[1] > b[1] for a, b in pairwise(points)):
            raise InputError("mapping's points must rise, or a better response could get a lower reward. Sort them.")
        if weights is not None and not (
            isinstance(weights, Mapping) and all(map(_is_weight, weights.values())) and any(weights.values())
        ):
            raise InputError("weights must give each judge's name a number of at least 0, and one of them more.")
        if self.unsure is not None and not (_is_pair_of_shares(self.unsure) and self.unsure[0] <= self.unsure[1]):
            raise InputError("unsure must be [low, high], within 0 to 1.")
        if (scales := self.scales) is not None:
            if not (isinstance(scales, Mapping) and all(map(_is_range, scales.values()))):
                raise InputError("scales must give each judge's name its [low, high], with low below high.")
            count = len(weights) if weights else 2 if self.unsure else 1
            if len(scales) != count or (weights and set(scales) != set(weights)):
                raise InputError(f"scales must have one entry for each judge of the fit, which has {count}.")

    @staticmethod
    def of(setting: "CalibrationSetting") -> "Calibration":
        """Read a YAML file, or its content. `FILE#GROUP` picks one group of a fit that was made with `--by`."""
        if setting is None or isinstance(setting, Calibration):
            return setting or Calibration()
        if isinstance(setting, Mapping):
            return _from_values(setting, "")

        from llenvs.files.yaml_file import read_yaml

        path, group = _split_group(os.fspath(setting))
        values = read_yaml(path, "calibration")
        try:
            return _from_values(values, group)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def as_values(self) -> dict[str, Any]:
        """The fit as the YAML has it."""
        values = {
            "scales": {name: list(ends) for name, ends in (self.scales or {}).items()},
            "weights": dict(self.weights or {}),
            "unsure": list(self.unsure or ()),
            "mapping": list(map(list, self.mapping)),
        }
        return {key: value for key, value in values.items() if value}

    def raw_scales(self, judges: Sequence[Reward]) -> list[RawScale | None]:
        """The range for each unbounded judge, of a panel, a cascade, or one that is mapped. None for any other."""
        if not self.scales:
            reads_scores = self.mapping or self.unsure  # Weights alone are fitted to winners.
            return [_unrecorded_scale(judge) if reads_scores and judge.unbounded else None for judge in judges]
        if self.weights:
            ranges = [self.scales[judge.name] for judge in judges]
        else:  # A cascade's two stages in order, or one range for all that is mapped.
            ranges = [*self.scales.values()] * (1 if self.unsure else len(judges))
        return [_raw_scale(judge, *ends) for judge, ends in zip(judges, ranges, strict=True)]

    def apply(self, signal: Signal, scale: tuple[float, float]) -> Signal:
        """Map a signal's reward. A mapping may lift the bottom of the scale, but never a score set by a rule."""
        if not self.mapping or signal.score is None or signal.span == scale:
            return signal
        metadata = {**(signal.metadata or {}), UNMAPPED: signal.reward}
        if signal.span is None:
            if not scale[0] - 1e-9 <= signal.score <= scale[1] + 1e-9:
                self._warn(_beyond(signal.name, signal.score, *scale))
            return replace(signal, reward=self._mapped(signal.score, scale), metadata=metadata)
        low, high = signal.span
        span = min(low, self._mapped(low, scale)), max(high, self._mapped(high, scale))
        return replace(signal, span=span, metadata=metadata).with_weight(signal.weight)

    def _mapped(self, reward: float, scale: tuple[float, float]) -> float:
        points, (low, high) = self.mapping, scale
        share = min(max((reward - low) / (high - low), points[0][0]), points[-1][0])
        after = min(bisect_right(points, share, key=lambda point: point[0]), len(points) - 1)
        (x0, y0), (x1, y1) = points[after - 1], points[after]
        return low + (y0 + (y1 - y0) * (share - x0) / (x1 - x0)) * (high - low)


CalibrationSetting: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Calibration | None


def _raw_scale(judge: Reward, low: float, high: float) -> RawScale | None:
    if judge.unbounded:
        return None if _squashes(judge) and (low, high) == (0, 1) else RawScale(judge, (low, high))
    # Only raw scores are negative, unless the judge's own scale is. A fit on such a scale was made for another judge.
    if low < 0 and (low, high) not in (judge.bounds, getattr(judge, "score_range", None)):
        raise InputError(
            f"This calibration read {judge.name!r} on a scale of {low:g} to {high:g}, which is not that judge's. "
            "Fit it again with each judge's own scale, as in --scale-of NAME=LOW,HIGH."
        )
    return None


def _unrecorded_scale(judge: Reward) -> RawScale:
    if _squashes(judge):
        raise _no_scale(judge.name, "has raw scores")
    # Logits near 0 look like shares, and the fit does not say which of the two it was made for.
    logger.warning(
        "%r declares no bounds, and its calibration records no scale, so its scores are read as shares of 0 to 1. "
        "If they are, give it bounds=(0, 1). If not, its rewards are wrong: run `llenvs calibrate --fit` again.",
        judge.name,
    )
    return RawScale(judge, None)


def _squashes(judge: Reward) -> bool:
    """Whether the judge squashes unbounded raw scores into a bounded reward, as a `RewardModel` does."""
    return judge.unbounded and judge.bounds is not None


def _no_scale(name: str, problem: str) -> InputError:
    return InputError(
        f"{name!r} {problem}, and its calibration does not record the scale that it was fitted on. Run `llenvs "
        f"calibrate --fit` again, or add each judge's scale to the fit, as in `scales: {{{name}: [-30, 40]}}`."
    )


def _beyond(name: str, score: float, low: float, high: float) -> str:
    return (
        f"{name!r} gave {score:g}, and its calibration covers {low:g} to {high:g}, so it counts as the nearer end. "
        "Calibrate again, with a --judge-scale that holds such scores."
    )


def _split_group(name: str) -> tuple[str, str]:
    """The file and the group in `FILE.yaml#GROUP`."""
    for suffix in (".yaml", ".yml"):
        stem, found, group = name.partition(f"{suffix}#")
        if found:
            return stem + suffix, group
    return name, ""


def _from_values(values: Any, group: str) -> Calibration:
    if isinstance(values, Mapping) and isinstance(values.get("groups"), Mapping):
        groups = {str(name): each for name, each in values["groups"].items()}
        if not group:
            raise InputError(f"It holds a fit for each of: {', '.join(groups)}. Name one, as in FILE.yaml#GROUP.")
        check_choice("group", group, groups)
        values = groups[group]
    elif group:
        raise InputError(f"It has no groups. Leave out #{group}.")
    if not isinstance(values, Mapping) or not values:
        raise InputError("It holds no calibration. Make one with `llenvs calibrate --fit KIND --save FILE`.")
    for key in values:
        check_choice("key", key, ["mapping", "weights", "unsure", "scales"])
    return Calibration(**values)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_weight(value: Any) -> bool:
    return _is_number(value) and value >= 0


def _is_range(ends: Any) -> bool:
    return isinstance(ends, list | tuple) and len(ends) == 2 and all(map(_is_number, ends)) and ends[0] < ends[1]


def _is_pair_of_shares(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and all(_is_weight(end) and end <= 1 for end in pair)

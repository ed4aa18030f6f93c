"""The scale that each judge's scores are read on, which a fit records."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from llenvs.core.reward import Reward
from llenvs.errors import InputError, unknown
from llenvs.quality.calibration.scales import Scale, checked_ends, read_label
from llenvs.quality.calibration.sources import Verdicts

JudgeScale: TypeAlias = Sequence[float] | Mapping[str, Sequence[float]] | None
Ends: TypeAlias = tuple[float, float]

HEADROOM = 0.5
"""An inferred range passes the scores seen by this share of their spread, since a policy learns to score higher."""
FEWEST_NEGATIVES = 3
"""A column with this many different scores below 0 holds raw scores. Fewer may be codes for a missing verdict."""


def stated_scales(given: JudgeScale, names: Sequence[str], judges: Sequence[Reward]) -> dict[str, Ends]:
    """The scale that the user gave for each of the judges or columns in `names`. A judge with bounds keeps those."""
    bounded = {judge.name for judge in judges if not judge.unbounded}
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        ends = checked_ends(given, "--judge-scale")
        return {name: ends for name in names if name not in bounded}
    stated: dict[str, Ends] = {}
    for key, each in given.items():
        matches = [key] if key in names else [name for name in names if name.endswith(f".{key}")]
        if not matches:
            raise unknown("judge", key, names)
        if key in bounded:
            raise InputError(f"{key!r} has a scale of its own. Leave it out of the scales.")
        stated |= dict.fromkeys(matches, checked_ends(each, f"The scale of {key!r}"))
    return stated


def on_own_scales(
    verdicts: Mapping[str, Verdicts], stated: Mapping[str, Ends], scale: Scale, fit: str | None, notes: list[str]
) -> dict[str, Verdicts]:
    """Each judge's verdicts with the scale to read them on.

    A mapping or a panel learns what raw scores are worth, so it is fitted to those, on a range that holds them all.
    """
    infers, found = fit in ("mapping", "panel") and scale.numeric, {}
    for name, each in verdicts.items():
        ends = stated.get(name)
        if ends is None and infers and (ends := _raw_range(each, scale)):
            notes.append(f"The raw scores of {name!r} are read on a scale of {ends[0]:g} to {ends[1]:g}.")
        if ends and ends != (0, 1) and each.raw is not None and scale.numeric:
            # A response that a rule scored has no raw score, and stands at the end that the rule chose.
            pairs = zip(each.raw, each.cells, strict=True)
            each = each._replace(
                cells=[ends[cell > 0] if raw is None and cell is not None else raw for raw, cell in pairs]
            )
        found[name] = each._replace(ends=ends or each.ends)
    return found


def scales_to_save(verdicts: Mapping[str, Verdicts], names: Sequence[str], scale: Scale) -> dict[str, Ends] | None:
    """The scales under the judges' `names`, or None if the verdicts are not scores."""
    if not scale.numeric:
        return None
    ends = [each.ends or (scale.low, scale.high) for each in verdicts.values()]
    return {name: (float(low), float(high)) for name, (low, high) in zip(names, ends, strict=True)}


def _raw_range(verdicts: Verdicts, scale: Scale) -> Ends | None:
    """A range round the scores, if they are raw: an unbounded reward's, or recorded ones that go below 0."""
    numbers = {each for each in map(read_label, verdicts.raw or verdicts.cells) if isinstance(each, float)}
    if verdicts.raw is not None:
        squashed = any(raw not in (None, cell) for raw, cell in zip(verdicts.raw, verdicts.cells, strict=True))
        is_raw = squashed or verdicts.ends is None
    else:
        is_raw = verdicts.ends is None and sum(each < min(scale.low, 0) for each in numbers) >= FEWEST_NEGATIVES
    if not is_raw or len(numbers) < 2:
        return None
    margin = HEADROOM * (max(numbers) - min(numbers))
    return float(f"{min(numbers) - margin:.9g}"), float(f"{max(numbers) + margin:.9g}")

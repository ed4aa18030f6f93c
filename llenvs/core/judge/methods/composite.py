"""What panels, cascades and gates share: they are made of other rewards, and ask no model themselves."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from llenvs.core.adapted import RewardLike, as_reward
from llenvs.core.judge.base import usage_metadata
from llenvs.core.judge.calibration import UNMAPPED, RawScale
from llenvs.core.judge.methods.comparing import Comparer
from llenvs.core.reward import Reward
from llenvs.core.signal import Signal
from llenvs.errors import InputError

Span: TypeAlias = tuple[float, float]
"""The lowest and the highest value that a member's reward could have. They differ only where a verdict is missing."""

_BULKY = {"calls", "judge_prompt", "judge_response"}


class Composite(Comparer):
    """A judge made of other rewards. Its scale is theirs, or 0 to 1 if theirs differ or they declare no `bounds`."""

    def __init__(self, members: Sequence[Reward], **options: Any) -> None:
        for option in ("thinking", "truncated"):
            if option in options:
                raise InputError(f"{type(self).__name__} reads no response itself. Set {option} on its judges.")
        self.can_compare = all(member.can_compare for member in members)
        super().__init__(**options)
        self.members = tuple(members)
        self._raw_scales: list[RawScale] = []
        scales = {member.score_bounds for member in members}
        self.bounds = self._members_scale = scales.pop() if len(scales) == 1 else (0.0, 1.0)
        self.needs_groups = any(member.needs_groups for member in members)
        self.depends_on = tuple(name for member in members for name in member.depends_on)

    def _use_fitted_scales(self, judges: Sequence[Reward]) -> None:
        """Read the raw scores of the unbounded among `judges` on the ranges that the calibration was fitted on."""
        fit = self.calibration
        if fit.weights or fit.unsure or len(judges) == 1 or all(judge.bounds is None for judge in judges):
            self._raw_scales = list(filter(None, fit.raw_scales(judges)))
        else:
            fit.raw_scales([self])  # The mapping is of this judge's own scores, so this only checks their scale.

    def _mapped(self, signal: Signal) -> Signal:
        mapped, fit = super()._mapped(signal), self.calibration
        if not self._raw_scales or fit.weights or fit.unsure or mapped is signal or signal.score is None:
            return mapped
        scale = self._raw_scales[0]  # A later mapping is fitted to this number, so it must be in raw units too.
        raw = scale.low + signal.score * (scale.high - scale.low)
        return replace(mapped, metadata={**(mapped.metadata or {}), UNMAPPED: raw})

    def children(self) -> Sequence[Reward]:
        return self.members

    def _span(self, member: Reward, signal: Signal) -> Span | None:
        """A member's reward on this judge's scale, or None if it failed or does not apply."""
        if signal.score is None:
            return None
        ends = signal.span or (member.score_bounds if signal.blamed else (signal.score, signal.score))
        for scale in self._raw_scales:
            if scale.reward is member and (share := scale.share(signal)) is not None:
                ends = share, share
        if member.score_bounds == self._members_scale:
            return ends
        low, high = member.score_bounds
        return (ends[0] - low) / (high - low), (ends[1] - low) / (high - low)

    def _share(self, value: float) -> float:
        """How far up this judge's scale `value` is, from 0 to 1."""
        low, high = self._members_scale
        return (value - low) / (high - low)

    def _conclude(
        self, like: Signal, span: Span | None, parts: Sequence[Signal], metadata: dict[str, Any], **fields: Any
    ) -> Signal:
        """This judge's signal: the worse end of `span`, with the outcome and feedback of `like` unless `fields` say."""
        calls = [call for part in parts for call in part.calls]
        kept = ("feedback", "failed", "blamed", "error", "fatal", "masked", "disagreement", "critique", "public")
        fields = {name: getattr(like, name) for name in kept} | fields
        reward = self.default_score if fields["failed"] else span and span[self.weight < 0]
        metadata = {**(like.metadata or {}), **metadata, **usage_metadata(calls)}
        if broken := next(filter(None, (part.fatal_error for part in parts)), None):
            metadata["broken_member"] = broken
        if self.weight and (floors := [part.floor for part in parts if part.floor is not None]):  # A server's veto.
            fields["floor"] = min(floors)
        open_span = span if span and span[0] < span[1] else None
        return self.make_signal(reward, metadata=metadata, calls=calls, parts=tuple(parts), span=open_span, **fields)


def as_members(given: Iterable[RewardLike], kind: str) -> list[Reward]:
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise InputError(f"{kind} must be a list of judges, not {given!r:.60}.")
    return list(map(as_reward, given))


def positive_weights(members: Sequence[Reward], whole: str) -> list[float]:
    weights = [member.weight for member in members]
    if min(weights) <= 0:
        raise InputError(f"Each judge of a {whole} needs a weight above 0. Put any other on the {whole} itself.")
    return weights


def describe(signals: Sequence[Signal]) -> list[dict[str, Any]]:
    """What each member gave, for the metadata."""
    return [
        {"name": signal.name, "reward": signal.score, "failed": signal.failed, "status": str(signal.status)}
        | {name: value for name, value in (signal.metadata or {}).items() if name not in _BULKY}
        for signal in signals
    ]

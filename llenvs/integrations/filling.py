"""Filling in failed signals, for trainers that cannot leave a row out."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from llenvs.core.judge.methods.gate import JudgeGate
from llenvs.core.reward import Reward, any_can_veto
from llenvs.core.signal import Signal, SignalBundle
from llenvs.core.veto import Veto

SCORES_KEPT, HISTORIES_KEPT = 256, 16_384


@dataclass(frozen=True, slots=True)
class TotalSignal(Signal):
    """A total over other signals, such as a server's bundle or an episode's return."""

    fallback: Signal | None = field(default=None, kw_only=True, repr=False)
    """What to train on if it failed, worked out where its parts were known."""


class Filler:
    """Replaces a failed signal by its mean over the group's other rows, or else over recent rows.

    A failed veto trips and a failed gate closes. A signal that has never been scored keeps its placeholder.
    """

    def __init__(self) -> None:
        self._scores: OrderedDict[tuple[str | None, str], deque[float]] = OrderedDict()

    def fill(
        self, groups: Sequence[str], rewards: Sequence[Sequence[Reward]], bundles: Sequence[SignalBundle]
    ) -> list[SignalBundle]:
        """Each bundle with no failed signal. A group's rows may come in one call or in several."""
        for group, bundle in zip(groups, bundles, strict=True):
            for signal in bundle:
                if signal.score is not None:
                    self._remember((group, signal.name), signal.score)
                    self._remember((None, signal.name), signal.score)
        filled = list(map(self._filled, groups, rewards, bundles))
        while len(self._scores) > HISTORIES_KEPT:
            self._scores.popitem(last=False)
        return filled

    def _remember(self, key: tuple[str | None, str], score: float) -> None:
        self._scores[key] = scores = self._scores.pop(key, None) or deque(maxlen=SCORES_KEPT)
        scores.append(score)

    def _filled(self, group: str, rewards: Sequence[Reward], bundle: SignalBundle) -> SignalBundle:
        if not bundle.failed:
            return bundle
        return SignalBundle(tuple(self._stand_in(group, rewards, each) if each.failed else each for each in bundle))

    def _stand_in(self, group: str, rewards: Sequence[Reward], signal: Signal) -> Signal:
        reward = next((each for each in rewards if each.name == signal.name), None)
        if isinstance(reward, Veto):
            return replace(reward.worst_signal(None), floor=reward.floor_beside(rewards))
        if isinstance(signal, TotalSignal) and signal.fallback is not None:
            return replace(signal.fallback, name=signal.name).with_weight(signal.weight)
        if reward is not None and may_have_vetoed(reward, signal):
            return reward.worst_signal(None)
        scores = self._scores.get((group, signal.name)) or self._scores.get((None, signal.name))
        return Signal(signal.name, signal.reward_type, fmean(scores) if scores else signal.reward, weight=signal.weight)


def may_have_vetoed(reward: Reward, failed: Signal) -> bool:
    """Whether a gate or a veto is among what failed in a reward's signal."""
    if isinstance(reward, JudgeGate) and len(failed.parts) == len(reward.children()):  # It opened, and asked its judge.
        return may_have_vetoed(reward.judge, failed.parts[-1])
    return any_can_veto([reward])

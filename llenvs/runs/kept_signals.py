"""The signals that a run keeps when it is judged again, as rewards that give them once more."""

from collections.abc import Callable, Collection, Iterable

from llenvs.analysis.episodes import Episode
from llenvs.core.reward import Reward
from llenvs.core.signal import RewardType, Signal, Status
from llenvs.core.state import Action, State
from llenvs.core.veto import VETO_FAILED, Veto
from llenvs.store import SignalRecord

_KEPT_JUDGE = "kept_judge"
# Keys of the metadata of a judge that left no calls: a server's, and one that was kept.
_JUDGE_KEYS = {"remote_cost", _KEPT_JUDGE}


class StoredReward(Reward):
    """Gives a stored signal again. What it declares is learnt from the signals shown to `see`."""

    episode_of: Callable[[State], Episode]

    def __init__(self, first: SignalRecord, made_calls: bool) -> None:
        self.name, self.reward_type, self.weight = first.name, RewardType(first.type), first.weight
        self.floor: float | None = None
        self.is_veto = False
        """It is a veto that tripped or failed. One that did neither is not known, and changes no total."""
        self._stored_name, self._asked_a_model, self._always_gated = first.name, made_calls, True

    @property
    def is_judge(self) -> bool:
        return self._asked_a_model or self._always_gated

    def see(self, signal: SignalRecord) -> None:
        ends = *(self.bounds or ()), signal.reward or 0.0
        self.bounds = min(ends), max(ends)
        self.is_veto |= VETO_FAILED in signal.metadata or (signal.floor is not None and not signal.weight)
        self._asked_a_model |= not _JUDGE_KEYS.isdisjoint(signal.metadata)
        self._always_gated &= signal.metadata.get("gated") is True
        self.can_solve |= {"passed", "tests"} <= signal.metadata.keys()  # A gate finds a `CodeReward` by this.
        if signal.floor is not None:
            self.floor = signal.floor if self.floor is None else min(self.floor, signal.floor)

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        old = next((each for each in self.episode_of(state).last.signals if each.name == self._stored_name), None)
        if old is None:
            return self.make_signal(None)
        blamed, masked = old.status == Status.BLAMED, bool(old.metadata.get("masked"))
        parts = [self.make_signal(None, blamed=True)] if old.any_blamed and not blamed else []
        metadata = {**old.metadata, _KEPT_JUDGE: True} if self.is_judge else old.metadata
        fields = self.name, self.reward_type, old.reward, old.feedback, metadata, old.weight, old.failed
        return Signal(*fields, blamed=blamed, error=old.error, masked=masked, parts=parts, floor=old.floor)


class _StoredVeto(Veto):
    """Trips where it tripped before. Its floor is found again, since the new judges may go lower than the old."""

    def __init__(self, stored: StoredReward) -> None:
        stored.bounds = None  # It has no threshold to hold against them.
        super().__init__(stored, floor=stored.floor)

    def trips(self, signal: Signal) -> bool:
        return signal.floor is not None


def kept_rewards(
    stored: Iterable[StoredReward],
    new_names: Collection[str],
    keeps_vetoes: bool,
    episode_of: Callable[[State], Episode],
) -> list[Reward]:
    """The stored rewards that are no judges and have no namesake among the new, and with `keeps_vetoes` the vetoes."""
    kept: list[Reward] = []
    for each in stored:
        is_veto = keeps_vetoes and each.is_veto
        if is_veto and each.name in new_names:
            each.name += " (veto)"  # Both may have the default name of a judge.
        if each.name not in new_names and (is_veto or not each.is_judge):
            each.episode_of = episode_of
            kept.append(each if each.floor is None else _StoredVeto(each))
    return kept

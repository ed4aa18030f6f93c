"""A reward that can overrule the whole total."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from llenvs.core.adapted import RewardLike, as_reward
from llenvs.core.reward import Reward, any_can_veto, compute_signals, walk
from llenvs.core.signal import Signal, SignalBundle
from llenvs.core.state import State, Transition
from llenvs.errors import InputError, check_finite
from llenvs.runtime.context import call_context

VETO_FAILED = "veto_failed"
"""The key in the metadata of a veto's failed signal, by which a stored one is told from any other of no weight."""


class Veto(Reward):
    """Sets the total to the lowest that the bundle can give, where `reward` is at or below `threshold`.

    A response that `reward` cannot judge trips it too. Its own score is reported, and adds nothing to the total.

    Judges also see text that only may be thinking, such as a `<thinking>` block. So that nothing is hidden there, a
    function of your own checks such a response twice, with that text and without it, and the lower score counts. In a
    subclass of `Reward`, read `action.shown`.

    Args:
        floor: The total of a vetoed response. It is needed where a reward beside the veto declares no `bounds`.
    """

    weight = 0.0
    can_veto = True

    def __init__(self, reward: RewardLike, threshold: float = 0.5, floor: float | None = None) -> None:
        self.reward = inner = as_reward(reward)
        check_finite("A veto's threshold", threshold)
        check_finite("A veto's floor", floor or 0)
        check_scores_what_is_good(inner)
        if inner.bounds and not inner.bounds[0] <= threshold < inner.bounds[1]:
            raise InputError(
                f"{inner.name!r} scores from {inner.bounds[0]:g} to {inner.bounds[1]:g}, so a veto at {threshold:g} "
                "would trip never or always. Give a threshold on that scale."
            )
        self.name, self.reward_type, self.bounds = inner.name, inner.reward_type, inner.bounds
        self.needs_groups, self.depends_on = inner.needs_groups, inner.depends_on
        self.threshold, self.floor = threshold, floor

    def children(self) -> Sequence[Reward]:
        return [self.reward]

    def applies_to(self, state: State) -> bool:
        return self.reward.applies_to(state)

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        return [
            replace(signal, weight=0.0, metadata={**(signal.metadata or {}), VETO_FAILED: True})
            if signal.failed
            else replace(signal, weight=0.0)
            for signal in await veto_signals(self.reward, transitions)
        ]

    def trips(self, signal: Signal) -> bool:
        return signal.any_blamed or (signal.score is not None and signal.score <= self.threshold)

    def floor_beside(self, rewards: Sequence[Reward]) -> float:
        """The lowest total that `rewards` can give, or `floor` if that is lower."""
        self.check_bounded(each for each in rewards if each.weight)
        return min(lowest_total(rewards), self.floor or 0.0)

    def check_bounded(self, rewards: Iterable[Reward]) -> None:
        """Raise if it has no `floor`, and one of `rewards` declares no bounds."""
        if self.floor is None and (unbounded := next((each for each in rewards if each.bounds is None), None)):
            raise InputError(
                f"The veto {self.name!r} needs the lowest total, and {unbounded.name!r} declares no bounds. "
                "Give it bounds=(low, high), or give the veto a floor."
            )


def check_scores_what_is_good(veto: Reward) -> None:
    if veto.weight < 0:
        raise InputError(f"A veto trips on low scores, but {veto.name!r} has a negative weight. Score what is good.")


async def veto_signals(reward: Reward, transitions: Sequence[Transition]) -> list[Signal]:
    """The signals of a reward that serves as a veto."""
    with call_context(vetoing=True):
        return await compute_signals(reward, transitions)


def check_vetoes(rewards: Sequence[Reward]) -> None:
    """Raise if a veto is inside another reward, where it could not reach the total, or cannot find its floor."""
    for reward in rewards:
        if nested := next((each for each in walk(reward.children()) if isinstance(each, Veto)), None):
            raise InputError(
                f"The veto {nested.name!r} is inside another reward. Put it in extra_rewards or `vetoes:`."
            )
        if isinstance(reward, Veto):
            reward.floor_beside(rewards)


def apply_vetoes(rewards: Sequence[Reward], bundles: list[SignalBundle]) -> list[SignalBundle]:
    """The bundles with a floor on each tripped veto's signal. Their signals are in the order of `rewards`."""
    if not any_can_veto(rewards):
        return bundles
    floors = [each.floor_beside(rewards) if isinstance(each, Veto) else lowest_total(rewards) for each in rewards]

    def vetoed(bundle: SignalBundle) -> SignalBundle:
        signals = list(bundle)
        for at, (reward, signal) in enumerate(zip(rewards, bundle, strict=True)):
            if isinstance(reward, Veto) and bundle.total < floors[at]:
                # A panel, a cascade or a gate takes a member that declares no bounds to score from 0 to 1.
                reward.check_bounded(walk(_below_their_bounds(rewards, bundle)))
            # A server's veto comes with a floor, which takes no account of the rewards beside it here.
            if signal.floor is not None or (isinstance(reward, Veto) and reward.trips(signal)):
                # An unbounded reward may go below the floor, and the veto must not lift it.
                earned = sum((each.score or 0.0) * each.weight for each in bundle)
                floor, metadata = min(floors[at], earned, signal.floor or 0.0), signal.metadata or {}
                outcome: dict[str, Any] = {"failed": False, "blamed": signal.any_blamed} if signal.failed else {}
                signals[at] = replace(signal, floor=floor, metadata={**metadata, "vetoed": True}, **outcome)
        return SignalBundle(tuple(signals))

    return list(map(vetoed, bundles))


def _below_their_bounds(rewards: Sequence[Reward], bundle: SignalBundle) -> list[Reward]:
    pairs = zip(rewards, bundle, strict=True)
    return [reward for reward, signal in pairs if (signal.score or 0.0) * reward.weight < lowest_total([reward]) - 1e-9]


def lowest_total(rewards: Sequence[Reward]) -> float:
    """The lowest total of the rewards that declare bounds. One that does not apply to a task gives 0."""
    return float(sum(min(0.0, *(end * each.weight for end in each.bounds)) for each in rewards if each.bounds))

"""The one scoring path: a batch of transitions and some rewards in, a bundle for each transition out."""

import inspect
from collections.abc import Iterable, Sequence

from llenvs.bridge import blocking, gather, map_concurrently
from llenvs.core.reward import RewardFunction, Signal, SignalBundle
from llenvs.core.state import Transition
from llenvs.errors import InputError


def check_rewards(rewards: Iterable[RewardFunction]) -> tuple[RewardFunction, ...]:
    """`rewards` as a tuple, once each is a reward function with a name of its own."""
    checked = tuple(rewards)
    names: set[str] = set()
    for reward in checked:
        if not isinstance(reward, RewardFunction):
            raise InputError(
                f"{reward!r} is no reward: it needs name, reward_type and compute. Wrap a function in FunctionReward."
            )
        if reward.name in names:
            raise InputError(f"Two rewards are named {reward.name!r}. Give each its own name.")
        names.add(reward.name)
    return checked


async def score_transitions(rewards: Sequence[RewardFunction], transitions: Sequence[Transition]) -> list[SignalBundle]:
    """Run every reward on every transition, all at once. An exception in a reward is raised."""
    columns = await gather(*(compute_signals(reward, transitions) for reward in rewards))
    return [SignalBundle(row) for row in zip(*columns, strict=True)] or [SignalBundle() for _ in transitions]


async def compute_signals(reward: RewardFunction, transitions: Sequence[Transition]) -> list[Signal]:
    """One reward's signal for each transition, by the most concurrent method that it has."""
    compute = getattr(reward, "acompute", reward.compute)
    signals: list[Signal]
    if hasattr(reward, "acompute_batch"):
        signals = await reward.acompute_batch(transitions)
    elif inspect.iscoroutinefunction(compute):
        signals = await map_concurrently(lambda transition: compute(*transition), transitions)
    else:
        signals = await blocking(lambda: [reward.compute(*transition) for transition in transitions])
    if len(signals) != len(transitions):
        raise InputError(f"The reward {reward.name!r} gave {len(signals)} signals for {len(transitions)} responses.")
    for signal in signals:
        if not isinstance(signal, Signal):
            raise InputError(f"The reward {reward.name!r} must return a Signal, not {type(signal).__name__}.")
    return signals

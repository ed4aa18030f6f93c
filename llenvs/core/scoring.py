"""The one scoring path: a batch of transitions and some rewards in, a bundle for each transition out."""

import asyncio
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from llenvs.core.adapted import RewardLike, as_reward
from llenvs.core.log import Log, logged_by
from llenvs.core.reward import Reward, compute_signals, thinking_format_of
from llenvs.core.signal import Signal, SignalBundle
from llenvs.core.state import Transition
from llenvs.core.veto import apply_vetoes, check_vetoes
from llenvs.errors import InputError, check_choice
from llenvs.runtime.bridge import gather
from llenvs.thinking import ThinkingFormat

EARLIER_SIGNALS = "signals"
"""A reward that names others in `depends_on` finds their signals, by name, under this key of `next_state.metadata`."""


def check_rewards(given: Iterable[RewardLike]) -> tuple[Reward, ...]:
    """Adapt each to `Reward`, and check that their names differ and that all that they wait for is there."""
    rewards = tuple(map(as_reward, given))
    waits: dict[str, Sequence[str]] = {}
    for reward in rewards:
        if reward.name in waits:
            raise InputError(f"Two rewards are named {reward.name!r}. Give each its own name.")
        waits[reward.name] = reward.depends_on
    for name, awaited in waits.items():
        for each in awaited:  # A config's rewards are checked before its adapter's own checker joins them.
            check_choice(f"signal for {name!r} to wait for:", each, {*waits, "correctness"})
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as error:
        raise InputError(f"Rewards wait for each other: {' -> '.join(error.args[1])}. Drop one gate.") from None
    check_vetoes(rewards)
    return rewards


async def score_transitions(
    rewards: Sequence[Reward],
    transitions: Sequence[Transition],
    *,
    thinking: ThinkingFormat = "auto",
    log: Log | None = None,
) -> list[SignalBundle]:
    """Run every reward on every transition, all at once but for `depends_on`. An exception in a reward is raised.

    Thinking that is still in a response is split off first. With a `log`, each response is written as an episode.
    """
    thinking = thinking_format_of(rewards, thinking)
    transitions = [transition.split_thinking(thinking) for transition in transitions]
    finished = {reward.name: asyncio.Event() for reward in rewards}
    columns: dict[str, list[Signal]] = {}

    async def signals_of(name: str) -> list[Signal]:
        """Where the checker does not apply, as on a code task, a reward that can solve the task stands in for it."""
        stand_ins = [each.name for each in rewards if name == "correctness" and each.can_solve and not each.depends_on]
        for each in (names := [name, *stand_ins]):
            await finished[each].wait()
        rows = zip(*(columns[each] for each in names), strict=True)
        return [next((signal for signal in row if signal.reward is not None), row[0]) for row in rows]

    async def score(reward: Reward) -> list[Signal]:
        awaited = {name: await signals_of(name) for name in reward.depends_on if name in finished}
        informed = _with_signals(transitions, awaited) if awaited else transitions
        columns[reward.name] = await compute_signals(reward, informed)
        finished[reward.name].set()
        return columns[reward.name]

    with logged_by(log):
        rows = zip(*await gather(*map(score, rewards)), strict=True) if rewards else [()] * len(transitions)
    bundles = apply_vetoes(rewards, [SignalBundle(row) for row in rows])
    if log is not None:
        await log.record(transitions, bundles)
    return bundles


def _with_signals(transitions: Sequence[Transition], columns: dict[str, list[Signal]]) -> list[Transition]:
    return [
        Transition(
            state, action, after.labelled(**{EARLIER_SIGNALS: {name: own[row] for name, own in columns.items()}})
        )
        for row, (state, action, after) in enumerate(transitions)
    ]

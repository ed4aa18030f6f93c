"""Playing episodes for a host, under a rewarder's deadline, log and failure monitor."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from llenvs.agents import FinishedEpisode, ToolEnvironment
from llenvs.agents.environment import ToolState
from llenvs.core.environment import Environment, StepResult
from llenvs.core.groups import group_key
from llenvs.core.log import logged_by
from llenvs.core.reward import Reward
from llenvs.core.signal import RewardType, Signal, SignalBundle
from llenvs.core.state import Action, Observation, State
from llenvs.integrations.filling import Filler, TotalSignal, may_have_vetoed
from llenvs.integrations.outcomes import Outcome
from llenvs.integrations.rewarder import Rewarder, Row, in_batches, with_log
from llenvs.turns import Message
from llenvs.wrappers.combination import Combination

RETURN, OTHER_TURNS = "episode return", "other turns"
MOST_EMPTY_TURNS = 100


def latest_replies(observation: Observation) -> list[Message]:
    """The turns that follow the agent's latest. An observation that keeps no history is itself the reply."""
    messages = observation.as_messages()
    replies = list(takewhile(lambda turn: turn["role"] != "assistant", reversed(messages)))[::-1]
    return replies if len(replies) < len(messages) else messages[-1:]


@dataclass
class LiveEpisode:
    """An episode's first state, and the results of its steps so far."""

    start: State
    results: list[StepResult] = field(default_factory=list, kw_only=True)
    truncated: bool = field(default=False, kw_only=True)
    """Its last turn was cut off, or it had no room for another."""

    @property
    def state(self) -> State:
        return self.results[-1].next_state if self.results else self.start

    @property
    def done(self) -> bool:
        return bool(self.results) and self.results[-1].done

    @property
    def total(self) -> float:
        return sum(result.reward for result in self.results)

    async def close(self) -> None:
        """Release the MCP processes of an episode that will not be finished."""
        if isinstance(self.state, ToolState):
            await self.state.session.close()


class EpisodeRunner:
    """Steps episodes of a rewarder's environments. With `may_stop_early`, nothing is left owing between turns."""

    def __init__(self, rewarder: Rewarder, *, may_stop_early: bool = False) -> None:
        self.rewarder = rewarder
        self._environments = {
            name: with_log(env.paying_each_turn() if may_stop_early else env, rewarder.log)
            for name, env in rewarder.tasks.environments.items()
        }

    async def step(self, episodes: Sequence[LiveEpisode], rows: Sequence[Row]) -> None:
        """Take one turn in each episode."""
        actions = [self.rewarder.action_of(row, episode.state) for row, episode in zip(rows, episodes, strict=True)]

        async def of_one(env: Environment, positions: list[int]) -> list[StepResult]:
            return await env.astep_batch([episodes[at].state for at in positions], [actions[at] for at in positions])

        await self._extend(episodes, list(map(self._environment_of, episodes)), of_one)
        for episode, action in zip(episodes, actions, strict=True):
            episode.truncated = action.truncated

    async def finish(self, episodes: Sequence[LiveEpisode], endings: Sequence[FinishedEpisode]) -> None:
        """Grade tool episodes as they stand, with a last step that pays what is still owed."""

        async def of_one(env: ToolEnvironment, positions: list[int]) -> list[StepResult]:
            with logged_by(log := self.rewarder.log):
                graded = await env.finish([endings[at] for at in positions])
            results = {
                at: replace(each, reward=each.reward - episodes[at].total)
                for at, each in zip(positions, graded, strict=True)
            }
            if log is not None:
                await log.write([result.as_record(episodes[at].state, last_turn(at)) for at, result in results.items()])
            return list(results.values())

        def last_turn(at: int) -> Action:
            return Action(truncated=True) if episodes[at].results else endings[at].response

        await self._extend(episodes, list(map(self._owner_of, episodes)), of_one)
        for episode, ending in zip(episodes, endings, strict=True):
            episode.truncated = ending.response.truncated
            if isinstance(env := self._environment_of(episode), Combination):  # Its member was graded without it.
                env.observe([episode.results[-2].next_state], episode.results[-1:])

    async def cut_short(self, episodes: Sequence[LiveEpisode]) -> None:
        """End episodes that have no room for another turn.

        Tool and refinement episodes are graded as they stand. Any other is given empty turns until it ends, so that a
        policy cannot avoid a penalty by using up its tokens.
        """
        of_tools, endings, others = [], [], []
        for episode in episodes:
            if isinstance(state := episode.state, ToolState) and isinstance(self._owner_of(episode), ToolEnvironment):
                of_tools.append(episode)
                endings.append(FinishedEpisode(state.session, Action.from_messages(state.turns, True), truncated=True))
            elif not (episode.results and self._owner_of(episode).grades_each_turn):
                others.append(episode)
            episode.truncated = True
        await self.finish(of_tools, endings)
        for _ in range(MOST_EMPTY_TURNS):
            if not (others := [episode for episode in others if not episode.done]):
                break
            await self.step(others, [Row(Action(truncated=True))] * len(others))

    def outcome(self, episode: LiveEpisode) -> Outcome:
        """The episode as one row to train on, whose bundle adds up to its return."""
        results = episode.results
        return Outcome.of(results[-1].rewards, group_key(episode.start), episode.start, episode.truncated)._replace(
            bundle=Outcome.without_text(_bundle(episode, self._owner_of(episode))),
            blamed=any(result.rewards.blamed for result in results),
            cost=sum(result.rewards.cost for result in results),
        )

    def _environment_of(self, episode: LiveEpisode) -> Environment:
        return self._environments[episode.start.metadata["environment"]]

    def _owner_of(self, episode: LiveEpisode) -> Environment:
        return self.rewarder.tasks.owner(episode.start)

    async def _extend(
        self,
        episodes: Sequence[LiveEpisode],
        environments: Sequence[Environment],
        of_one: Callable[[Any, list[int]], Awaitable[list[StepResult]]],
    ) -> None:
        """Add a result to each episode. `of_one` gives those of one environment's episodes, by their positions."""
        with self.rewarder.deadline():
            results = await in_batches(environments, of_one)
        for episode, result in zip(episodes, results, strict=True):
            episode.results.append(result)
        self.rewarder.monitor.check(result.rewards for result in results)


def _bundle(episode: LiveEpisode, env: Environment) -> SignalBundle:
    """The last step's signals and one for the rest of the return, so that a failed one can be filled in alone."""
    last, total, names = episode.results[-1].rewards, episode.total, {reward.name for reward in env.rewards}
    failures = [result for result in episode.results[-1 if env.recovers_from_failures else 0 :] if result.failed]
    if failures and not env.pays_vetoes and any(result.rewards.vetoed for result in episode.results):
        # Were it left out or given its group's mean, an outage on one turn would undo the veto of another.
        most = min([total, *_closed_totals([result.rewards for result in failures], env.rewards)])
        return SignalBundle((Signal(RETURN, RewardType.OUTCOME, most, floor=most),))
    pays_last_step = episode.done and env.pays_last_step
    only_rewards_failed = last.failed and all(signal.name in names for signal in last if signal.failed)
    if failures and not (len(failures) == 1 and pays_last_step and only_rewards_failed):
        return SignalBundle((_failed_return(total, [result.rewards for result in failures], env.rewards),))
    if last.signals and last.score is None and not failures and not total:
        return last  # No reward applies.
    rest = total - last.total
    signals = [each if each.floor is None else replace(each, floor=each.floor + rest) for each in last]
    signals.append(Signal(OTHER_TURNS, RewardType.OUTCOME, rest))
    if not failures:  # It adds nothing here, and is remembered for the group's failed returns.
        signals.append(Signal(RETURN, RewardType.OUTCOME, total, weight=0.0))
    return SignalBundle(tuple(signals))


def _failed_return(total: float, bundles: Sequence[SignalBundle], rewards: Sequence[Reward]) -> Signal:
    """A return that fails whole, as in a tool's outage. It gets its group's mean, unless a veto or a gate failed."""
    error = next((signal.error for bundle in bundles for signal in bundle if signal.failed and signal.error), None)
    closed = _closed_totals(bundles, rewards)
    fallback = Signal(RETURN, RewardType.OUTCOME, min(total, *closed)) if closed else None
    return TotalSignal(RETURN, RewardType.OUTCOME, total, failed=True, error=error, fallback=fallback)


def _closed_totals(bundles: Sequence[SignalBundle], rewards: Sequence[Reward]) -> list[float]:
    """The totals of the steps in which a veto or a gate failed, with that veto tripped or that gate closed."""
    named = {reward.name: reward for reward in rewards}
    return [
        Filler().fill([""], [rewards], [bundle])[0].total
        for bundle in bundles
        if any(each.failed and each.name in named and may_have_vetoed(named[each.name], each) for each in bundle)
    ]

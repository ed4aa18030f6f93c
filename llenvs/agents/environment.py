"""Tasks that an agent solves by calling tools."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from llenvs.agents.calls import with_calls
from llenvs.agents.mcp_client import MCPServer
from llenvs.agents.session import ToolSession
from llenvs.agents.toolbox import Toolbox
from llenvs.agents.user import SimulatedUser
from llenvs.core.adapted import RewardLike
from llenvs.core.environment import Environment, StepResult, check_inner
from llenvs.core.groups import groups_of
from llenvs.core.log import LogSetting
from llenvs.core.reward import any_needs_groups
from llenvs.core.scoring import score_transitions
from llenvs.core.signal import RewardType, Signal, SignalBundle
from llenvs.core.state import Action, Observation, State, Transition
from llenvs.core.veto import Veto
from llenvs.errors import InputError, check_count
from llenvs.inference import Backend
from llenvs.runtime.bridge import gather, map_concurrently
from llenvs.thinking import opened_by
from llenvs.turns import Turn, render_messages

TOOLS_SIGNAL = "tools"
MOST_REMOTE_EPISODES = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolState(State):
    session: ToolSession = field(repr=False, compare=False)
    turns: tuple[Turn, ...] = field(default=(), repr=False)
    """Every turn since the task, with the agent's as it wrote them."""
    own_turns: int = 0
    calls: int = 0

    @property
    def world(self) -> Any:
        return super(ToolState, self).world if self.session.world is None else self.session.world

    def observation_after(self, turns: Sequence[Turn]) -> Observation:
        """As `Observation.followed_by`. Where the prompt is just the earlier turns, they are not rendered again."""
        before = self.observation
        if self.turns and not opened_by(before.prompt) and not before.prompt.endswith("Assistant:"):
            text = f"{before.prompt}\n\n{render_messages(turns)}"
            if not opened_by(text):
                return Observation(text, (*before.messages, *turns), before.tools)
        return before.followed_by(turns)


class FinishedEpisode(NamedTuple):
    """What `ToolEnvironment.finish` grades."""

    session: ToolSession
    response: Action
    """`Action.from_messages` of every turn since the task."""
    truncated: bool = False
    """It ran out of turns."""
    signals: Sequence[Signal] = ()
    """The environment's own signals on the last turn, such as the simulated user's."""


class ToolEnvironment(Environment):
    """Lets an agent call tools on each task of the single-turn environment `inner`.

    An episode ends on a turn with no call. Judges then see all of it, and a checker reads only the final answer.

    Args:
        tools: Functions with type hints and a docstring, and `MCPServer`s.
        world: A class. Each episode gets `world(row)`, whose public methods are tools.
        user: A backend or a `SimulatedUser`, which answers each turn that calls no tool, until it is done.
        max_turns: The last turn's calls are still made. The episode is then `truncated`, and graded as it stands.
        extra_rewards: They join the inner environment's. A function among them may ask for the final `world`.
        turn_cost: Charged for each turn after the first. Costs are in `StepResult.reward`, and not among the signals.
        call_cost: Charged for each call, also one that fails.
        timeout: Seconds that a call may take. A blocking function cannot be stopped, so it runs on in its thread.
        retries: How often a call is tried again in an outage.
        max_calls: The most calls in one turn. If there are more, none is made, and the agent gets one error.
        max_result_chars: A longer result is cut, with a note that says so.
        health_check: Returns False, or raises, when the services behind the tools are down.
        log: By default the inner environment's.
    """

    pays_vetoes = True
    _ungraded_total = 0.0
    """What an episode has been paid, before its costs, from its first turn until it is graded."""

    def __init__(
        self,
        inner: Environment,
        tools: Iterable[Callable[..., Any] | MCPServer] | MCPServer = (),
        world: type | None = None,
        user: Backend | SimulatedUser | None = None,
        max_turns: int = 10,
        extra_rewards: Iterable[RewardLike] = (),
        *,
        turn_cost: float = 0.0,
        call_cost: float = 0.0,
        timeout: float = 30.0,
        retries: int = 2,
        max_calls: int = 32,
        max_result_chars: int = 8000,
        health_check: Callable[[], Any] | None = None,
        log: LogSetting = None,
    ) -> None:
        check_inner(inner)
        for name, cost in (("turn_cost", turn_cost), ("call_cost", call_cost)):
            if not isinstance(cost, int | float) or not 0 <= cost < math.inf:
                raise InputError(f"{name} must be a number of at least 0, or stalling would pay; not {cost!r}.")
        super().__init__(inner.name, [*inner.rewards, *extra_rewards], log=log or inner.log, thinking=inner.thinking)
        if taken := {TOOLS_SIGNAL, SimulatedUser.name} & {reward.name for reward in self.rewards}:
            raise InputError(f"The environment has its own signal {taken.pop()!r}. Give that reward another name.")
        self.inner, self.max_turns = inner, check_count("max_turns", max_turns)
        self.turn_cost, self.call_cost = turn_cost, call_cost
        self.user = user if isinstance(user, SimulatedUser | None) else SimulatedUser(user)
        limits = {"retries": retries, "max_calls": max_calls, "max_result_chars": max_result_chars}
        self.toolbox = Toolbox(tools, world, timeout=timeout, health_check=health_check, **limits)
        if not self.toolbox.tools and self.user is None:
            raise InputError("The agent has nothing to call. Give tools, a world with public methods, or a user.")
        self.toolbox.check_world((first := inner.start(0)).row)
        if self.user is not None:
            self.user.instruction(first)
        if self.toolbox.has_remote_state:
            self.side_effects, self.max_concurrent_episodes = "repeated", MOST_REMOTE_EPISODES
        elif self.toolbox.tools.keys() - self.toolbox.world_tools:
            self.side_effects = "recorded"

    def __len__(self) -> int:
        return len(self.inner)

    @property
    def ranks_groups(self) -> bool:
        """Whether a reward that counts needs a group's episodes to end together."""
        return any_needs_groups(reward for reward in self.rewards if reward.weight or reward.can_veto)

    def start(self, task_index: int) -> State:
        task = self.inner.start(task_index)
        return replace(task, observation=replace(task.observation, tools=self.toolbox.schemas)).labelled(turn=0)

    def has_reward(self, state: State) -> bool:
        return self.inner.with_rewards(self.rewards).has_reward(state)

    def open_session(self, task: State) -> ToolSession:
        """A new episode's world and tools, for a host that makes the calls itself. `task` comes from `reset`.

        Make each call with `await session.call(call)`. At the end, give `finish` a `FinishedEpisode` of the session and
        `Action.from_messages(turns)`. The tools and rewards are then the same as under `step`.
        """
        if task.metadata.get("turn"):
            raise InputError("This state has lost its earlier turns. Step the `next_state` that the last step gave.")
        return ToolSession(self.toolbox, task)

    async def advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        episodes = [self._as_episode(state) for state in states]
        actions = [with_calls(action, each.calls) for each, action in zip(episodes, actions, strict=True)]
        self._check_groups_end_together(episodes, actions)
        self._claim([episode.session for episode in episodes])
        played = await map_concurrently(lambda pair: self._play(*pair), list(zip(episodes, actions, strict=True)))
        graded = iter(await self.finish([ending for _, _, ending in played if ending is not None]))
        results = []
        for before, (after, signals, ending) in zip(episodes, played, strict=True):
            paid = self._paid_so_far(before)
            if ending is None:
                reward = self._paid_so_far(after) - paid
                results.append(StepResult(after, SignalBundle(signals), reward, terminated=False, feedback=()))
            else:
                result = next(graded)
                final = replace(result.next_state, observation=after.observation)
                results.append(replace(result, next_state=final, reward=result.reward - paid))
        return results

    async def finish(self, episodes: Sequence[FinishedEpisode]) -> list[StepResult]:
        """Grade whole episodes together, and close their sessions. Each `reward` is a return, with all costs in it."""
        endings = await map_concurrently(self._final_transition, episodes)
        # A tripped veto stands whatever failed, so then a failed episode is graded too, if its world is at hand.
        for_veto = any(isinstance(reward, Veto) for reward in self.rewards) and not self.toolbox.has_remote_state
        wanted = [at for at, each in enumerate(episodes) if for_veto or not _cannot_be_graded(each)]
        bundles = await score_transitions(self.rewards, [endings[at] for at in wanted])
        scored = dict(zip(wanted, bundles, strict=True))
        return [self._result(each, endings[at], scored.get(at, SignalBundle())) for at, each in enumerate(episodes)]

    async def grade(self, states: Sequence[State], actions: Sequence[Action]) -> list[SignalBundle]:
        """Score whole responses to tasks. Their calls of the world are made again, and no others."""

        async def replayed(task: State, response: Action) -> FinishedEpisode:
            session, calls = self.open_session(task), [call for turn in response.messages for call in turn.tool_calls]
            await session.call_all([call for call in calls if call.name in self.toolbox.world_tools])
            return FinishedEpisode(session, response)

        episodes = await gather(*map(replayed, states, actions))
        return [result.rewards for result in await self.finish(episodes)]

    def cost_of(self, response: Action) -> float:
        """What a whole episode is charged for its turns and calls."""
        spoken = [turn for turn in response.messages if turn.role == "assistant"]
        return self._cost(len(spoken), sum(len(turn.tool_calls) for turn in spoken))

    def paying_each_turn(self) -> Self:
        """The environment with its lowest total paid at once, so that an episode gains nothing by being cut off."""
        env = copy.copy(self)
        env._ungraded_total = self._lowest_total(SignalBundle())
        return env

    def close(self) -> None:
        for server in self.toolbox.servers:
            server.close()
        self.inner.close()

    def _cost(self, own_turns: int, calls: int) -> float:
        return float(self.turn_cost * max(own_turns - 1, 0) + self.call_cost * calls)

    def _paid_so_far(self, episode: ToolState) -> float:
        return (self._ungraded_total if episode.own_turns else 0.0) - self._cost(episode.own_turns, episode.calls)

    def _as_episode(self, state: State) -> ToolState:
        if isinstance(state, ToolState):
            return state
        return ToolState(state.observation, state.hidden, session=self.open_session(state))

    def _check_groups_end_together(self, episodes: Sequence[ToolState], actions: Sequence[Action]) -> None:
        """Otherwise an agent would escape a judge that ranks its group, by stalling until the others had finished."""
        if not self.ranks_groups:
            return
        pairs = zip(episodes, actions, strict=True)
        ends = [not action.tool_calls or each.own_turns + 1 >= self.max_turns for each, action in pairs]
        groups = groups_of(episode.session.task for episode in episodes)
        if self.user is not None or any(len({ends[at] for at in group}) > 1 for group in groups):
            raise InputError(
                "A judge that ranks a group cannot grade episodes that end on different turns. "
                "Use one that scores each episode alone, or step a group's last turns in one batch, with no user."
            )

    def _claim(self, sessions: Sequence[ToolSession]) -> None:
        """State that lives in another process cannot be copied, so only one step can go on from it."""
        if self.toolbox.has_remote_state:
            if any(session.superseded for session in sessions) or len(set(sessions)) < len(sessions):
                raise InputError(
                    "This episode's MCP server cannot be copied, so only its first state can be stepped twice. "
                    "If the server keeps no state, set shared=True."
                )
            for session in sessions:
                session.superseded = True

    async def _play(
        self, episode: ToolState, action: Action
    ) -> tuple[ToolState, tuple[Signal, ...], FinishedEpisode | None]:
        """The state after a turn, the environment's own signals on it, and the episode if it has ended."""
        session, calls = episode.session.fork(), action.tool_calls
        written, replies, done = action.original.messages[-1], [], False
        if len(calls) > (most := self.toolbox.max_calls):
            refusal = f"Error: That was {len(calls):,} calls. None was made. Make at most {most} in one turn."
            calls, replies = calls[:1], [Turn.tool(calls[0], refusal)]
            signals = [_tools_signal(["error"])]
        elif calls:
            results = await session.call_all(calls)
            replies = [Turn.tool(call, result.text) for call, result in zip(calls, results, strict=True)]
            signals = [] if session.outage else [_tools_signal([result.status for result in results])]
        else:
            signals, done = [], True
        # Some providers reject an empty turn.
        shown = Turn.assistant(action.text if calls or action.text.strip() else "(no answer)", calls)
        if done and self.user is not None:
            reply = await self.user.reply(session.task, [*episode.observation.as_messages(), shown])
            signals, done = [reply.signal], reply.done
            replies = [Turn(role="user", content=reply.text)] if reply.text else []
        turns = (*episode.turns, written, *replies)
        observation = episode.observation_after([shown, *replies])
        counts: dict[str, Any] = {"own_turns": episode.own_turns + 1, "calls": episode.calls + len(action.tool_calls)}
        after = ToolState(observation, episode.hidden, session=session, turns=turns, **counts)
        if not (done or after.own_turns >= self.max_turns or session.outage or session.damage):
            return after, tuple(signals), None
        return after, (), FinishedEpisode(session, Action.from_messages(turns, action.truncated), not done, signals)

    async def _final_transition(self, episode: FinishedEpisode) -> Transition:
        try:
            snapshots = await episode.session.snapshots()
        finally:
            await episode.session.close()
        session, task = episode.session.fork(), episode.session.task
        with suppress(Exception):  # The agent may have left it in a state that cannot be copied.
            session.world = copy.deepcopy(session.world)  # A reward may change it, and earlier states hold it too.
        labels = {**task.metadata, "done": True}
        if snapshots is not None:
            task, labels["world"] = task.labelled(world=snapshots[0]), snapshots[1]
        final = ToolState(task.observation, task.hidden, labels, session=session)
        return Transition(task, episode.response, final).split_thinking(self.thinking)

    def _result(self, episode: FinishedEpisode, ending: Transition, bundle: SignalBundle) -> StepResult:
        session, own = episode.session, list(episode.signals)
        if session.outage is not None:
            own.append(Signal(TOOLS_SIGNAL, RewardType.PROCESS, 0.0, weight=0.0, failed=True, error=session.outage))
        if session.damage is not None:
            own.append(Signal(TOOLS_SIGNAL, RewardType.PROCESS, 0.0, weight=0.0, blamed=True, error=session.damage))
        own = [replace(each, floor=self._lowest_total(bundle)) if each.blamed else each for each in own]
        if bundle.score is None:  # Where no reward applies, the environment's own signals must not stand in for one.
            own = [each if each.failed or each.blamed else replace(each, reward=None) for each in own]
        bundle = SignalBundle((*bundle, *own))
        info: dict[str, Any] = {"tool_calls": dict(session.counts)}
        if "world" in ending.state.metadata:
            info |= {"world_before": ending.state.metadata["world"], "world_after": ending.next_state.metadata["world"]}
        reward = bundle.total - self.cost_of(episode.response)
        truncated = episode.truncated
        return StepResult(ending.next_state, bundle, reward, not truncated, truncated, info, graded=ending.action)

    def _lowest_total(self, bundle: SignalBundle) -> float:
        """The worst that each reward can give. One that declares no bounds gives what it did, but no more than 0."""
        given = [(signal.score or 0.0) * signal.weight for signal in bundle] or [0.0] * len(self.rewards)
        lowest = [
            min(0.0, paid, *(end * reward.weight for end in reward.bounds or ()))
            for reward, paid in zip(self.rewards, given, strict=False)
        ]
        floors = [each.floor for each in self.rewards if isinstance(each, Veto) and each.floor is not None]
        return float(min([sum(lowest), *floors]))


def _cannot_be_graded(episode: FinishedEpisode) -> bool:
    session = episode.session
    return session.outage is not None or session.damage is not None or any(each.failed for each in episode.signals)


def _tools_signal(statuses: Sequence[str]) -> Signal:
    """The share of a turn's calls that succeeded. It has no weight, and lets a run count outages against the rest."""
    metadata = {"errors": statuses.count("error"), "exceptions": statuses.count("exception")}
    return Signal(TOOLS_SIGNAL, RewardType.PROCESS, statuses.count("ok") / len(statuses), None, metadata, weight=0.0)

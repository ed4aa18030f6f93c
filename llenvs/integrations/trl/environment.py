"""A `ToolEnvironment`'s episode as one of TRL's environments, whose methods TRL calls as tools."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from llenvs.agents import FinishedEpisode, ToolEnvironment, ToolResult, ToolSession
from llenvs.agents.calls import with_calls
from llenvs.agents.environment import TOOLS_SIGNAL
from llenvs.core.signal import RewardType, Signal
from llenvs.core.state import Action
from llenvs.errors import InputError
from llenvs.integrations.rewarder import Rewarder, Row
from llenvs.turns import ToolCall, Turn


@dataclass
class _Round:
    """The calls of one turn, and the session as they left it."""

    session: ToolSession
    calls: list[ToolCall] = field(default_factory=list)
    results: "asyncio.Future[list[ToolResult]] | None" = None


class TrlEnvironment:
    """Makes an episode's calls for TRL. Every public method would become a tool, so it has none but `reset`."""

    def __init__(self, rewarder: Rewarder, env: ToolEnvironment, defuse: Callable[[str], str]) -> None:
        self._rewarder, self._env, self._defuse = rewarder, env, defuse
        self._rounds: list[_Round] = []
        vars(self).update({each["function"]["name"]: _Tool(each, self._call) for each in env.toolbox.schemas})

    def reset(self, /, **row: Any) -> None:
        task = self._rewarder.task_of(Row("", row.get("prompt"), task_id=row.get("task_id"), columns=row))
        self._first, self._rounds = self._env.open_session(task), []

    async def _call(self, call: ToolCall) -> str:
        """TRL starts all of a turn's calls together, so they are gathered and made as `step` makes them."""
        if not self._rounds or self._rounds[-1].results is not None:
            if len(self._rounds) >= self._env.max_turns:
                return "Error: No turns are left."
            self._rounds.append(_Round((self._rounds[-1].session if self._rounds else self._first).fork()))
        current = self._rounds[-1]
        position = len(current.calls)
        current.calls.append(call)
        await asyncio.sleep(0)
        if len(current.calls) > self._env.toolbox.max_calls:
            current.results = current.results or asyncio.ensure_future(current.session.call_all([]))
            return self._refusal(len(current.calls))
        current.results = current.results or asyncio.ensure_future(current.session.call_all(current.calls))
        return self._defuse((await current.results)[position].text)

    def _refusal(self, count: int) -> str:
        return (
            f"Error: That was {count:,} calls. None was made. Make at most {self._env.toolbox.max_calls} in one turn."
        )


class _Tool(dict[str, Any]):
    """A tool's JSON schema that also passes for an async function, since TRL both shows and calls the same object.

    A real function would be described from its signature, which cannot hold a nested model or an MCP tool's schema.
    """

    def __init__(self, schema: Mapping[str, Any], call: Callable[[ToolCall], Any]) -> None:
        super().__init__(schema)
        self._call, self.__name__ = call, schema["function"]["name"]
        self.__code__, self.__defaults__, self.__kwdefaults__ = _Tool.__call__.__code__, None, None
        self.__annotations__ = {}

    async def __call__(self, /, **arguments: Any) -> Any:
        (call,) = _checked([ToolCall(self.__name__, arguments)], 0)
        return await self._call(call)


def make_environment(rewarder: Rewarder, defuse: Callable[[str], str]) -> TrlEnvironment:
    """One of TRL's environments, for the rewarder's `ToolEnvironment`. `defuse` is applied to each result."""
    environments = list(rewarder.tasks.environments.values())
    if len(environments) != 1 or not isinstance(env := environments[0], ToolEnvironment) or env.user is not None:
        raise InputError(
            "environment_factory plays one ToolEnvironment, with no user or mixture. Pass rollout_func=reward.rollout."
        )
    for name in env.toolbox.tools:
        if name in ("reset", "get_reward") or name.startswith("_"):
            raise InputError(f"TRL keeps the name {name!r} for itself. Rename that tool, or use reward.rollout.")
    # TRL finds the names among the class's functions, and then takes each tool from the instance.
    kind = type("Tools", (TrlEnvironment,), dict.fromkeys(env.toolbox.tools, lambda self: None))
    made: TrlEnvironment = kind(rewarder, env, defuse)
    return made


async def finished_episode(played: TrlEnvironment, row: Row) -> FinishedEpisode:
    """The episode as `step` would have left it. Of TRL's transcript it takes only the agent's turns.

    Results come from the calls that were made, in their order, with any that TRL dropped as overlong.
    """
    env, session, rounds, action = played._env, played._first, iter(played._rounds), row.response
    assert isinstance(action, Action)
    spoken = [turn for turn in action.messages if turn.role == "assistant"]
    turns, number = list[Turn](), 0
    for turn in spoken[: env.max_turns]:
        calls = _checked(turn.tool_calls, number)
        turns.append(Turn.assistant(turn.text, calls, turn.thinking))
        number += len(calls)
        reached = [call.name in env.toolbox.tools and isinstance(call.arguments, Mapping) for call in turn.tool_calls]
        made: list[ToolResult] = []
        if any(reached):
            if (current := next(rounds, None)) is None or current.results is None:  # TRL stopped before these calls.
                break
            session, made = current.session, list(current.results.result())
            if not made:
                turns.append(Turn.tool(calls[0], played._refusal(len(calls))))
                continue
        for call, was_made in zip(calls, reached, strict=True):  # For the others, the session only words the error.
            turns.append(Turn.tool(call, (made.pop(0) if was_made else await session.call(call)).text))
    is_last_whole = len(spoken) > env.max_turns or (len(spoken) == env.max_turns and turns[-1].role == "tool")
    response = Action.from_messages(turns, action.truncated and not is_last_whole)
    session.task = session.task.labelled(**row.labels or {})
    response = played._rewarder.action_of(row._replace(response=response), session.task)
    signals = []
    if session.counts and session.outage is None:  # The failure monitor counts outages against these.
        signals.append(
            Signal(TOOLS_SIGNAL, RewardType.PROCESS, session.counts["ok"] / session.counts.total(), weight=0.0)
        )
    return FinishedEpisode(session, response, bool(response.tool_calls), signals)


def _checked(calls: Any, first_number: int) -> tuple[ToolCall, ...]:
    """The calls as the environment takes them: numbered, and with no arguments that are nested too deeply."""
    return with_calls(Action(tool_calls=calls), first_number).tool_calls

"""One episode's use of its tools."""

import asyncio
import copy
import inspect
import json
import logging
import re
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Literal, NamedTuple, cast
from weakref import WeakValueDictionary

from llenvs.agents.crashes import is_broken_by_calls
from llenvs.agents.journal import CallJournal
from llenvs.agents.mcp_client import Connection, MCPServer
from llenvs.agents.toolbox import Toolbox
from llenvs.agents.tools import FunctionTool, ToolError, ToolUnavailable, result_text, run_function
from llenvs.core.state import State
from llenvs.errors import unknown
from llenvs.runtime.backoff import backoff
from llenvs.runtime.bridge import gather
from llenvs.runtime.warnings import LimitedWarning
from llenvs.text import digest, to_json, well_formed
from llenvs.turns import ToolCall

FIRST_RETRY, LONGEST_RETRY = 0.25, 8.0

_CONNECTION_ERROR = re.compile(r"(Connect(ion)?(Error|Timeout|Failure|Closed)|Disconnected)(Error|Exception)?\Z")
"""Each HTTP library has classes of its own."""

CallStatus = Literal["ok", "error", "exception", "outage"]

logger = logging.getLogger("llenvs")
_warn_of_repeat = LimitedWarning(first=100, every=5)
_queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
"""A lock for each world with calls under way. Kept here, it ties no session to a loop and lets it be pickled."""


class ToolResult(NamedTuple):
    text: str
    """What the agent is shown."""
    status: CallStatus = "ok"
    """"error" is the agent's mistake, and "exception" one that the tool did not expect."""


class ToolSession:
    """Makes the tool calls of one episode, and holds its world. A call never raises for what the agent or a tool did.

    Each call works on a copy of the world, which takes its place if the call succeeds.
    """

    def __init__(self, toolbox: Toolbox, task: State) -> None:
        self.toolbox, self.task = toolbox, task
        self.world = self._first_world = toolbox.new_world(task.row)
        self.counts: Counter[CallStatus] = Counter()
        """How the calls so far ended."""
        self.outage: str | None = None
        """Why a tool could not be reached. The episode then fails."""
        self.damage: str | None = None
        """How the agent left its MCP world beyond grading. The episode then earns the least that it can."""
        self.superseded = False
        """A later session has gone on with its MCP connections."""
        self._connections = {server: server.connection(task.row) for server in toolbox.servers if not server.shared}
        self._made: dict[str, int] = {}

    def fork(self) -> "ToolSession":
        """A session that goes on from here, and leaves this one's in-process world as it is."""
        forked = object.__new__(type(self))  # Several times faster than `copy.copy`.
        vars(forked).update(vars(self), counts=self.counts.copy(), _made=dict(self._made), superseded=False)
        return forked

    async def call_all(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """The results of one turn's calls. They run together, except that those of one world run in order."""
        return await gather(*map(self.call, calls))

    async def call(self, call: ToolCall) -> ToolResult:
        """The result of one call. It first waits for any earlier calls of its world."""
        tool, of_world = self.toolbox.tools.get(call.name), call.name in self.toolbox.world_tools
        holder = "world" if of_world else tool if tool in self._connections else None
        journal = CallJournal.of_current_run() if "episode" in self.task.metadata else None
        async with _queues.setdefault((id(self), holder), asyncio.Lock()) if holder else nullcontext():
            if journal is None or tool is None or of_world:
                result = await self._result(call)
            else:  # A call that has begun is recorded even if the run drops the episode meanwhile.
                result = await asyncio.shield(self._result_once(call, journal, replay=holder is None))
        self.counts[result.status] += 1
        return result

    async def snapshots(self) -> tuple[Any, Any] | None:
        """The world as JSON at the start of the episode and now, if it has a snapshot."""
        if hasattr(self.world, "snapshot"):
            return await _snapshot(self._first_world), await _snapshot(self.world)
        for server, connection in self._connections.items():
            if server.snapshot_tool and self.outage is None and self.damage is None:
                try:
                    after = await connection.snapshot()
                    return connection.first_snapshot, after
                except (ToolUnavailable, ToolError, TimeoutError) as error:
                    problem = f"The world's snapshot could not be read. {error}"
                    # It could be read before the agent's calls, so on a sound server they are the cause.
                    reading = ToolCall(server.snapshot_tool, {})
                    if self.counts and (await self._is_healthy(server) or await self._broke(server, reading)):
                        self.damage = problem
                    else:
                        self.outage = problem
        return None

    async def close(self) -> None:
        """End the episode's own MCP processes and sessions."""
        await gather(*(connection.close() for connection in self._connections.values()))

    async def _result_once(self, call: ToolCall, journal: CallJournal, replay: bool) -> ToolResult:
        """The result that this run got when it last played the episode, or else a new one."""
        name = to_json([call.name, call.arguments])
        self._made[name] = self._made.get(name, 0) + 1
        episode = self.task.metadata["episode"]
        key = digest(to_json([episode, name, self._made[name]]))
        if earlier := journal.begin(key):
            if (status := earlier[0]) and replay:
                return ToolResult(earlier[1], cast(CallStatus, status))
            why = "its MCP server has started afresh" if status else "it did not finish the last time"
            _warn_of_repeat(f"Calling {call.name} again in {episode}, since {why}. Its side effects may be repeated.")
        result = await self._result(call)
        if result.status != "outage":
            journal.finish(key, result.status, result.text)
        return result

    async def _result(self, call: ToolCall) -> ToolResult:
        status: CallStatus
        try:
            text, status = await self._with_retries(call), "ok"
        except ToolError as error:
            text, status = f"Error: {error}", "error"
        except ToolUnavailable as error:
            text, status = "Error: The tool is unavailable.", "outage"
            self.outage = self.outage or str(error)
        except (Exception, SystemExit) as error:  # Its message may hold a secret.
            text, status = f"Error: The tool raised {type(error).__name__}.", "exception"
            logger.warning("The tool %s raised an exception.", call.name, exc_info=True)
        if (excess := len(text) - self.toolbox.max_result_chars) > 0:
            text = f"{text[:-excess]}\n[The result was cut here. {excess:,} more characters are not shown.]"
        return ToolResult(well_formed(text), status)

    async def _with_retries(self, call: ToolCall) -> str:
        """A call that keeps failing between two health checks that pass is the agent's doing, and no outage."""
        if not isinstance(call.arguments, Mapping):
            raise ToolError('A call must be valid JSON of the form {"name": "a tool", "arguments": {...}}.')
        if (tool := self.toolbox.tools.get(call.name)) is None:
            raise ToolError(str(unknown("tool", call.name[:64], self.toolbox.tools)))
        if self.damage is not None:
            raise ToolError(self.damage)
        healthy: list[bool | None] = []
        while self.outage is None:
            try:
                return await self._run(tool, call)
            except ToolError:
                raise
            except Exception as error:
                if not isinstance(error, TimeoutError) and not _is_outage(error):
                    raise
                healthy.append(await self._is_healthy(tool))
                if isinstance(error, TimeoutError) and healthy[-1] is not False:
                    raise ToolError(f"The call did not finish within {self.toolbox.timeout:g} seconds.") from None
                if len(healthy) > self.toolbox.retries:
                    if isinstance(tool, MCPServer) and tool.shared:
                        with suppress(ToolUnavailable, TimeoutError):
                            return await self._run_alone(tool, call, is_stopped=not healthy[-1])
                    if healthy[-1] is None and _chose_bad_address(call, error):
                        raise ToolError(f"That address cannot be reached: {type(error).__name__}.") from None
                    if all(healthy[-2:]):
                        raise ToolError(f"The tool works, but this call fails with {type(error).__name__}.") from None
                    if isinstance(tool, MCPServer) and await self._broke(tool, call):
                        raise await self._blame_for_crash(self._connection(tool)) from None
                    detail = error if isinstance(error, ToolUnavailable) else type(error).__name__
                    raise ToolUnavailable(f"The tool {call.name} is unavailable: {detail}") from None
            await asyncio.sleep(backoff(len(healthy), FIRST_RETRY, LONGEST_RETRY))
        raise ToolUnavailable(self.outage)

    async def _run(self, tool: FunctionTool | MCPServer, call: ToolCall) -> str:
        seconds = self.toolbox.timeout
        if isinstance(tool, MCPServer):
            return await self._connection(tool).call(call, seconds)
        arguments = tool.checked(copy.deepcopy(call.arguments))  # A tool may change what it is given.
        if not tool.method:
            timeout = None if tool.has_own_timeout else seconds
            return result_text(await run_function(partial(tool.function, **arguments), timeout))
        world = copy.deepcopy(self.world)
        text = result_text(await run_function(partial(tool.function, world, **arguments), seconds))
        if hasattr(world, "snapshot"):  # A call that breaks the snapshot must fail now, and not stop the job later.
            await _snapshot(world)
        self.world = world
        return text

    async def _run_alone(self, server: MCPServer, call: ToolCall, is_stopped: bool) -> str:
        """Make a call where no other can crash it. Otherwise an agent could cause an outage with two calls at once."""
        shared = self._connection(server)
        if is_stopped:  # A server that hangs must make way for a new one.
            await shared.close()
        alone = shared.fresh()
        try:
            return await alone.call(call, self.toolbox.timeout)
        finally:
            await alone.close()

    def _connection(self, server: MCPServer) -> Connection:
        return self._connections.get(server) or server.connection({})

    async def _broke(self, server: MCPServer, call: ToolCall) -> bool:
        """Whether the agent stopped the server. Were that an outage, it could escape any low reward by doing so."""
        if await self._passes_health_check() is False:
            return False
        return await is_broken_by_calls(self._connection(server), call, self.toolbox.timeout)

    async def _blame_for_crash(self, connection: Connection) -> ToolError:
        """The error to show. The server starts again for the next call, unless the episode's state went with it."""
        await connection.close()
        if connection.has_state:
            self.damage = "The agent's calls stopped the MCP server, and the episode's state was lost."
        return ToolError("This call stopped the tool's server.")

    async def _is_healthy(self, tool: FunctionTool | MCPServer) -> bool | None:
        """Whether the service behind a tool works. None if there is no way to tell."""
        if isinstance(tool, MCPServer):
            answers = await self._connection(tool).is_healthy(self.toolbox.timeout)
            return answers and await self._passes_health_check() is not False
        return await self._passes_health_check()

    async def _passes_health_check(self) -> bool | None:
        """The user's check passes unless it raises or returns False. None if there is none."""
        if (check := self.toolbox.health_check) is None:
            return None
        try:
            return (passed := await run_function(check, self.toolbox.timeout)) is None or bool(passed)
        except Exception:
            return False


def _is_outage(error: BaseException) -> bool:
    """Whether `error` or one of its causes says that a service is out of reach."""
    kinds = (kind for cause in _causes(error) for kind in type(cause).__mro__)
    return any(kind in (ToolUnavailable, socket.gaierror) or _CONNECTION_ERROR.search(kind.__name__) for kind in kinds)


def _chose_bad_address(call: ToolCall, error: BaseException) -> bool:
    """Whether the call names an address, and the network, not the tool's author, says that it failed."""
    if isinstance(error, ToolUnavailable):
        return False
    names_one = "://" in to_json(call.arguments) or call.arguments.keys() & {"url", "host", "hostname", "domain"}
    return bool(names_one) and any(
        isinstance(each, TimeoutError) or getattr(each, "errno", 0) for each in _causes(error)
    )


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    for each in causes:
        inner = each.__cause__, each.__context__, *each.args, *getattr(each, "exceptions", ())
        causes += [cause for cause in inner if isinstance(cause, BaseException) and cause not in causes]
    return causes


async def _snapshot(world: Any) -> Any:
    """A world's snapshot, copied into plain JSON types. One that is JSON text already is parsed."""
    value = await taken if inspect.isawaitable(taken := world.snapshot()) else taken
    if not isinstance(value, str):
        return json.loads(result_text(value))
    with suppress(ValueError, RecursionError):
        return json.loads(value) if value.startswith(("{", "[")) else value
    return value

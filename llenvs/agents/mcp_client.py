"""Tools on an MCP server, through the official SDK."""

import asyncio
import importlib.util
import json
import os
import shlex
import sys
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple, TypeVar

from llenvs.agents.tools import ToolError, ToolUnavailable, result_text, tool_schema
from llenvs.errors import InputError, MissingExtraError
from llenvs.runtime.bridge import PerProcess, on_loop, run_sync
from llenvs.text import to_json
from llenvs.turns import ToolCall

T = TypeVar("T")

CONNECT_SECONDS, LEAST_PING_SECONDS = 120.0, 5.0


class MCPServer:
    """An MCP server, started by a `command` or reached at a `url`. It needs the `mcp` extra.

    Unless it is `shared`, each episode gets its own process, or over HTTP its own session, by which the server must
    keep its state apart. That state cannot be copied, so a first state can be stepped many times and a later one once.
    `llenvs run` plays 32 such episodes at a time, and `env.close()` ends them all.

    If the server dies or hangs, the episode's calls are made again on a fresh one: at once, and then at their first
    pace, which takes as long as the episode did. If they stop it too, and another that gets no calls outlives it, the
    agent caused it. It is shown an error, and if the episode's state was lost, the episode gets the lowest total that
    the rewards can give. So does one whose calls broke the snapshot. Otherwise it is an outage, and the episode fails.

    Without a `reset_tool` or a `snapshot_tool`, only the failing call and those of tools that the server marks as
    read-only or idempotent are made again. A crash by any other passes for an outage. So does a crash at a `url`,
    unless it comes at once and something restarts the server.

    Args:
        env: Variables for the command, which inherits only harmless ones such as PATH, and so no keys.
        cwd: The folder that the command runs in.
        headers: Sent with each HTTP request.
        shared: All episodes use one connection, which is much faster. Set it for a server that keeps no state. A call
            that keeps failing gets a last try on a connection of its own.
        reset_tool: A tool that sets up an episode. It gets the task's columns as `row`, and the agent never sees it.
        snapshot_tool: A tool that gives the world's state as JSON. The agent never sees it either. A reward's `world`
            then has only `snapshot()`.
    """

    def __init__(
        self,
        command: str | Sequence[str] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        shared: bool = False,
        reset_tool: str | None = None,
        snapshot_tool: str | None = None,
    ) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise MissingExtraError("MCP servers need the official SDK. Run: pip install mcp")
        if bool(command) == bool(url):
            raise InputError("An MCP server needs a command or a url. Give one of them.")
        if shared and (reset_tool or snapshot_tool):
            raise InputError("Episodes cannot share a server that holds their world. Leave out shared.")
        self.command = shlex.split(command) if isinstance(command, str) else [str(part) for part in command or ()]
        self.url, self.env, self.cwd, self.headers = url, env, cwd, headers
        self.shared, self.reset_tool, self.snapshot_tool = shared, reset_tool, snapshot_tool
        self.repeatable_tools: set[str] = set()
        """Those that the server marks as read-only or idempotent."""
        self._shared_connection = PerProcess(self._new_connection)

    def list_schemas(self) -> list[dict[str, Any]]:
        """Ask the server for the tools that the agent may call."""
        connection = Connection(self)
        try:
            tools = run_sync(connection.list_tools())
        except ToolUnavailable as error:
            raise InputError(f"{error} Check its command or url.") from None
        finally:
            if not self.shared:
                run_sync(connection.close())
        hidden = {self.reset_tool, self.snapshot_tool} - {None}
        if missing := hidden - {tool.name for tool in tools}:
            raise InputError(f"The MCP server has no tool {missing.pop()!r}. Check reset_tool and snapshot_tool.")
        hints = {tool.name: tool.annotations for tool in tools if tool.annotations}
        self.repeatable_tools = {name for name, hint in hints.items() if hint.read_only_hint or hint.idempotent_hint}
        return [tool_schema(t.name, t.description or "", t.input_schema) for t in tools if t.name not in hidden]

    def connection(self, row: Mapping[str, Any]) -> "Connection":
        """The connection for an episode. It opens when it is first used."""
        return self._shared_connection.get() if self.shared else Connection(self, row)

    def close(self) -> None:
        """Close every connection that this process has open."""
        for connection in list(_open):
            if connection.server is self:
                run_sync(connection.close())

    def _new_connection(self) -> "Connection":
        return Connection(self)


_open: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_holders: set["asyncio.Task[None]"] = set()


class TimedCall(NamedTuple):
    call: ToolCall
    at: float
    """When it began, in seconds."""


class Connection:
    """One process or session of a server. It is closed when nothing refers to it any more, as when an episode is left.

    One that is lost is opened again, unless that would lose what the episode has done so far.
    """

    def __init__(self, server: MCPServer, row: Mapping[str, Any] | None = None) -> None:
        self.server, self._row = server, row
        self.first_snapshot: Any = None
        self._link: _Link | None = None
        self._opening = asyncio.Lock()
        self.has_state = False
        """It has taken calls of one episode, which a new process or session would not know of."""
        self._calls: list[TimedCall] = []

    async def list_tools(self) -> list[Any]:
        return await on_loop(self._use(_list_tools))

    async def call(self, call: ToolCall, seconds: float | None) -> str:
        timed = TimedCall(call, time.monotonic())
        try:
            result = await on_loop(self._use(lambda client: _call(client, call.name, call.arguments), seconds))
        except (ToolError, TimeoutError):
            self._note(timed)
            raise
        self._note(timed)
        return result

    def fresh(self) -> "Connection":
        """Another process or session for the same task, which nothing else uses."""
        return Connection(self.server, self._row)

    def repeatable_calls(self) -> list[TimedCall]:
        """The calls so far that can be made again, since they change nothing outside the server's own world."""
        holds_world = self.server.reset_tool or self.server.snapshot_tool
        return [each for each in self._calls if holds_world or each.call.name in self.server.repeatable_tools]

    async def snapshot(self) -> Any:
        return await on_loop(self._use(self._snapshot))

    async def is_healthy(self, seconds: float) -> bool:
        """Whether the open connection still answers. Listing the tools serves as a ping in every protocol version."""
        with suppress(Exception):
            if self._link is not None:
                await on_loop(asyncio.wait_for(self._link.run(_list_tools), max(seconds, LEAST_PING_SECONDS)))
                return True
        return False

    async def close(self) -> None:
        if (link := self._link) is not None:
            self._link = None
            await on_loop(link.close())

    def _note(self, call: TimedCall) -> None:
        if not self.server.shared:
            self.has_state = True
            self._calls.append(call)

    async def _use(self, request: Callable[[Any], Awaitable[T]], seconds: float | None = CONNECT_SECONDS) -> T:
        async with self._opening:
            if self._link is None or self._link.lost:
                if self.has_state:
                    raise ToolUnavailable("The MCP server was lost, and the episode's state with it.")
                await self._open()
        assert self._link is not None
        return await asyncio.wait_for(self._link.run(request), seconds)

    async def _open(self) -> None:
        await self.close()
        link = _Link(self.server)
        weakref.finalize(self, asyncio.get_running_loop().call_soon_threadsafe, link.stop.set)
        try:
            await asyncio.wait_for(link.run(self._set_up), CONNECT_SECONDS)
        except BaseException as error:
            link.stop.set()
            if isinstance(error, ToolError | TimeoutError):
                raise ToolUnavailable(f"The MCP server could not set up an episode: {error!r}.") from None
            raise
        self._link = link
        _open.add(self)

    async def _set_up(self, client: Any) -> None:
        if self._row is not None:
            if self.server.reset_tool:
                await _call(client, self.server.reset_tool, {"row": json.loads(to_json(dict(self._row)))})
            self.first_snapshot = await self._snapshot(client)

    async def _snapshot(self, client: Any) -> Any:
        return json.loads(await _call(client, name, {})) if (name := self.server.snapshot_tool) else None


class _Link:
    """The SDK's client, held open by a task of its own, since it must be entered and left in one task."""

    def __init__(self, server: MCPServer) -> None:
        self.stop, self._ready = asyncio.Event(), asyncio.Event()
        self._client: Any = None
        self._error = "it is closed"
        self._holder = asyncio.create_task(self._hold(server))
        _holders.add(self._holder)
        self._holder.add_done_callback(_holders.discard)

    @property
    def lost(self) -> bool:
        return self.stop.is_set()

    async def run(self, request: Callable[[Any], Awaitable[T]]) -> T:
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        await self._ready.wait()
        if self.lost:
            raise ToolUnavailable(f"Cannot reach the MCP server: {self._error}.")
        try:
            return await request(self._client)
        except MCPError as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                self.stop.set()
            raise ToolUnavailable(f"The MCP server failed: {error}.") from None

    async def close(self) -> None:
        self.stop.set()
        await self._holder

    async def _hold(self, server: MCPServer) -> None:
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(CONNECT_SECONDS):
                    self._client = await _connect(server, stack)
                self._ready.set()
                await self.stop.wait()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            # An HTTP error's text may hold the url, and so a key.
            self._error = type(cause).__name__ if server.url else f"{type(cause).__name__}, {cause}"
        finally:
            self.stop.set()
            self._ready.set()


async def _connect(server: MCPServer, stack: AsyncExitStack) -> Any:
    import httpx2
    from mcp import Client, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if server.url:
        http = await stack.enter_async_context(httpx2.AsyncClient(headers=server.headers, timeout=None))
        transport = streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
    else:
        (program, *arguments), cwd = server.command, os.fspath(server.cwd or ".")
        program = sys.executable if program == "python" else program
        parameters = StdioServerParameters(command=program, args=arguments, env=dict(server.env or {}), cwd=cwd)
        transport = stdio_client(parameters, sys.__stderr__ or sys.stderr)
    mode = "legacy" if server.url and not server.shared else "auto"  # Later versions have no sessions.
    return await stack.enter_async_context(Client(transport, mode=mode, cache=None, validate_tool_results=False))


async def _list_tools(client: Any) -> list[Any]:
    pages = [await client.list_tools()]
    while cursor := pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=cursor))
    return [tool for page in pages for tool in page.tools]


async def _call(client: Any, name: str, arguments: Mapping[str, Any]) -> str:
    from mcp.shared.exceptions import MCPError
    from mcp.types import INVALID_PARAMS

    try:
        # A lone surrogate in an argument would end the connection, and so take the episode out of training.
        result = await client.call_tool(name, json.loads(to_json(arguments)))
    except MCPError as error:
        if error.code == INVALID_PARAMS:
            raise ToolError(error.message) from None
        raise
    text = "\n".join(block.text if block.type == "text" else f"[{block.type}]" for block in result.content)
    if result.is_error:
        raise ToolError(text)
    return text if result.content or result.structured_content is None else result_text(result.structured_content)

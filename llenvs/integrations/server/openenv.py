"""OpenEnv's protocol: a WebSocket for each session, and the HTTP routes that its clients also call.

A session ends when its connection closes, when a frame is over `--max-body`, or `--session-seconds` after its latest
reset, once any step under way has been answered. Connections past `--max-sessions` get `CAPACITY_REACHED`. With an MCP
server for each episode, that limit is 32. A token may also be sent as `Authorization: Bearer TOKEN`. A judge that ranks
a group is refused.

| Argument of `reset` | Meaning |
|---|---|
| `task_index`, `seed` or `task_id` | Picks the task. With none, the server gives its tasks in turn. |
| `environment` | Is needed if the config has several, unless there is a `task_id`. |
| `episode_id` | Is what `state` reports. |
| `marks_truncated` | Believes each action's `truncated`. A policy that writes whole actions could get itself masked. |
| `raise_on_failure` | Ends a failed episode with an error, and not with a null reward. |

| Action | Meaning |
|---|---|
| `{"text": ..., "tool_calls": [...], "truncated": ...}` | Is one turn. The text may also hold `<tool_call>` blocks. |
| `{"type": "call_tool", "tool_name": ..., "arguments": ...}` | Is one call. It gives `tool_name`, `result`, `error`. |
| `{"type": "list_tools"}` | Lists the tools, and takes no turn. |
| Anything else | Is graded as the agent's text, so that a policy cannot leave training through an error. |

An observation has the conversation in `messages`, the `available_tools`, and the task or the latest reply in `text`.
`reward` is that of `env.step`. The last step's `metadata` has `return`, `failed`, `fallback`, `signals`, `blamed`,
`truncated`, `cost`, and `stop`, which says that failures persist and training should end. Scores come only with the
last step. No frame holds a reference, a task's row, a world's state, a user's instruction or an exception's text.

`MCPToolClient` works once it has called `reset`. Its `call_tool` reports no reward, so any cost is added to the next
step's. The bridge in verifiers 0.4 takes the address as `base_url`, and one dictionary in `resets` for each task. The
tests cover the two clients of OpenEnv 0.10, and not that bridge.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from typing import Any

from fastapi import FastAPI, Response, WebSocket, WebSocketDisconnect
from pydantic import BaseModel

from llenvs.errors import InputError
from llenvs.integrations.episodes import EpisodeRunner
from llenvs.integrations.server.openenv_session import AgentTurn, Refusal, Session, Shown
from llenvs.integrations.server.service import Service
from llenvs.text import from_json, to_json


class Rpc(BaseModel):
    method: str
    params: dict[str, Any] = {}
    id: int | str | None = None


class OpenEnv:
    """Serves a rewarder's environments. A session ends with its connection, or `seconds` after its latest reset."""

    def __init__(self, service: Service, max_sessions: int, seconds: float) -> None:
        rewarder = service.rewarder
        if not rewarder.tasks.environments:
            raise InputError("--openenv has nothing to play. Add `environments:` to the config.")
        if rewarder.needs_groups:
            raise InputError("OpenEnv plays each episode alone, so a group judge has nothing to rank. Use another.")
        limits = [env.max_concurrent_episodes for env in rewarder.tasks.environments.values()]
        self._service, self._runner, self._seconds = service, EpisodeRunner(rewarder), seconds
        self._max_sessions = min([max_sessions, *filter(None, limits)])
        self._sessions: dict[str, Session] = {}
        service.metrics.sessions.set_function(lambda: len(self._sessions))

    def add_routes(self, app: FastAPI) -> None:
        app.websocket("/ws")(self._connect)
        app.post("/mcp")(self._mcp)
        app.get("/schema")(self._schema)

    async def _schema(self) -> dict[str, Any]:
        """The JSON schemas of OpenEnv's actions, observations and state."""
        state = {"properties": {"episode_id": {"type": ["string", "null"]}, "step_count": {"type": "integer"}}}
        return {"action": AgentTurn.model_json_schema(), "observation": Shown.model_json_schema(), "state": state}

    async def _connect(self, socket: WebSocket) -> None:
        await socket.accept()
        name = socket.query_params.get("session_id") or secrets.token_hex(16)
        with suppress(WebSocketDisconnect, RuntimeError):  # Starlette raises the second for a socket that has closed.
            if name in self._sessions:
                refusal: Refusal | None = Refusal("That session has a connection already.", "SESSION_ERROR")
            elif len(self._sessions) >= self._max_sessions:
                refusal = Refusal(f"All {self._max_sessions:,} sessions are in use. Try again.", "CAPACITY_REACHED")
            else:
                session = self._sessions[name] = Session(self._service, self._runner, self._seconds)
                try:
                    refusal = await self._converse(socket, session)
                finally:
                    del self._sessions[name]
                    await session.close()
            if refusal is not None:
                await socket.send_text(to_json(_error_frame(refusal)))
            await socket.close()

    async def _converse(self, socket: WebSocket, session: Session) -> Refusal | None:
        """Answer frames until the client leaves, or the session expires."""
        while (seconds := session.expires - time.monotonic()) > 0:
            try:
                message = await asyncio.wait_for(socket.receive(), seconds)
            except TimeoutError:
                break
            if message["type"] == "websocket.disconnect":
                return None
            try:
                if (
                    frame := await self._answer(session, message.get("bytes") or (message.get("text") or "").encode())
                ) is None:
                    return None
            except Exception as error:
                frame = _error_frame(self._as_refusal(error))
            await socket.send_text(to_json(frame))
        return Refusal(f"The session expired after {self._seconds:g} s. Raise --session-seconds.", "SESSION_ERROR")

    async def _answer(self, session: Session, content: bytes) -> dict[str, Any] | None:
        try:
            frame = from_json(content)
        except (ValueError, RecursionError):
            raise Refusal("The frame is not JSON.", "INVALID_JSON") from None
        match frame:
            case {"type": "reset"}:
                return {"type": "observation", "data": await session.reset(frame.get("data"))}
            case {"type": "step", "data": data}:
                return {"type": "observation", "data": await session.step(data)}
            case {"type": "state"}:
                return {"type": "state", "data": session.state()}
            case {"type": "close"}:
                return None
        raise Refusal("A frame's type is reset, step (with data), state or close.", "UNKNOWN_TYPE")

    async def _mcp(self, request: Rpc) -> Response:
        """What OpenEnv's `MCPToolClient` calls. The session that it names begins with its WebSocket."""
        reply: dict[str, Any] = {"jsonrpc": "2.0", "id": request.id}
        try:
            reply["result"] = await self._call(request.method, request.params)
        except Exception as error:
            reply["error"] = {"code": -32000, "message": str(self._as_refusal(error))}
        return Response(to_json(reply), media_type="application/json")

    async def _call(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        session = self._sessions.get(str(params.get("session_id"))) or Session(self._service, self._runner, 0)
        match method:
            case "openenv/session/create":
                return {"session_id": secrets.token_hex(16)}
            case "openenv/session/close":
                return {}
            case "tools/list":
                return {"tools": session.tools()}
            case "tools/call":
                called = await session.call(params.get("name"), params.get("arguments"))
                return {"data": called["result"], "is_error": called["error"] is not None}
        raise Refusal(f"There is no method {method!r:.60}.")

    def _as_refusal(self, error: Exception) -> Refusal:
        """The error as a client may see it."""
        if isinstance(error, Refusal | InputError):
            return error if isinstance(error, Refusal) else Refusal(str(error))
        self._service.report(error)
        return Refusal("The environment raised an exception. The server's output has it.", "EXECUTION_ERROR")


def _error_frame(refusal: Refusal) -> dict[str, Any]:
    return {"type": "error", "data": {"message": str(refusal), "code": refusal.code}}

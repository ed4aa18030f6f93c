"""Answering valid scoring requests without FastAPI's layers, which cost more than a judgment does."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from llenvs.errors import InputError
from llenvs.runtime.bridge import next_turn
from llenvs.text import to_json_bytes

_JSON = (b"application/json", b"application/json; charset=utf-8")


class Endpoint(NamedTuple):
    path: str
    request: type[BaseModel]
    answer: Callable[[Any, Receive], Awaitable[Any]]
    """Takes the validated request, and a call that returns once the client disconnects. Gives the reply's JSON."""


class Direct:
    """ASGI middleware that calls an endpoint itself when the request is valid. `app` explains what is wrong otherwise.

    It belongs inside a `Guard`, which gives it the body in one piece, and turns its exceptions into replies.
    """

    def __init__(self, app: ASGIApp, endpoints: list[Endpoint]) -> None:
        self._app, self._endpoints = app, {endpoint.path: endpoint for endpoint in endpoints}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._endpoints.get(scope["path"]) if scope.get("method") == "POST" else None
        if endpoint is None or dict(reversed(scope["headers"])).get(b"content-type") not in _JSON:
            return await self._app(scope, receive, send)
        unread = [await receive()]
        try:
            request = endpoint.request.model_validate(json.loads(unread[0]["body"]))
        except (ValueError, RecursionError):

            async def receive_again() -> Any:
                return unread.pop() if unread else await receive()

            return await self._app(scope, receive_again, send)
        scope["route"] = endpoint
        await next_turn()
        try:
            body = to_json_bytes(await endpoint.answer(request, receive))
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", _JSON[0])]
        await next_turn()
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": body})

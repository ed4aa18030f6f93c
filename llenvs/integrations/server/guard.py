"""What a request must pass before its body is parsed."""

import asyncio
import hmac
import time

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from llenvs.integrations.remote import TOKEN_VARIABLE
from llenvs.integrations.server.metrics import Metrics
from llenvs.integrations.server.service import busy
from llenvs.text import well_formed

OPENRLHF, OPENENV = "/openrlhf", "/openenv"
BODY_SECONDS = 60.0
BYTES_HELD = 2**30
"""For the bodies of all requests under way."""


class Guard:
    """ASGI middleware that checks the token and the body's size. It takes a token out of the path."""

    def __init__(self, app: ASGIApp, token: str | None, max_body: int, metrics: Metrics) -> None:
        self._app, self._token, self._max_body, self._metrics = app, token, max_body, metrics
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            try:
                self._admit(scope)
            except HTTPException as error:
                return await problem(error)(scope, receive, send)
            return await self._app(scope, receive, send)
        started, status, chunks, replayed = time.monotonic(), 500, list[bytes](), False

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        async def body() -> Message:
            nonlocal replayed
            if replayed:  # The app is waiting for the client to disconnect.
                return await receive()
            replayed = True
            return {"type": "http.request", "body": b"".join(chunks)}

        try:
            self._admit(scope)
            await self._read(receive, chunks)
            await self._app(scope, body, send_noting_status)
        except HTTPException as error:
            await problem(error)(scope, receive, send_noting_status)
        finally:
            self._held -= sum(map(len, chunks))
            self._metrics.count_request(getattr(scope.get("route"), "path", "none"), status, time.monotonic() - started)

    def _admit(self, scope: Scope) -> None:
        headers = dict(reversed(scope["headers"]))  # The first of a repeated header counts.
        given = headers.get(b"authorization", b"").decode("latin-1").rpartition(" ")[2]
        if scope["path"].startswith(f"{OPENRLHF}/"):
            given = scope["path"].removeprefix(OPENRLHF).strip("/") or given
            scope.update(path=OPENRLHF, raw_path=OPENRLHF.encode())
        elif scope["path"].startswith(f"{OPENENV}/"):
            given, _, route = scope["path"].removeprefix(f"{OPENENV}/").partition("/")
            scope.update(path=f"/{route}", raw_path=f"/{route}".encode())
        if self._token is None:
            if b"origin" in headers:  # Any page open in a browser can reach loopback, and would spend the budget.
                raise HTTPException(403, f"Requests from web pages need a token. Set {TOKEN_VARIABLE}.")
        elif scope["path"] != "/health" and not hmac.compare_digest(given.encode(), self._token.encode()):
            fix = f"Send the server's {TOKEN_VARIABLE} as `Authorization: Bearer TOKEN`, or post to {OPENRLHF}/TOKEN."
            raise HTTPException(401, f"The token is missing or wrong. {fix}", {"WWW-Authenticate": "Bearer"})
        self._check_size(int(headers.get(b"content-length", 0)))

    async def _read(self, receive: Receive, chunks: list[bytes]) -> None:
        size, more = 0, True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more:
                    message = await receive()
                    chunk, more = message.get("body", b""), message.get("more_body", False)
                    self._check_size(size := size + len(chunk))
                    if chunk and self._held + len(chunk) > max(BYTES_HELD, self._max_body):
                        raise busy()
                    self._held += len(chunk)
                    chunks.append(chunk)
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {BODY_SECONDS:g} s.") from None

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            raise HTTPException(413, f"The body is over {self._max_body:,} bytes. Send less, or raise --max-body.")


def problem(error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": well_formed(error.detail)}, error.status_code, error.headers)

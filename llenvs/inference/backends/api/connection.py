"""Posting a request's body to a provider, directly or through the user's SDK client."""

import asyncio
import importlib
import inspect
import json
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Any

from yarl import URL

from llenvs.inference.backend import Bill
from llenvs.inference.backends.api.credentials import Provider
from llenvs.inference.errors import BackendError, FatalError, UnreachableError
from llenvs.inference.http import Body, Reply, Route, too_large
from llenvs.runtime.bridge import PerProcess, process_local
from llenvs.text import to_json, to_json_bytes

MAX_REPLY_MB = 64  # Twenty logprobs for each of 32,000 tokens fit.


class DirectConnection:
    """Sends over the shared pool, with the headers that the provider's SDK would use."""

    def __init__(self, provider: Provider, urls: Sequence[str], api_key: str | None, api_key_env: str | None) -> None:
        self._routes = PerProcess(partial(_routes, provider, urls, api_key, api_key_env))
        self._routes.get()  # So that a missing key is reported now.

    def key(self, url: str) -> str:
        return self._routes.get()[url].headers.get("Authorization", "").removeprefix("Bearer ")

    async def post(self, url: str, body: Mapping[str, Any], bill: Bill | None) -> Reply:
        """Send `body`. If it is sent and its reply is then abandoned, it goes on the bill."""
        payload = Body(to_json_bytes(body))
        try:
            return await self._routes.get()[url].request("POST", payload)
        except (asyncio.CancelledError, BackendError) as error:
            if bill is not None and payload.sent and type(error) in (asyncio.CancelledError, BackendError):
                bill.charge_unanswered()
            raise

    async def listens(self, url: str) -> bool:
        try:
            await self._routes.get()[url].request("GET")
        except BackendError:
            return False
        return True


class ClientConnection:
    """Sends through an SDK client, for Azure, Bedrock or Vertex."""

    def __init__(self, provider: Provider, client: Any, timeout: float) -> None:
        self.client = client.with_options(max_retries=0)
        self._provider, self._timeout = provider, timeout
        self._process: int | None = None

    def key(self, url: str) -> str:
        return getattr(self.client, "api_key", None) or getattr(self.client, "auth_token", None) or ""

    async def post(self, url: str, body: Mapping[str, Any], bill: Bill | None) -> Reply:
        self._process = self._process or os.getpid()
        if self._process != os.getpid():  # Processes that read one socket get each other's replies.
            raise FatalError("client= has connections in the parent process. Make the client after the fork.")
        sdk, extra = importlib.import_module(self._provider.sdk), json.loads(to_json(body))
        required = {name: extra.pop(name) for name in ("model", "messages", "max_tokens") if name in extra}
        create: Callable[..., Any] = attrgetter(self._provider.resource)(self.client).with_raw_response.create
        call = partial(create, **required, extra_body=extra, timeout=self._timeout)
        queued = None if inspect.iscoroutinefunction(self.client.close) else process_local(_threads).submit(call)
        try:
            response = (await (call() if queued is None else asyncio.wrap_future(queued))).http_response
        except sdk.APIStatusError as error:
            response = error.response
        except (asyncio.CancelledError, sdk.APITimeoutError) as error:
            if bill is not None and not (queued and queued.cancel()):
                bill.charge_unanswered()
            raise error if isinstance(error, asyncio.CancelledError) else TimeoutError from None
        except sdk.APIConnectionError as error:
            raise UnreachableError(f"No connection to {url}: {error}") from None
        if len(response.content) > MAX_REPLY_MB << 20:
            raise too_large(url, MAX_REPLY_MB)
        return response.status_code, response.headers, response.content

    async def listens(self, url: str) -> bool:
        return True  # The client's own connect timeout applies.


def _routes(provider: Provider, urls: Sequence[str], api_key: str | None, api_key_env: str | None) -> dict[str, Route]:
    return {
        url: Route(URL(url + provider.path), provider.headers(url, api_key, api_key_env), MAX_REPLY_MB) for url in urls
    }


def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256, thread_name_prefix="llenvs-sdk")

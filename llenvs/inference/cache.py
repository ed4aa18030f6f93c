"""The reply cache: identical calls in flight are merged, and finished ones are remembered."""

import asyncio
import copy
import hashlib
import json
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from llenvs.inference.errors import BackendError
from llenvs.inference.types import Completion, Request, Token
from llenvs.runtime.context import CallContext
from llenvs.runtime.warnings import LimitedWarning
from llenvs.store import Store, StoreError
from llenvs.text import to_json, to_json_bytes
from llenvs.turns import ToolCall

CacheSetting: TypeAlias = str | os.PathLike[str] | bool
"""A path: in memory and in that file. True: in memory. False: every call is made afresh."""

REMEMBERED_REPLIES = 10_000
LONGEST_WAIT_FOR_DISK = 1.0


def request_key(identity: str, request: Request) -> bytes:
    """A digest of all that decides the reply to `request`."""
    content: tuple[Any, ...]
    content = identity, request.messages, request.params, request.choices, request.json_schema, request.sample
    content += (request.tools,) if request.tools else ()  # A request without tools keeps the key that it always had.
    return hashlib.sha256(to_json_bytes(content)).digest()


class ReplyCache:
    """One backend's replies, in one process."""

    def __init__(self) -> None:
        self._recent: OrderedDict[bytes, Completion] = OrderedDict()
        self._followers: dict[bytes, list[asyncio.Future[Completion | BackendError | None]]] = {}
        self._stores: dict[Any, Store] = {}
        self._write: asyncio.Task[StoreError | None] | None = None
        self._warning = LimitedWarning()

    async def get(
        self,
        key: bytes,
        call: Callable[[], Awaitable[Completion]],
        setting: CacheSetting,
        context: CallContext,
    ) -> Completion:
        """The reply under `key`: that of a call in flight, a remembered one, a stored one, or else that of `call()`."""
        while key in self._followers:
            shared = asyncio.get_running_loop().create_future()
            self._followers[key].append(shared)
            if isinstance(outcome := await shared, BackendError):
                error = copy.copy(outcome)
                error.unused = ()  # The caller that made the call reports what it cost.
                raise error
            if outcome is not None:  # None: the caller that made the call was cancelled, so another makes it.
                return replayed(outcome)
        if key in self._recent:
            self._recent.move_to_end(key)
            return replayed(self._recent[key])
        store = self._store(setting, context)
        if store is not None and (stored := self._read(store, key, is_run=isinstance(setting, bool))) is not None:
            return stored

        self._followers[key] = []
        outcome = None
        try:
            outcome = reply = await call()
        except BackendError as error:
            outcome = error
            raise
        finally:
            for follower in self._followers.pop(key):
                if not follower.done():
                    follower.set_result(outcome)
        if reply.finish_reason != "refusal":
            self._remember(key, reply, store)
        return reply

    def forget(self, key: bytes, setting: CacheSetting, context: CallContext) -> None:
        """Drop the reply from memory and from the file. Callers that were merged with its call still get it once."""
        if setting is False:
            return
        self._recent.pop(key, None)
        if (store := self._store(setting, context)) is not None:
            store.forget_reply(key)

    async def flush(self) -> None:
        """Wait, but never long, until other processes can read what was remembered."""
        if (write := self._write) is not None and not write.done():
            await asyncio.wait([write], timeout=LONGEST_WAIT_FOR_DISK)

    def _store(self, path: CacheSetting, context: CallContext) -> Store | None:
        if isinstance(path, bool):
            return context.reply_store
        if path not in self._stores:
            self._stores[path] = Store.for_cache(path)
        return self._stores[path]

    def _read(self, store: Store, key: bytes, is_run: bool) -> Completion | None:
        """The stored reply. One that a run paid for before it was stopped has yet to be counted, and so is once."""
        try:
            if (stored := store.reply(key)) is None:
                return None
            is_uncounted = is_run and store.is_earlier_reply(key)
        except StoreError as error:
            self._warn(error)
            return None
        if not is_uncounted:
            return replayed(reply_from_json(stored))
        self._remember(key, reply := reply_from_json(stored), store)
        return reply

    def _remember(self, key: bytes, reply: Completion, store: Store | None) -> None:
        self._recent[key] = reply
        if len(self._recent) > REMEMBERED_REPLIES:
            self._recent.popitem(last=False)
        if store is not None:
            write = store.add(replies=[(key, reply_to_json(reply))])
            if write is not self._write:
                self._write = write
                write.add_done_callback(lambda done: self._warn(done.result()))

    def _warn(self, error: StoreError | None) -> None:
        if error is not None:
            self._warning(f"{error} Scoring goes on without the cache.")


def reply_to_json(reply: Completion) -> str:
    # JSON has no minus infinity, and a piece with no probability says nothing.
    tokens = [(text, [(t, p) for t, p in alternatives if p > -1e9]) for text, alternatives in reply.tokens]
    return to_json({**reply._asdict(), "tokens": tokens, "unused": ()})


def reply_from_json(text: str) -> Completion:
    fields = json.loads(text)
    tokens, calls = [Token(*token) for token in fields["tokens"]], map(ToolCall.of, fields.get("tool_calls", ()))
    return Completion(**{**fields, "tokens": tokens, "tool_calls": tuple(calls)})


def replayed(reply: Completion) -> Completion:
    """`reply` as a caller gets it that did not pay for it."""
    return reply._replace(cached=True, latency=0.0, cost=None if reply.cost is None else 0.0, unused=())

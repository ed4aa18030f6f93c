"""The workers' API calls, all made by the driver, so that one limiter, cache and budget hold for the cluster."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from llenvs.inference import Backend, Completion
from llenvs.inference.cache import CacheSetting, ReplyCache, replayed
from llenvs.inference.errors import BackendError
from llenvs.integrations.ray.mail import Call, CallName, Read, Reply

LONGEST_WAIT_FOR_READERS = 2.0


class Relay:
    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = backends
        self._cache = ReplyCache()
        self._calls: defaultdict[int, dict[CallName, asyncio.Task[Reply]]] = defaultdict(dict)
        self._unread: dict[bytes, tuple[CallName, Completion, CacheSetting]] = {}
        """Fresh replies, until their worker says whether to keep them."""

    def reply_to(self, call: Call) -> "asyncio.Task[Reply]":
        """A piece that is played again is given the replies of its first attempt, and pays nothing for them."""
        calls = self._calls[call.name.piece]
        if call.name not in calls:
            calls[call.name] = asyncio.create_task(self._answer(call))
        return calls[call.name]

    def note(self, read: Read) -> None:
        if (unread := self._take_unread(read.name)) and read.keep:
            self._cache.store(read.name.key, *unread)

    def drop_unread(self, piece: int) -> None:
        """A finished piece will not read the replies that missed its deadline."""
        for name in self._calls.get(piece, ()):
            self._take_unread(name)

    async def cancel(self, piece: int) -> None:
        if waiting := [task for task in self._calls.pop(piece, {}).values() if task.cancel()]:
            await asyncio.wait(waiting)

    async def settle(self) -> None:
        """Give workers a moment to read what was paid for, so that a stopped run keeps it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT_FOR_READERS):
                while self._unread:
                    await asyncio.sleep(0.01)
        await self._cache.flush()

    async def _answer(self, call: Call) -> Reply:
        backend, request, key = self._backends[call.backend], call.request, call.name.key

        async def pay() -> Completion:
            return await backend.agenerate(request, cache=False)

        def hold(reply: Completion) -> bool:
            self._unread[key] = call.name, reply, call.cache
            return False

        try:
            if request.sampled or call.cache is False:
                return Reply(call.name, await pay())
            if key in self._unread:
                return Reply(call.name, replayed(self._unread[key][1]))
            return Reply(call.name, await self._cache.get(key, pay, hold, call.cache))
        except BackendError as error:
            return Reply(call.name, error)

    def _take_unread(self, name: CallName) -> tuple[Completion, CacheSetting] | None:
        if name.key in self._unread and self._unread[name.key][0] == name:
            return self._unread.pop(name.key)[1:]
        return None

"""One attempt at a piece of work, whose calls are answered from the journal or else queued for the next round."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from llenvs.inference.backend import Backend
from llenvs.inference.batches.scheduler import BatchScheduler
from llenvs.inference.batches.submitter import BatchSubmitter, error_of, result_of
from llenvs.inference.cache import replayed, reply_from_json, request_key
from llenvs.inference.errors import BackendError, RejectedError, TransientError
from llenvs.inference.types import Completion, Request
from llenvs.runtime.bridge import blocking
from llenvs.runtime.context import CallContext, call_context, current_context
from llenvs.store.batches import BatchCall
from llenvs.text import to_json

T = TypeVar("T")

MOST_TRIES = 3
QUIET_TURNS = 8


class Attempt:
    """An `Interceptor` for one piece of work, which must have the same `name` in every attempt.

    Whatever answers a call is recorded in the journal, so each attempt retraces the last and pays for nothing again.
    """

    def __init__(self, scheduler: BatchScheduler, name: str) -> None:
        self._scheduler, self._journal, self._name = scheduler, scheduler.journal, name
        self._caller_jobs = current_context().caller_jobs
        self._draws: Counter[bytes] = Counter()
        self._made_a_retry = False
        self._claimed: list[int] = []
        self._waiting: list[asyncio.Future[Completion]] = []
        self._waiting_or_done = asyncio.Event()
        self._events = self._replays = self._direct_calls = 0

    async def run(self, work: Coroutine[Any, Any, T], store: Callable[[T], Awaitable[None]], patience: float) -> None:
        """Run `work` and `store` its result, or drop it once calls wait and `patience` seconds bring no more."""
        with call_context(interceptor=self):
            task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._waiting_or_done.set())
        try:
            await self._until_idle(task, patience)
            if task.done():
                task.result()
            if not self._waiting:  # Work that ended while calls wait has missed a deadline, and is dropped too.
                await store(task.result())
                self._journal.mark_counted(self._claimed)
            self._scheduler.count_attempt(self._replays, finished=not self._waiting)
        finally:
            task.cancel()
            for each in self._waiting:
                each.cancel()
            self._scheduler.claimed.difference_update(self._claimed)

    async def _until_idle(self, task: "asyncio.Task[Any]", patience: float) -> None:
        """Wait for the work's other branches to make their calls. One that is too slow only misses this round."""
        await self._waiting_or_done.wait()
        seen = -1
        while not task.done() and (self._direct_calls or seen != self._events):
            seen = self._events
            await blocking(lambda: None)  # Behind any blocking reward, which a gate may be waiting for.
            for _ in range(QUIET_TURNS):  # In steps, so that a busy loop still gives the work its turns.
                await asyncio.sleep(patience / QUIET_TURNS)

    async def generate(self, backend: Backend, request: Request, context: CallContext) -> Completion:
        self._events += 1
        context = context._replace(interceptor=None)
        key, max_tokens = self._key(backend, request, context), request.params.max_tokens
        call = _best_match(calls := self._journal.calls(key), max_tokens)
        submitter = self._submitter(backend, context)
        if call is None or not (call.reply or call.error or (call.batch and submitter)):
            if submitter is None:
                self._journal.record(key, max_tokens, result_of(await self._call(backend, request, context)))
            elif cached := await _cached(backend, request, context):
                self._journal.record(key, max_tokens, result_of(cached))
            call = _best_match(calls := self._journal.calls(key), max_tokens)
        if submitter is not None and (call is None or call.reply is None):
            self._enqueue(submitter, key, request, call)
            await self._wait_to_be_dropped()
        assert call is not None
        if call.reply is None:
            self._claim(call)
            raise error_of(call)
        if not (reply := self._replay(call, calls)).cached:
            await _cache(backend, request, context, reply_from_json(call.reply))
        return reply

    def forget(self, backend: Backend, request: Request, context: CallContext) -> None:
        """Drop the reply from the cache. The journal keeps it, since the next attempt must meet it again."""
        backend.forget(request, context._replace(interceptor=None))

    def _key(self, backend: Backend, request: Request, context: CallContext) -> bytes:
        """The call's key in the journal. One that needs a reply of its own is numbered within the piece of work."""
        # A judge learns to ask for more tokens as it goes, so their number is no part of the key.
        key = request_key(backend.identity, request._replace(params=replace(request.params, max_tokens=1)))
        if _is_retry(context):
            key = b"retry" + key
        elif backend.shares_reply(request, context):
            return key
        # Blame needs a control call made after the failure, so one from an earlier pass cannot follow a new retry.
        afresh = self._made_a_retry and _is_retry(context) and context.cache is False
        while True:
            self._draws[key] += 1
            numbered = hashlib.sha256(key + to_json([self._name, self._draws[key]]).encode()).digest()
            if not (afresh and self._journal.calls(numbered)):
                return numbered

    def _submitter(self, backend: Backend, context: CallContext) -> BatchSubmitter | None:
        """The submitter that batches this call, or None for one that is made directly."""
        if _is_retry(context):  # Each would cost a round.
            return None
        if context.caller_jobs is not self._caller_jobs:  # A sync call holds a thread, which cannot be dropped.
            return None
        return self._scheduler.submitter_for(backend)

    async def _call(self, backend: Backend, request: Request, context: CallContext) -> Completion | BackendError:
        with self._scheduler.direct_call(backend.greatest_cost(request)) as allowed:
            if allowed:
                self._direct_calls += 1
                try:
                    return await backend.agenerate(request, context=context)
                except BackendError as error:
                    return error
                finally:
                    self._direct_calls -= 1
                    self._events += 1
                    self._made_a_retry |= _is_retry(context)
        return await self._wait_to_be_dropped()

    def _enqueue(self, submitter: BatchSubmitter, key: bytes, request: Request, last: BatchCall | None) -> None:
        """Queue the call if it is in no batch, or raise the error of its `last` try if another is no use."""
        backend, tries = submitter.backend, last.tries if last else 0
        if last is not None and last.error is not None:
            error = error_of(last)
            if isinstance(error, RejectedError) and backend.learn_from(str(error), last.fields.split(), request):
                tries -= 1
            elif not isinstance(error, TransientError) or tries >= min(MOST_TRIES, backend.traffic.max_retries + 1):
                self._claim(last)
                raise error
        if last is None or last.batch is None:
            self._scheduler.enqueue(submitter, key, request, tries)

    async def _wait_to_be_dropped(self) -> Completion:
        dropped: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._waiting.append(dropped)
        self._waiting_or_done.set()
        return await dropped

    def _replay(self, call: BatchCall, calls: list[BatchCall]) -> Completion:
        """The reply in `call`. Its first user pays, also for shorter tries that the judge no longer asks for."""
        reply = reply_from_json(str(call.reply))
        earlier = [each for each in calls if each.reply and each.max_tokens < call.max_tokens]
        skipped = [reply_from_json(str(each.reply)) for each in earlier if self._claim(each)]
        self._replays += 1 + len(skipped)
        if not self._claim(call):
            return replayed(reply)
        return reply._replace(
            prompt_tokens=sum(each.prompt_tokens for each in (reply, *skipped)),
            completion_tokens=sum(each.completion_tokens for each in (reply, *skipped)),
            cost=reply.cost and sum(each.cost or 0.0 for each in (reply, *skipped)),
        )

    def _claim(self, call: BatchCall) -> bool:
        """Take the call's cost into this attempt's usage. False if another has taken it."""
        if call.counted or call.id in self._scheduler.claimed:
            return False
        self._scheduler.claimed.add(call.id)
        self._claimed.append(call.id)
        return True


def _is_retry(context: CallContext) -> bool:
    """Whether a judge is testing whom to blame for a missing verdict."""
    return not context.retry_errors


async def _cached(backend: Backend, request: Request, context: CallContext) -> Completion | None:
    async def miss() -> Completion:
        raise BackendError("The reply is not cached.")

    try:
        return await backend.through_cache(request, context, miss)
    except BackendError:
        return None


async def _cache(backend: Backend, request: Request, context: CallContext, reply: Completion) -> None:
    with suppress(BackendError):  # The error of an identical call that was under way, which this one joined.
        await backend.through_cache(request, context, lambda: asyncio.sleep(0, reply))


def _best_match(calls: list[BatchCall], max_tokens: int) -> BatchCall | None:
    """The call that allowed this many tokens. Failing that, one that needed no more than it had, or is on its way."""
    exact = (each for each in calls if each.max_tokens == max_tokens)
    enough = (each for each in calls if each.batch or _is_whole(each.reply))
    return next(exact, None) or next(enough, None)


def _is_whole(reply: str | None) -> bool:
    return reply is not None and reply_from_json(reply).finish_reason != "length"

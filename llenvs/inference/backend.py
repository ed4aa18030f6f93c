"""The base of every backend."""

import asyncio
import inspect
import math
import os
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

from llenvs.errors import InputError, LlenvsError, set_by_init
from llenvs.inference.budget import Budget
from llenvs.inference.cache import CacheSetting, ReplyCache, request_key
from llenvs.inference.cost import Prices, Usage
from llenvs.inference.errors import BackendError, DeadlineError
from llenvs.inference.types import Completion, Request
from llenvs.runtime.bridge import PerProcess, on_loop, run_sync
from llenvs.runtime.context import CallContext, current_context
from llenvs.store import check_writable

PAST_DEADLINE = "The batch's deadline passed before the reply came."

PendingReply: TypeAlias = Coroutine[Any, Any, Completion]


class Interceptor(Protocol):
    """Answers calls in a backend's place, as `--batch` and Ray do. It is set in the call context."""

    async def generate(self, backend: "Backend", request: Request, context: CallContext) -> Completion: ...

    def forget(self, backend: "Backend", request: Request, context: CallContext) -> None: ...


@set_by_init("model", "cache", "prices", "budget", "usage", "_replies")
class Backend:
    """A model that can be called. A subclass writes `_complete`; cache, cost and budget come from here.

    Args:
        cache: A SQLite file that processes can share; True for memory alone; False to call afresh every time.
            The key covers the address, the model, the messages, the tools and the sampling parameters. Failures,
            replies without a verdict, and calls at a temperature above 0 that name no `sample` are never cached.
        budget: Dollars, or a `Budget` shared with other backends.
        prices: Dollars for a million `input` and `output` tokens, where the listed ones do not apply.
    """

    reply_ceiling = 8192
    """The most tokens worth allowing a reply that keeps being cut off."""
    bills_abandoned_calls = True
    """Whether a call still costs something once its caller has stopped waiting."""

    def __init__(
        self,
        model: str,
        *,
        cache: CacheSetting | None = True,
        budget: float | Budget | None = None,
        prices: Prices | Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise InputError(f"model must be a model's name, not {model!r}.")
        if isinstance(prices, Mapping) and set(prices) - {"cache_read", "cache_write"} != {"input", "output"}:
            raise InputError(f"prices takes input and output, and perhaps cache_read and cache_write, not {prices}.")
        self.model = model
        self.cache = True if cache is None else checked_cache(cache)
        self.prices = Prices(**prices) if isinstance(prices, Mapping) else prices
        self.budget = budget if budget is None or isinstance(budget, Budget) else Budget(budget)
        self.usage = Usage()
        self._replies = PerProcess(ReplyCache)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r})"

    @property
    def identity(self) -> str:
        """Everything outside a request that decides its reply, for cache keys."""
        return f"{type(self).__qualname__} {self.model}"

    async def _complete(self, request: Request) -> Completion:
        """One reply, or a `BackendError`. Always runs on the background loop."""
        raise NotImplementedError("A Backend's subclass must define _complete.")

    async def _call(self, request: Request, context: CallContext, bill: "Bill") -> Completion:
        """Make the call and charge it to `bill`. A backend that makes several attempts overrides this instead."""
        await bill.reserve()
        try:
            started = time.perf_counter()
            pending = self._complete(request)
            reply = await pending if inspect.isawaitable(pending) else None
            if not isinstance(reply, Completion):
                raise InputError(f"{type(self).__name__}._complete must be an `async def` that returns a Completion.")
            if not isinstance(reply.text, str):
                # An SDK gives None for a refusal, which a response can cause, so this must not stop the job.
                bill.charge(reply._replace(text=""))
                raise BackendError(
                    f"{type(self).__name__}._complete gave a Completion whose text is {reply.text!r:.40}. "
                    'Give a string, or "" if the model wrote none.'
                )
            return bill.charge(reply, reply.latency or time.perf_counter() - started)
        except asyncio.CancelledError:
            if self.bills_abandoned_calls:
                bill.charge_unanswered()
            raise
        finally:
            bill.settle()

    def generate(self, request: Request, **options: Any) -> Completion:
        return run_sync(self.agenerate(request, **options))

    async def agenerate(
        self, request: Request, *, cache: CacheSetting | None = None, context: CallContext | None = None
    ) -> Completion:
        """The reply to `request`. `cache` overrides the backend's setting."""
        if not isinstance(request, Request):
            raise InputError(
                f"Expected a Request, not {type(request).__name__}. Use llenvs.inference.Request(messages)."
            )
        context = context or current_context()
        if cache is not None:
            context = context._replace(cache=cache)
        generate = self._generate if context.deadline == math.inf else self._generate_by_deadline
        return await on_loop(generate(request, context, Bill(self, request)))

    def forget(self, request: Request, context: CallContext) -> None:
        """Drop the cached reply to `request`, which the caller could not use. Call it on the background loop."""
        if context.interceptor is not None:
            context.interceptor.forget(self, request, context)
        elif not request.sampled:
            self._replies.get().forget(request_key(self.identity, request), self._cache_in(context), context)

    async def flush(self) -> None:
        """Wait briefly for the cache file to be written."""
        await on_loop(self._replies.get().flush())

    def prices_for(self, prompt_tokens: int) -> Prices | None:
        return self.prices

    def cost_of(self, reply: Completion) -> float | None:
        prices = self.prices_for(reply.prompt_tokens)
        return prices.cost(reply) if prices else None

    def greatest_cost(self, request: Request) -> float:
        """The most that one attempt at `request` is likely to cost."""
        return self.cost_of(_greatest_usage(request)) or 0.0

    async def _generate_by_deadline(self, request: Request, context: CallContext, bill: "Bill") -> Completion:
        with suppress(TimeoutError):
            if (seconds := context.deadline - time.monotonic()) > 0:
                async with asyncio.timeout(seconds):
                    return await self._generate(request, context, bill)
        raise bill.noted_on(DeadlineError(PAST_DEADLINE))

    def _generate(self, request: Request, context: CallContext, bill: "Bill") -> PendingReply:
        if context.interceptor is not None:
            return context.interceptor.generate(self, request, context)
        return self.through_cache(request, context, lambda: self._paid_call(request, context, bill))

    def through_cache(self, request: Request, context: CallContext, call: Callable[[], PendingReply]) -> PendingReply:
        """The cached reply to `request`, or else that of `call`, which is then cached. An interceptor uses it too."""
        if not self.shares_reply(request, context):
            return call()
        return self._replies.get().get(request_key(self.identity, request), call, self._cache_in(context), context)

    def shares_reply(self, request: Request, context: CallContext) -> bool:
        """Whether identical requests get one reply between them."""
        return not request.sampled and self._cache_in(context) is not False

    def _cache_in(self, context: CallContext) -> CacheSetting:
        return self.cache if context.cache is None else context.cache

    async def _paid_call(self, request: Request, context: CallContext, bill: "Bill") -> Completion:
        try:
            reply = await self._call(request, context, bill)
        except BackendError as error:
            bill.noted_on(error)
            raise
        except LlenvsError:
            raise
        except Exception as error:  # Such as an SDK's token provider's. It must not cost the rest of the batch.
            raise bill.noted_on(BackendError(f"{self!r} raised {error!r}")) from error
        if len(bill.attempts) > 1:
            return reply._replace(unused=tuple(each for each in bill.attempts if each is not reply))
        return reply


class Bill:
    """The paid attempts of one call. Each is priced, and added to the backend's usage and budget.

    Every attempt is made between a `reserve` and a `settle`.
    """

    __slots__ = ("_backend", "_request", "_reservation", "_unsettled", "attempts")

    def __init__(self, backend: Backend, request: Request) -> None:
        self._backend, self._request = backend, request
        self._reservation = self._unsettled = 0.0
        self.attempts: list[Completion] = []

    async def reserve(self) -> None:
        if (budget := self._backend.budget) is not None:
            self._reservation = self._reservation or self._backend.greatest_cost(self._request)
            await budget.reserve(self._reservation)

    def settle(self) -> None:
        if (budget := self._backend.budget) is not None:
            cost, self._unsettled = self._unsettled, 0.0
            budget.settle(self._reservation, cost)

    def charge(self, reply: Completion, latency: float = 0.0) -> Completion:
        """Record an attempt, and return it with its cost. With no usage reported, it costs all that was reserved."""
        cost = self._backend.cost_of(reply) if reply.prompt_tokens else self._reservation or None
        self.attempts.append(reply := reply._replace(cost=cost, latency=latency))
        self._backend.usage.add(reply)
        self._unsettled += cost or 0.0
        return reply

    def charge_unanswered(self) -> None:
        """Record an attempt that was sent and abandoned: like its copy that was answered, or else at its greatest."""
        answered = (each._replace(text="", tokens=()) for each in self.attempts if each.text or each.tool_calls)
        self.charge(next(answered, None) or _greatest_usage(self._request))

    def noted_on(self, error: BackendError) -> BackendError:
        """`error`, with the attempts that were paid for in vain."""
        if self.attempts:
            error.unused = tuple(self.attempts)
        return error


def _greatest_usage(request: Request) -> Completion:
    # Twice the estimate, since dense text such as code has fewer bytes to a token.
    return Completion("", "length", 2 * request.estimated_tokens, request.params.max_tokens)


def checked_cache(cache: CacheSetting) -> CacheSetting:
    """`cache`, once a path is known to open, and made absolute so that it survives a change of directory."""
    if isinstance(cache, bool):
        return cache
    check_writable(cache)
    return os.path.abspath(os.path.expanduser(cache))

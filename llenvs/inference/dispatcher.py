"""The one retry layer: choose a server, wait for room on it, send, and try again if that is worthwhile."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

from llenvs.errors import InputError, check_amount, check_count
from llenvs.inference.attempt_timeout import AttemptTimeout
from llenvs.inference.backend import Bill
from llenvs.inference.endpoint import Endpoint
from llenvs.inference.errors import (
    FatalError,
    OverloadedError,
    SharedContextError,
    TimedOutError,
    TransientError,
    UnconfirmedFatalError,
    UnreachableError,
)
from llenvs.inference.health import FATAL_REPLIES_TO_GIVE_UP, Health
from llenvs.inference.hedging import Hedger
from llenvs.inference.limiter import Lane, Pace
from llenvs.inference.types import Completion, Request, SamplingParams
from llenvs.runtime.backoff import backoff, random_share
from llenvs.runtime.bridge import next_turn
from llenvs.runtime.context import CallContext

DEFAULT_TIMEOUT = 600.0
PROBE_TIMEOUT = 10.0
FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 4.0
SLOW_FAILURE = 10.0
MOST_OUTAGES = 2  # For one call, which may be what brings the server down.
AVOID_FAILED_SERVER_FOR = 2.0
PROBE = Request([{"role": "user", "content": "ping"}], SamplingParams(temperature=None, max_tokens=16))

Send: TypeAlias = Callable[[Endpoint, Request, Bill | None], Awaitable[Completion]]
"""Makes one attempt, and charges it to the bill if there is one."""


@dataclass(frozen=True, slots=True)
class Traffic:
    """How a backend treats its servers. Each field is an option of `OpenAIBackend` and `AnthropicBackend`.

    Backends on one address share connections, the concurrency limit and the rates, and take turns. Together they stay
    under the highest of their ceilings, and under three quarters of the process's free file descriptors. When a
    provider's rate-limit headers say that nothing is left, calls wait for the reset.

    Args:
        max_concurrency: A ceiling on the calls in flight to each address.
        timeout: Seconds for each attempt. The default is 600, and `Health` may then end a stuck attempt sooner.
        max_retries: How many more tries a call gets, after random waits from 0.25 s to 4 s, or as long as
            `Retry-After` asks. While the server is serving other calls, the waits stay short and a failure counts for
            less, so that random faults lose no call: overload counts as a tenth of a retry, a lost connection as a
            quarter, and another error as a half. A timeout, or an error that took over 10 s, is retried only once.
        outage_wait: Seconds to wait for a server that has worked before. A call fails if `Retry-After` asks for more
            than this and more than a minute.
        requests_per_minute: Spreads the calls evenly over each minute.
        tokens_per_minute: Does the same for tokens. A call counts as its prompt's bytes over 4, plus `max_tokens`.
        hedge: Sends a second copy of a call that takes 1.5 times the recent 90th percentile, for at most 8% more
            calls. The losing copy is charged like the winner.
    """

    max_concurrency: int = 1024
    timeout: float | None = None
    max_retries: int = 6
    outage_wait: float = 300.0
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    hedge: bool = False

    def __post_init__(self) -> None:
        check_count("max_concurrency", self.max_concurrency)
        for name in ("timeout", "requests_per_minute", "tokens_per_minute"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, Real) and float(value) > 0):
                raise InputError(f"{name} must be a number above 0, not {value!r}.")
        for name in ("max_retries", "outage_wait"):
            check_amount(name, getattr(self, name))


@dataclass(slots=True)
class _Call:
    """One call, and how far it has come through its retries."""

    request: Request
    bill: Bill
    began: float
    retry_errors: bool
    outages_seen: int
    outages_forgiven: int = 0
    retries_used: float = 0.0
    backoffs: int = 0
    sent_at: float = 0.0


class Dispatcher:
    """Takes one backend's calls to its servers. `listens` tells whether the server at a URL responds at all."""

    def __init__(
        self, urls: Sequence[str], traffic: Traffic, send: Send, listens: Callable[[str], Awaitable[bool]]
    ) -> None:
        self._endpoints = [Endpoint.at(url) for url in urls]
        self._lanes = {endpoint: Lane(traffic.max_concurrency) for endpoint in self._endpoints}
        self._traffic, self._send, self._listens = traffic, send, listens
        name, default_timeout = " and ".join(urls), None if traffic.timeout else DEFAULT_TIMEOUT
        self._health = Health(name, self._probe, self._any_listens, traffic.outage_wait, default_timeout)
        self._hedger = Hedger() if traffic.hedge else None
        self._calls = 0
        self._confirming = asyncio.Lock()
        self._refuted_at = 0.0
        for endpoint in self._endpoints:
            if traffic.requests_per_minute:
                endpoint.requests = Pace(traffic.requests_per_minute)
            if traffic.tokens_per_minute:
                endpoint.tokens = Pace(traffic.tokens_per_minute)

    async def call(self, request: Request, context: CallContext, bill: Bill) -> Completion:
        health = self._health
        call = _Call(request, bill, context.started or time.monotonic(), context.retry_errors, health.outages_survived)
        self._calls += 1
        try:
            while True:
                try:
                    await next_turn()
                    reply = await self._attempt(call, self._hedger)
                    await next_turn()
                    return reply
                except TransientError as error:
                    await self._wait_to_retry(call, error)
        finally:
            self._calls -= 1
            if not self._calls:
                health.stop_probing()

    async def _wait_to_retry(self, call: _Call, error: TransientError) -> None:
        """Return when the call should be tried again, or raise if it should not."""
        health, retries, wait = self._health, self._traffic.max_retries, error.retry_after or 0
        if wait > max(self._traffic.outage_wait, 60):
            asked = "asks not to be tried again" if wait == math.inf else f"asks for a wait of {wait:.0f} s"
            raise type(error)(f"{error} The server {asked}.") from None
        seconds = time.monotonic() - call.sent_at
        serving = health.is_serving(seconds)
        call.retries_used += _retries_used(error, seconds, serving, retries, call.retry_errors)
        health.failed(error, call.began, last_try=call.retries_used > retries)
        if health.recovery is not None and retries:
            await asyncio.wait([health.recovery])
        health.check(call.began)
        if call.outages_seen != health.outages_survived and call.outages_forgiven < MOST_OUTAGES and retries:
            call.outages_seen, call.outages_forgiven = health.outages_survived, call.outages_forgiven + 1
            call.retries_used = call.backoffs = 0
        elif call.retries_used > retries:
            raise error
        else:
            # While others are served, a longer wait would not improve this call's chance, and would hold up its batch.
            call.backoffs = 0 if serving else call.backoffs + 1
            await asyncio.sleep(max(wait, backoff(call.backoffs, FIRST_BACKOFF, LONGEST_BACKOFF)))

    async def _attempt(self, call: _Call, hedger: Hedger | None) -> Completion:
        """Wait for room, money and the rate limits, and then send."""
        health = self._health
        health.check(call.began)
        endpoint = self._endpoints[0] if len(self._endpoints) == 1 else self._emptiest()
        limiter, lane = endpoint.limiter, self._lanes[endpoint]
        await limiter.acquire(lane, urgent=call.sent_at > 0)
        try:
            if health.recovery is not None:
                await asyncio.wait([health.recovery])
                limiter.restart_ramp()
            health.check(call.began)
            await call.bill.reserve()
            try:
                if endpoint.requests or endpoint.tokens:
                    await _pace(endpoint, call.request)
                if hedger is None:
                    return await self._send_in_time(endpoint, call)
                return await hedger.race(self._send_in_time(endpoint, call), lambda: self._attempt(call, None))
            finally:
                call.bill.settle()
        except UnconfirmedFatalError as error:
            await self._confirm(error, endpoint, call)
            raise error.otherwise from None
        finally:
            limiter.release(lane)

    async def _send_in_time(self, endpoint: Endpoint, call: _Call) -> Completion:
        """Send within the timeout, and tell the limiter and the health check how it went."""
        health, limiter = self._health, endpoint.limiter
        first = not call.sent_at and call.retry_errors
        # Only a first attempt is ever taken to be stuck, so that a slow call loses time and not its reply.
        wait_factor = max(call.request.params.max_tokens / 512, 1) if first and self._traffic.max_retries else math.inf
        sent_at = call.sent_at = time.monotonic()
        attempt = AttemptTimeout(sent_at, wait_factor, self._traffic.timeout)  # Health keeps the default timeout.
        try:
            with attempt:
                health.sent(attempt)
                reply = await self._send(endpoint, call.request, call.bill)
        except TimeoutError:
            if first:
                limiter.timed_out()
            endpoint.avoid_until = time.monotonic() + AVOID_FAILED_SERVER_FOR
            raise TimedOutError(f"{endpoint.url} gave no reply within {time.monotonic() - sent_at:.1f} s.") from None
        except OverloadedError as error:
            if isinstance(error, SharedContextError) and limiter.in_flight == 1:
                raise TransientError(str(error)) from None
            limiter.rejected(time.monotonic() - sent_at, error.retry_after if error.retry_after != math.inf else None)
            raise
        except TransientError:
            endpoint.avoid_until = time.monotonic() + AVOID_FAILED_SERVER_FOR
            raise
        except FatalError as error:
            if not isinstance(error, UnconfirmedFatalError):
                health.record_fatal(error)
            raise
        finally:
            health.attempts.pop(attempt, None)
        health.succeeded(sent_at, now := time.monotonic())
        limiter.succeeded(now)
        return reply

    async def _confirm(self, error: UnconfirmedFatalError, endpoint: Endpoint, call: _Call) -> None:
        """Give up if the request keeps getting `error` without its text, while no other call succeeds."""
        health, failed_at, successes = self._health, time.monotonic(), self._health.successes
        async with self._confirming:  # Calls that fail together share one test.
            health.check(call.began)
            if self._refuted_at >= failed_at:
                return
            for _ in range(FATAL_REPLIES_TO_GIVE_UP):
                outcome = await self._error_from(endpoint, without_text(call.request))
                if not isinstance(outcome, FatalError) or health.successes != successes:
                    self._refuted_at = time.monotonic()
                    return
            health.give_up(str(error))
            raise FatalError(str(error)) from None

    def _emptiest(self) -> Endpoint:
        now = time.monotonic()
        return min(self._endpoints, key=lambda each: (each.avoid_until > now, each.limiter.fullness, random_share()))

    async def _error_from(self, endpoint: Endpoint, probe: Request) -> Exception | None:
        try:
            async with asyncio.timeout(min(self._traffic.timeout or PROBE_TIMEOUT, PROBE_TIMEOUT)):
                await self._send(endpoint, probe, None)
        except TimeoutError:
            return TimedOutError(f"{endpoint.url} did not answer a probe.")
        except Exception as error:
            return error
        return None

    async def _probe(self) -> TransientError | None:
        errors = await asyncio.gather(*(self._error_from(endpoint, PROBE) for endpoint in self._endpoints))
        # After any other error the server is there, and each call will learn for itself what else is wrong.
        transient = [error for error in errors if isinstance(error, TransientError)]
        return transient[0] if len(transient) == len(errors) else None

    async def _any_listens(self) -> bool:
        checks = (asyncio.wait_for(self._listens(endpoint.url), PROBE_TIMEOUT) for endpoint in self._endpoints)
        return True in await asyncio.gather(*checks, return_exceptions=True)


def without_text(request: Request) -> Request:
    """`request` with the probe's message, which shows whether an error comes from the parameters or from the text."""
    return request._replace(messages=PROBE.messages, shared_prefix=min(request.shared_prefix, 1))


async def _pace(endpoint: Endpoint, request: Request) -> None:
    """Wait for the request's share of the endpoint's rate limits."""
    if endpoint.requests:
        await endpoint.requests.take(1)
    if endpoint.tokens:  # Providers count the room asked for the reply, used or not.
        await endpoint.tokens.take(request.estimated_tokens + request.params.max_tokens)


def _retries_used(error: TransientError, seconds: float, serving: bool, retries: int, retry_errors: bool) -> float:
    """How many of a call's retries a failure uses up. It counts for less while the server is serving other calls."""
    if isinstance(error, OverloadedError):
        return 0.1 if serving else 1
    if isinstance(error, UnreachableError):
        return 0.25 if serving and seconds < SLOW_FAILURE else 1
    if not retry_errors:
        return math.inf
    if isinstance(error, TimedOutError) or seconds > SLOW_FAILURE:  # Slow to repeat, so it is repeated only once.
        return 0.5 * retries + 0.25
    return 0.5 if serving else 1

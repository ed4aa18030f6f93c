"""Telling an outage from a bad request or bad luck, and waiting one out."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from llenvs.inference.attempt_timeout import AttemptTimeout
from llenvs.inference.errors import FatalError, OverloadedError, TimedOutError, TransientError, UnreachableError
from llenvs.runtime.backoff import backoff
from llenvs.runtime.warnings import LimitedWarning

SUSPECT_AFTER_SECONDS = 8.0
SUSPECT_AFTER_FAILURES = 32
FATAL_REPLIES_TO_GIVE_UP = 8
SILENCE_SECONDS = 10.0
RECENT_SECONDS = 2.0
FIRST_PROBE_INTERVAL, LONGEST_PROBE_INTERVAL = 0.25, 2.0

logger = logging.getLogger("llenvs")


class Health:
    """Whether a backend's servers are serving.

    When calls have failed for 8 s with no success, or nothing has come back for 10 s more than the slowest reply so
    far, calls wait while `probe` is tried: for `outage_wait` seconds if the servers have worked before, and only once
    if they never have. If that fails, every call under way gets a `FatalError`. Probes stop with the batch, and are
    not counted in usage or the budget.

    Two more rules apply unless the user has set a `timeout`. A server that has never worked, takes connections and
    says nothing gets a plain GET, and is given up if that has no answer in 10 s. If a server answers newer calls and
    not an older one, that call is sent again after 30 s plus four times the slowest reply, and longer in proportion if
    `max_tokens` is over 512. Its second try gets the whole timeout.

    Args:
        probe: Sends a tiny request, and returns the error if no server serves it.
        listens: Whether any server responds at all, to a request that needs no model.
        default_timeout: Ends attempts that have no timeout of their own, and those may also be ended sooner. None if
            the user has set one.
    """

    def __init__(
        self,
        name: str,
        probe: Callable[[], Awaitable[TransientError | None]],
        listens: Callable[[], Awaitable[bool]],
        outage_wait: float,
        default_timeout: float | None,
    ) -> None:
        self._name, self._probe, self._listens = name, probe, listens
        self._outage_wait, self._default_timeout = outage_wait, default_timeout
        self._worked = self._down = False
        self._failures = self._fatal_replies = 0
        self._failing_since = self._failed_at = self._succeeded_at = self._checked_at = 0.0
        self._slowest_reply = 0.0
        self._newest_answered = 0.0  # When it was sent. Older attempts are not just waiting in the server's queue.
        self._gave_up_at, self._reason = 0.0, ""
        self._timer: asyncio.TimerHandle | None = None
        self._listening_check: asyncio.Task[None] | None = None
        self._stuck_warning = LimitedWarning(every=300)
        self.successes = self.outages_survived = 0
        self.recovery: asyncio.Task[None] | None = None
        self.attempts: dict[AttemptTimeout, None] = {}
        """The attempts in flight, oldest first."""

    def check(self, call_began: float) -> None:
        """Raise if the servers were given up after the call, or its batch, began."""
        if self._gave_up_at > call_began:
            raise FatalError(self._reason) from None

    def is_serving(self, failure_seconds: float) -> bool:
        """Whether a call has just succeeded, or one has been in flight for clearly longer than it takes to fail."""
        now = time.monotonic()
        return now - self._succeeded_at < RECENT_SECONDS or now - self._oldest_sent(now) > 2 * failure_seconds + 0.05

    def sent(self, attempt: AttemptTimeout) -> None:
        self.attempts[attempt] = None
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(SILENCE_SECONDS / 10, self._watch)

    def succeeded(self, sent_at: float, now: float) -> None:
        self._worked, self._succeeded_at = True, now
        self._failures = self._fatal_replies = 0
        self.successes += 1
        if sent_at > self._newest_answered:
            self._newest_answered = sent_at
        if now - sent_at > self._slowest_reply:
            self._slowest_reply = now - sent_at
        if self.recovery is not None or self._down:
            self._end_outage()

    def failed(self, error: TransientError, call_began: float, last_try: bool) -> None:
        """Count a failure, and start probing if it may be part of an outage."""
        now = time.monotonic()
        # The time between two batches is no part of an outage.
        if not self._failures or call_began > self._failed_at + SUSPECT_AFTER_SECONDS:
            self._failing_since, self._failures = now, 0
        self._failed_at = now
        self._failures += 1
        # A lone 500 is more likely the request's doing than the server's.
        absent = isinstance(error, UnreachableError | OverloadedError | TimedOutError)
        lasting = now - self._failing_since > SUSPECT_AFTER_SECONDS + (error.retry_after or 0)
        if (absent or self._failures >= SUSPECT_AFTER_FAILURES) and (lasting or (last_try and self._worked)):
            self.recovery = self.recovery or asyncio.create_task(self._recover(error, self._failing_since))

    def record_fatal(self, error: FatalError) -> None:
        """Give up after several fatal replies in a row, so that a bad key is not tried once for every row."""
        self._fatal_replies += 1
        if self._fatal_replies >= FATAL_REPLIES_TO_GIVE_UP:
            self.give_up(str(error))

    def give_up(self, reason: str) -> None:
        self._gave_up_at, self._reason = time.monotonic(), reason
        self._worked, self._down, self._failures, self._fatal_replies = False, False, 0, 0
        self._slowest_reply = 0.0

    def stop_probing(self) -> None:
        for task in (self.recovery, self._listening_check):
            if task is not None:
                task.cancel()
        self.recovery = self._listening_check = None

    def _oldest_sent(self, default: float) -> float:
        return next((attempt.sent_at for attempt in self.attempts), default)

    def _watch(self) -> None:
        """While attempts are in flight, look for servers that have gone silent and for attempts that are stuck."""
        loop, now = asyncio.get_running_loop(), time.monotonic()
        self._timer = loop.call_later(SILENCE_SECONDS / 10, self._watch) if self.attempts else None
        silent_since = max(self._oldest_sent(now), self._succeeded_at, self._checked_at)
        if now - silent_since > SILENCE_SECONDS + self._slowest_reply and self.recovery is None:
            self._checked_at = now
            if self._worked:
                error = TimedOutError(f"It has answered nothing for {now - silent_since:.0f} s.")
                self.recovery = loop.create_task(self._recover(error, now))
            elif self._default_timeout and (self._listening_check is None or self._listening_check.done()):
                self._listening_check = loop.create_task(self._check_listening())
        if not self._default_timeout:
            return
        _interrupt(each for each in self.attempts if now - each.sent_at > self._default_timeout)
        if self.recovery is None:
            usual_wait = 3 * SILENCE_SECONDS + 4 * self._slowest_reply
            stuck = [
                attempt
                for attempt in self.attempts
                if attempt.sent_at < min(self._newest_answered, now - attempt.wait_factor * usual_wait)
            ]
            if stuck:
                self._stuck_warning(f"{self._name} answers newer calls and not {len(stuck)} older. Sending them again.")
                _interrupt(stuck)

    async def _check_listening(self) -> None:
        if not await self._listens() and not self._worked:
            self.give_up(f"{self._name} has never answered. Check the address, and that the server is running.")
            _interrupt(self.attempts)

    async def _recover(self, error: TransientError, since: float) -> None:
        """Probe until a server serves again or the wait is over. A call that succeeds meanwhile cancels this."""
        deadline, probes = since + (self._outage_wait if self._worked else 0), 0
        await asyncio.sleep(error.retry_after or 0)
        while True:
            probed_at, probes, was_idle = time.monotonic(), probes + 1, not self.attempts
            if (failure := await self._probe()) is None:
                self._newest_answered = probed_at
                return self._end_outage()
            # Our own slow calls may be all that keeps the server from the probe, so they end before it is given up.
            if was_idle and time.monotonic() > deadline:
                state = f"has been down for over {self._outage_wait:g} s" if self._worked else "is not serving"
                self.give_up(f"{self._name} {state}. Check the address and the server. {error}")
                return self.stop_probing()
            if self._worked and (was_idle or not isinstance(failure, OverloadedError)):
                if not self._down:
                    wait = self._outage_wait
                    logger.warning("%s is down or stalled. Waiting up to %g s for it. %s", self._name, wait, error)
                self._down = True
                if self._default_timeout and time.monotonic() > deadline:
                    # If the server then answers, these calls were only slow, and must get longer next time.
                    self._slowest_reply = max(self._slowest_reply, probed_at - self._oldest_sent(probed_at))
                    _interrupt(self.attempts)
            await asyncio.sleep(backoff(probes, FIRST_PROBE_INTERVAL, LONGEST_PROBE_INTERVAL))

    def _end_outage(self) -> None:
        if self._down:
            self.outages_survived += 1
            logger.warning("%s is back.", self._name)
        self._down, self._failures, self._checked_at = False, 0, time.monotonic()
        self.stop_probing()


def _interrupt(attempts: Iterable[AttemptTimeout]) -> None:
    for attempt in attempts:
        attempt.interrupt()

"""Finding how many calls a server takes at once, and pacing them."""

import asyncio
import sys
import time
from collections import deque

INITIAL_LIMIT = 32
FIRST_RAMP_STEP, RAMP_STEP = 0.04, 0.02
GROWTH_PER_SUCCESS = 1 / 32
SHORTEST_PAUSE = 0.1
SMALLEST_TRIAL = 8  # Extra calls. Fewer could all be rejected by chance.
SIGNIFICANT_CHANGE = 1.2
SLOW_REJECTION = 1.0  # Seconds. The ramp cannot wait for the outcome of a step that takes longer.


class Lane:
    """One backend's share of a limiter. Lanes take turns, so a policy's queue does not hold up the judge's."""

    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.in_flight = 0
        self.waiting: deque[asyncio.Future[None]] = deque()


class Limiter:
    """A limit on calls in flight that follows the server's capacity.

    A rejection comes much sooner than a reply, so the limit can ramp up by doubling every few milliseconds. A rejection
    cuts it to the calls still in flight, which the server has just shown that it holds. The ramp ends when doubling no
    longer makes the server hold more. Successes then raise the limit slowly: about one call in thirty tests for room.

    A server that is full stops rejecting once the limit matches it. A limit that goes on falling points to rejections
    that have nothing to do with load, so it starts the ramp again.
    """

    def __init__(self) -> None:
        self.limit: float = INITIAL_LIMIT
        self.most_connections = sys.maxsize
        self.in_flight = self._waiting = 0
        self._lanes: deque[Lane] = deque()
        self._ceiling = 0
        self._held = 0.0  # How many calls the server held after the rejections of the ramp's latest step.
        self._rejected_in_step = False
        self._stepped_at = self._succeeded_at = self._rejection_seconds = 0.0
        self._successes_until_ramp = 0
        self._paused_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def fullness(self) -> float:
        return (self.in_flight + self._waiting) / self.limit

    async def acquire(self, lane: Lane, urgent: bool = False) -> None:
        """Wait for room. An `urgent` call, such as a retry, goes to the front of its lane."""
        if lane not in self._lanes:
            self._lanes.append(lane)
            self._ceiling = max(self._ceiling, lane.ceiling)
        if not lane.waiting and lane.in_flight < lane.ceiling and self._has_room():
            self._enter(lane)
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        (lane.waiting.appendleft if urgent else lane.waiting.append)(turn)
        self._waiting += 1
        if self._timer is None:
            self._schedule(FIRST_RAMP_STEP)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(lane)
            raise

    def release(self, lane: Lane) -> None:
        self.in_flight -= 1
        lane.in_flight -= 1
        self._retire_if_idle(lane)
        self._admit()

    def succeeded(self, now: float) -> None:
        """A call was served. Call before `release`."""
        self._succeeded_at = now
        if self._waiting and self.in_flight + 1 > self.limit:
            self._successes_until_ramp -= 1
            self.limit += GROWTH_PER_SUCCESS
            if self._successes_until_ramp == 0:
                self._rejected_in_step = False

    def rejected(self, seconds: float, retry_after: float | None) -> None:
        """A call was rejected as overload, `seconds` after it was sent. Call before `release`."""
        self.limit = max(1, min(self.limit, self.in_flight - 1 + self.limit % 1))
        self._rejected_in_step, self._rejection_seconds = True, min(seconds, SLOW_REJECTION)
        if self.in_flight == 1:  # Even one call is too many, so the server limits the rate and not the load.
            self.pause(max(retry_after or 0, SHORTEST_PAUSE))
            self.restart_ramp()
        elif seconds > SLOW_REJECTION:
            self._end_ramp()
        elif self._successes_until_ramp > 0:
            self._successes_until_ramp = self._quiet_successes()
            if self.limit * SIGNIFICANT_CHANGE < self._held:
                self._successes_until_ramp, self._held = 0, 0.0

    def timed_out(self) -> None:
        """A call timed out, perhaps in the server's queue. It may be that call's own fault, so the cut is small."""
        self.limit = max(1, self.limit - 1)
        if self._successes_until_ramp <= 0:
            self._end_ramp()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def restart_ramp(self) -> None:
        self._successes_until_ramp, self._held, self._rejected_in_step = 0, 0.0, False

    def _end_ramp(self) -> None:
        self._successes_until_ramp, self._held = self._quiet_successes(), self.limit

    def _quiet_successes(self) -> int:
        """How many successes without a rejection show that the server has much more room than it had."""
        return max(128, 4 * int(self.limit))

    def _ramp(self, now: float) -> None:
        """Take the ramp's next step, once the rejections of the last one have had time to arrive."""
        if now < max(self._stepped_at + 1.5 * self._rejection_seconds, self._paused_until):
            return
        if not self._rejected_in_step:
            self.limit *= 2
        elif self.limit >= SIGNIFICANT_CHANGE * self._held:
            self._held = self.limit
            self.limit += max(self.limit, SMALLEST_TRIAL)
        else:
            self._end_ramp()
        self._stepped_at, self._rejected_in_step = now, False

    def _has_room(self) -> bool:
        most = min(self.limit, self._ceiling, self.most_connections)
        return self.in_flight + 1 <= most and time.monotonic() >= self._paused_until

    def _enter(self, lane: Lane) -> None:
        lane.in_flight += 1
        self.in_flight += 1

    def _admit(self) -> None:
        passed_over = 0
        while self._waiting and passed_over < len(self._lanes) and self._has_room():
            lane = self._lanes[0]
            self._lanes.rotate(-1)
            if not lane.waiting or lane.in_flight >= lane.ceiling:
                passed_over += 1
                continue
            turn, passed_over = lane.waiting.popleft(), 0
            self._waiting -= 1
            if turn.cancelled():
                self._retire_if_idle(lane)
            else:
                self._enter(lane)
                turn.set_result(None)

    def _retire_if_idle(self, lane: Lane) -> None:
        """All lanes together stay under the highest ceiling among those in use."""
        if not lane.in_flight and not lane.waiting:
            self._lanes.remove(lane)
            self._ceiling = max((each.ceiling for each in self._lanes), default=0)

    def _schedule(self, delay: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay, self._tick, time.monotonic(), time.thread_time())

    def _tick(self, since: float, cpu_before: float) -> None:
        # While replies keep this thread busy, more connections would only slow it.
        keeps_up = self._succeeded_at < since or time.thread_time() - cpu_before < 0.5 * (time.monotonic() - since)
        if self._waiting and keeps_up and self._successes_until_ramp <= 0 and self.in_flight + 1 > self.limit:
            self._ramp(time.monotonic())
        self._admit()
        self._timer = None
        if self._waiting:
            self._schedule(RAMP_STEP)


class Pace:
    """Spreads an allowance evenly over each minute, as providers enforce theirs."""

    def __init__(self, per_minute: float) -> None:
        self._seconds_each = 60 / per_minute
        self._free_at = 0.0
        self._turn = asyncio.Lock()

    async def take(self, amount: float) -> None:
        async with self._turn:
            # A little credit makes up for timers that fire late.
            self._free_at = max(self._free_at, time.monotonic() - 0.05)
            await asyncio.sleep(self._free_at - time.monotonic())
            self._free_at += amount * self._seconds_each

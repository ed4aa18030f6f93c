"""Finding how many calls a server takes at once, and pacing them."""

import asyncio
import sys
import time
from collections import deque

INITIAL_LIMIT = 32
FIRST_RAMP_STEP, RAMP_STEP = 0.04, 0.02
GROWTH_PER_SUCCESS = 1 / 32
SHORTEST_PAUSE = 0.1


class Lane:
    """One backend's share of a limiter. Lanes take turns, so a policy's queue does not hold up the judge's."""

    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.in_flight = 0
        self.waiting: deque[asyncio.Future[None]] = deque()


class Limiter:
    """A limit on calls in flight that follows the server's capacity.

    Until the server pushes back, the limit doubles every few milliseconds: a rejection comes much sooner than a reply.
    A rejection cuts it to the calls still in flight, which is what the server has just shown that it holds. Successes
    raise it slowly, so about one call in thirty tests for more room.
    """

    def __init__(self) -> None:
        self.limit: float = INITIAL_LIMIT
        self.most_connections = sys.maxsize
        self._in_flight = self._waiting = 0
        self._lanes: deque[Lane] = deque()
        self._ceiling = 0
        self._background = _BackgroundRejections()
        self._successes_until_ramp = 0
        self._paused_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def fullness(self) -> float:
        return (self._in_flight + self._waiting) / self.limit

    async def acquire(self, lane: Lane, urgent: bool = False) -> None:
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
        self._in_flight -= 1
        lane.in_flight -= 1
        self._retire_if_idle(lane)
        self._admit()

    def succeeded(self) -> None:
        """A call was served. Call before `release`."""
        if self._waiting and self._in_flight + 1 > self.limit:
            self._successes_until_ramp -= 1
            self.limit += GROWTH_PER_SUCCESS + self._background.rate
            self._background.note_success(self.limit)

    def overloaded(self, retry_after: float | None) -> None:
        """A call was rejected or timed out. Call before `release`."""
        self.limit = max(1, min(self.limit, self._in_flight - 1 + self.limit % 1))
        self._successes_until_ramp = max(128, 4 * int(self.limit))
        if self._in_flight == 1:  # Even one call is too many, so the server limits the rate and not the load.
            self.pause(max(retry_after or 0, SHORTEST_PAUSE))
            self.restart_ramp()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def restart_ramp(self) -> None:
        self._successes_until_ramp = 0

    def _has_room(self) -> bool:
        most = min(self.limit, self._ceiling, self.most_connections)
        return self._in_flight + 1 <= most and time.monotonic() >= self._paused_until

    def _enter(self, lane: Lane) -> None:
        lane.in_flight += 1
        self._in_flight += 1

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
        # While this thread is the bottleneck, more connections would only slow it.
        idle = time.thread_time() - cpu_before < 0.5 * (time.monotonic() - since)
        if self._waiting and idle and self._successes_until_ramp <= 0 and self._in_flight + 1 > self.limit:
            self.limit *= 2
        self._admit()
        self._timer = None
        if self._waiting:
            self._schedule(RAMP_STEP)


class _BackgroundRejections:
    """Estimates the rejections for each success that have nothing to do with our load, so that growth can offset them.

    Cutting the limit to a server's capacity ends its rejections. A limit that falls round after round is not helping.
    """

    def __init__(self) -> None:
        self.rate = 0.0
        self._successes = 0
        self._limit_at_start = self._last_fall = 0.0

    def note_success(self, limit: float) -> None:
        self._successes += 1
        if self._successes >= max(limit, 16):
            fall = (self._limit_at_start - limit) / self._successes
            self.rate = min(0.98 * self.rate + 1.5 * max(min(fall, self._last_fall), 0), 1)
            self._successes, self._limit_at_start, self._last_fall = 0, limit, fall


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

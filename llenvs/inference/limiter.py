"""Finding how many calls a server takes at once, and pacing them."""

import asyncio
import time
from collections import deque

INITIAL_LIMIT = 32
FIRST_RAMP_STEP, RAMP_STEP = 0.04, 0.02
GROWTH_PER_SUCCESS = 1 / 32
SHORTEST_PAUSE = 0.1


class Limiter:
    """A limit on calls in flight that follows the server's capacity.

    Until the server pushes back, the limit doubles every few milliseconds: a rejection comes much sooner than a reply.
    A rejection cuts it to the calls still in flight, which is what the server has just shown that it holds. Successes
    raise it slowly, so about one call in thirty tests for more room.
    """

    def __init__(self) -> None:
        self.limit: float = INITIAL_LIMIT
        self.in_flight = 0
        self._waiting: deque[tuple[asyncio.Future[int], int]] = deque()
        self._successes_until_ramp = 0
        self._paused_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def fullness(self) -> float:
        return (self.in_flight + len(self._waiting)) / self.limit

    async def acquire(self, ceiling: int, urgent: bool = False) -> int:
        """Wait until fewer than `ceiling` calls are in flight and the limit allows one more. Returns the new load."""
        if not self._waiting and self._has_room(ceiling):
            self.in_flight += 1
            return self.in_flight
        turn: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if urgent else self._waiting.append)((turn, ceiling))
        if self._timer is None:
            self._schedule(FIRST_RAMP_STEP)
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self.in_flight -= 1
        self._admit()

    def succeeded(self, load: int) -> None:
        """A call sent at `load` was served. Call before `release`."""
        if self._waiting:
            self._successes_until_ramp -= 1
            if load > self.limit:  # The server did hold that many, so the last cut was not about load.
                self.limit += 1
            elif self.in_flight + 1 > self.limit:
                self.limit += GROWTH_PER_SUCCESS

    def overloaded(self, retry_after: float | None) -> None:
        """A call was rejected or timed out. Call before `release`."""
        self.limit = max(1, min(self.limit, self.in_flight - 1))
        self._successes_until_ramp = max(128, 4 * int(self.limit))
        if self.in_flight == 1:  # Even one call is too many, so the server limits the rate and not the load.
            self.pause(max(retry_after or 0, SHORTEST_PAUSE))
            self.restart_ramp()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def restart_ramp(self) -> None:
        self._successes_until_ramp = 0

    def _has_room(self, ceiling: int) -> bool:
        return self.in_flight < ceiling and self.in_flight + 1 <= self.limit and time.monotonic() >= self._paused_until

    def _admit(self) -> None:
        while self._waiting:
            turn, ceiling = self._waiting[0]
            if not turn.done():
                if not self._has_room(ceiling):
                    return
                self.in_flight += 1
                turn.set_result(self.in_flight)
            self._waiting.popleft()

    def _schedule(self, delay: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay, self._tick, time.monotonic(), time.thread_time())

    def _tick(self, since: float, cpu_before: float) -> None:
        # While this thread is the bottleneck, more connections would only slow it.
        idle = time.thread_time() - cpu_before < 0.5 * (time.monotonic() - since)
        if self._waiting and idle and self._successes_until_ramp <= 0 and self.in_flight + 1 > self.limit:
            self.limit = max(self.limit, min(2 * self.limit, self._waiting[0][1]))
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

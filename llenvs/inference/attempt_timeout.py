"""Ending one try at a call, by a timer or at the request of the health check."""

import asyncio
from typing import Self


class AttemptTimeout:
    """A `with` block that raises `TimeoutError` once it is interrupted, or after `timeout` seconds.

    It does the work of `asyncio.timeout` at less cost, since it needs no coroutine and usually no timer.

    Args:
        sent_at: When it began, on the clock of `time.monotonic`.
        wait_factor: How many times the usual wait it gets before it is taken to be stuck.
    """

    __slots__ = ("_earlier_cancels", "_interrupted", "_task", "_timer", "sent_at", "wait_factor")

    def __init__(self, sent_at: float, wait_factor: float, timeout: float | None) -> None:
        task = asyncio.current_task()
        assert task is not None
        self.sent_at, self.wait_factor = sent_at, wait_factor
        self._task, self._earlier_cancels, self._interrupted = task, task.cancelling(), False
        self._timer = task.get_loop().call_later(timeout, self.interrupt) if timeout else None

    def interrupt(self) -> None:
        """End the block. Call it only while the block is waiting."""
        if not self._interrupted:
            self._interrupted = True
            self._task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
        # If the caller has cancelled the task as well, that cancellation goes on.
        if self._interrupted and self._task.uncancel() <= self._earlier_cancels and kind is asyncio.CancelledError:
            raise TimeoutError from None

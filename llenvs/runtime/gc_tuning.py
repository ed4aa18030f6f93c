"""Keeping Python's cycle collector from doubling the cost of a large batch.

Thousands of calls in flight are thousands of young, living objects. At its default threshold the collector walks them,
and then the whole heap, again and again, and frees nothing. So while a batch of 64 or more is under way, its first
threshold is raised to 250,000. It is put back afterwards.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SMALLEST_BATCH = 64
THRESHOLD = 250_000

_lock = threading.Lock()
_batches = 0
_usual = gc.get_threshold()


@contextmanager
def less_frequent_gc(rows: int) -> Iterator[None]:
    """Collect less often while any large batch is under way. The process's own setting is put back afterwards."""
    global _batches, _usual
    if rows < SMALLEST_BATCH:
        yield
        return
    with _lock:
        if not _batches:
            _usual = gc.get_threshold()
            gc.set_threshold(_usual[0] and max(_usual[0], THRESHOLD), *_usual[1:])
        _batches += 1
    try:
        yield
    finally:
        with _lock:
            _batches = max(_batches - 1, 0)
            if not _batches:
                gc.set_threshold(*_usual)


def _forget_parent() -> None:
    global _batches, _lock
    if _batches:
        gc.set_threshold(*_usual)
    _batches, _lock = 0, threading.Lock()


os.register_at_fork(after_in_child=_forget_parent)

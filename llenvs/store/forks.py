"""Keeping a fork from catching SQLite at work in another thread.

SQLite keeps one record of each open file's locks for the whole process, behind mutexes of its own. A child that
inherits the record waits for a writer that it does not have, or trusts locks that it does not hold, and either way
loses rows. One that inherits a locked mutex hangs at its first connection.
"""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable

no_fork = threading.RLock()
"""Held to keep the process from forking while any other connection is in use."""


class _Slot:
    """A connection and its lock. It outlives its owner, or the garbage collector would close it during a fork."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: sqlite3.Connection | None = None

    def close(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None

    def discard(self) -> None:
        # Only a fork can hold the lock now, and it closes the connection itself. Waiting here could deadlock with it.
        if self.lock.acquire(blocking=False):
            self.close()
            self.lock.release()
        _slots.discard(self)


_slots: set[_Slot] = set()
_held: list[_Slot] = []


class ForkSafeConnection:
    """Lends a connection to a `with` block. A fork waits for the block to end, and the next block connects afresh.

    The connection is closed when this object is dropped.
    """

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect, self._slot = connect, _Slot()
        with no_fork:
            _slots.add(self._slot)
        weakref.finalize(self, self._slot.discard).atexit = False

    def __enter__(self) -> sqlite3.Connection:
        slot = self._slot
        slot.lock.acquire()
        try:
            slot.connection = slot.connection or self._connect()
        except BaseException:
            slot.lock.release()
            raise
        return slot.connection

    def __exit__(self, *_: object) -> None:
        self._slot.lock.release()


def _before_fork() -> None:
    no_fork.acquire()
    for slot in list(_slots):
        slot.lock.acquire()
        _held.append(slot)
        slot.close()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    no_fork.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)

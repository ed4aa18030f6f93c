"""Writing records off the event loop, many to a transaction."""

import asyncio
import math
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from llenvs.runtime.bridge import at_exit, process_local, run_sync
from llenvs.store.forks import ForkSafeConnection, no_fork
from llenvs.store.key_filter import KeyFilter
from llenvs.store.parts import own_file
from llenvs.store.peers import PeerReplies
from llenvs.store.records import StepRecord
from llenvs.store.rows import RowWriter, insert
from llenvs.store.schema import StoreError, StoreFullError, connect, locate
from llenvs.text import to_json


@dataclass
class _Changes:
    steps: list[StepRecord] = field(default_factory=list)
    replies: dict[bytes, str | None] = field(default_factory=dict)
    """None removes a reply."""
    meta: dict[str, Any] = field(default_factory=dict)
    replaced: list[str] = field(default_factory=list)


class Store:
    """This process's handle on one file. Other processes on this machine may write to the file too.

    Records added while a write is under way go together in the next one. Use it from the background loop.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader = ForkSafeConnection(partial(connect, path, create=True))
        self._writer = ForkSafeConnection(partial(connect, path, create=True))
        with self._writer:
            self._file = path.stat()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="llenvs-store")
        self._queued, self._being_written = _Changes(), _Changes()
        self._next_write: asyncio.Task[StoreError | None] | None = None
        self._last_write: asyncio.Task[StoreError | None] | None = None
        self._rows: RowWriter | None = None
        self._peers: PeerReplies | None = None
        self._reply_keys: KeyFilter | None = None
        self._last_earlier_reply = math.inf
        self._max_bytes: int | None = None
        self._is_log = False
        self._writing_since = math.inf

    @staticmethod
    def at(path: str | os.PathLike[str]) -> "Store":
        stores, file = process_local(_open_stores), locate(path)
        store = stores.get(file)
        if store is None or not (file.exists() and os.path.samestat(file.stat(), store._file)):  # It was deleted.
            store = stores[file] = Store(file)
        return store

    @staticmethod
    def for_cache(path: str | os.PathLike[str]) -> "Store":
        """This machine's file of a cache. It also gives the replies in the other machines' files."""
        store = Store.at(own_file(file := locate(path)))
        store._peers = store._peers or PeerReplies(file, store.path)
        return store

    @staticmethod
    def for_log(file: Path, part: str | None, max_bytes: int | None) -> "Store":
        """This machine's file of a log, or of its `part`, which stops growing at `max_bytes`."""
        store = Store.at(own_file(file, part))
        store._is_log, store._max_bytes, store._rows = True, max_bytes or store._max_bytes, None
        return store

    @contextmanager
    def only_writer(self) -> Iterator[None]:
        """Promise that no other process adds replies meanwhile. One that is absent is then known with no query."""
        keys = KeyFilter(self._queued.replies | self._being_written.replies)
        with self._reading() as db:
            keys.update(key for (key,) in db.execute("SELECT key FROM replies"))
            (last,) = db.execute("SELECT coalesce(max(rowid), 0) FROM replies").fetchone()
        self._reply_keys, self._last_earlier_reply = keys, last
        try:
            yield
        finally:
            self._reply_keys, self._last_earlier_reply = None, math.inf

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._reader as db:
                yield db
        except sqlite3.Error as error:
            raise StoreError(f"Cannot read {self.path}: {error}.") from error

    @property
    def backlog(self) -> int:
        return len(self._queued.steps) + len(self._queued.replies)

    @property
    def stalled(self) -> bool:
        """Whether the write under way has taken over a second, as it does when another process holds the file."""
        return time.monotonic() - self._writing_since > 1

    def forget_reply(self, key: bytes) -> None:
        self.add(replies=[(key, None)])
        if self._peers is not None:
            self._peers.forget(key)

    def reply(self, key: bytes) -> str | None:
        if self._reply_keys is not None and self._peers is None and key not in self._reply_keys:
            return None
        for changes in (self._queued, self._being_written):
            if key in changes.replies:
                return changes.replies[key]
        with self._reading() as db:
            row = db.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
        return row[0] if row else self._peers.get(key) if self._peers else None

    def is_earlier_reply(self, key: bytes) -> bool:
        """Whether the reply under `key` was written before `only_writer` began, and not added again since."""
        query = "SELECT 1 FROM replies WHERE key = ? AND rowid <= ?"
        with self._reading() as db:
            return db.execute(query, (key, self._last_earlier_reply)).fetchone() is not None

    def add(
        self,
        steps: Sequence[StepRecord] = (),
        replies: Sequence[tuple[bytes, str | None]] = (),
        meta: Mapping[str, Any] | None = None,
        replacing: Sequence[str] = (),
    ) -> "asyncio.Task[StoreError | None]":
        """Queue records, and the removal of the episodes that they are `replacing`.

        The task, shared with other callers, ends once they are committed, or gives the reason why they are not.
        """
        queued = self._queued
        queued.steps += steps
        queued.replaced += replacing
        for key, reply in replies:
            queued.replies[key] = reply
            if self._reply_keys is not None:
                self._reply_keys.add(key)
        if meta:
            queued.meta |= meta
        if self._next_write is None:
            self._next_write = self._last_write = asyncio.create_task(self._write_after(self._last_write))
        return self._next_write

    async def _write_after(self, previous: "asyncio.Task[StoreError | None] | None") -> StoreError | None:
        if previous is not None:
            await previous
        changes, self._queued, self._next_write = self._queued, _Changes(), None
        self._writing_since, self._being_written = time.monotonic(), changes
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._write, changes)
        except RuntimeError:  # The interpreter is exiting, and has stopped its threads.
            return self._write(changes)
        finally:
            self._writing_since, self._being_written = math.inf, _Changes()

    def _write(self, changes: _Changes) -> StoreError | None:
        try:
            with self._writer as db, db:
                if (rows := self._rows) is None or rows.connection is not db:
                    _limit_size(db, self._max_bytes)
                    rows = self._rows = RowWriter(db, lasting=self._is_log)
                db.execute("BEGIN IMMEDIATE")
                insert(db, "replies", [each for each in changes.replies.items() if each[1]], "OR REPLACE")
                if forgotten := [(key,) for key, reply in changes.replies.items() if reply is None]:
                    db.executemany("DELETE FROM replies WHERE key = ?", forgotten)
                insert(db, "meta", [(key, to_json(value)) for key, value in changes.meta.items()], "OR REPLACE")
                if changes.replaced:
                    _remove(db, changes.replaced)
                if changes.steps:
                    rows.write(changes.steps)
        except Exception as error:
            self._rows = None
            kind = StoreFullError if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL else StoreError
            return kind(f"Cannot write to {self.path}: {error}.")
        return None

    async def _finish(self) -> None:
        """Wait for what is queued, and move it to the main file, which is all that other machines read."""
        if self._last_write is not None and self.path.exists():
            await self._last_write
            with suppress(sqlite3.Error, StoreError), self._writer as db:
                db.execute("PRAGMA wal_checkpoint")


def check_writable(path: str | os.PathLike[str], part: str | None = None) -> None:
    """Make this machine's file of a log or cache, so that a bad path is reported before any work is done."""
    with no_fork:
        connect(own_file(locate(path), part), create=True).close()


def _limit_size(db: sqlite3.Connection, max_bytes: int | None) -> None:
    if max_bytes is not None:
        pages = max_bytes // db.execute("PRAGMA page_size").fetchone()[0]
        db.execute(f"PRAGMA max_page_count = {pages - pages // 8 or 1}")  # An eighth is for the write-ahead file.
        db.execute(f"PRAGMA wal_autocheckpoint = {min(pages // 16 + 1, 1000)}")
        db.execute(f"PRAGMA journal_size_limit = {max_bytes // 16}")


def _remove(db: sqlite3.Connection, episodes: list[str]) -> None:
    steps = "SELECT id FROM steps WHERE episode IN (SELECT value FROM json_each(?))"
    for table, column in (("calls", "step"), ("signals", "step"), ("conversations", "step"), ("steps", "id")):
        db.execute(f"DELETE FROM {table} WHERE {column} IN ({steps})", (to_json(episodes),))


def _open_stores() -> "WeakValueDictionary[Path, Store]":
    stores: WeakValueDictionary[Path, Store] = WeakValueDictionary()

    async def finish() -> None:
        await asyncio.gather(*[store._finish() for store in stores.values()])

    at_exit(finish)
    Finalize(None, lambda: run_sync(finish()), exitpriority=0)  # A child of multiprocessing skips `atexit`.
    return stores

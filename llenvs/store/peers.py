"""Reading the replies that other machines have cached under the same path."""

import math
import sqlite3
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from llenvs.store.forks import ForkSafeConnection
from llenvs.store.parts import find_parts

REFRESH_SECONDS = 10.0
# The key is checked on the row itself, since the file may change between reading its index and reading its table.
_QUERY = "SELECT reply FROM replies WHERE rowid = (SELECT rowid FROM replies WHERE key = :key) AND +key = :key"


class PeerReplies:
    """The replies in the files of `cache` other than `own`. They are read without locks, so any error is a miss."""

    def __init__(self, cache: Path, own: Path) -> None:
        self._cache, self._own = cache, own
        self._connections: list[ForkSafeConnection] = []
        self._forgotten: set[bytes] = set()
        self._opened = -math.inf

    def get(self, key: bytes) -> str | None:
        if time.monotonic() - self._opened > REFRESH_SECONDS:
            self._reopen()
        for connection in self._connections if key not in self._forgotten else ():
            with suppress(sqlite3.Error), connection as db:
                for (reply,) in db.execute(_QUERY, {"key": key}).fetchall():
                    return str(reply)
        return None

    def forget(self, key: bytes) -> None:
        if self._connections:
            self._forgotten.add(key)

    def _reopen(self) -> None:
        self._connections, self._opened = [], time.monotonic()
        for file in {self._cache, *find_parts(self._cache)} - {self._own}:
            uri = f"{file.as_uri()}?mode=ro&immutable=1"
            connection = ForkSafeConnection(partial(sqlite3.connect, uri, uri=True, check_same_thread=False))
            with suppress(sqlite3.Error), connection:  # A file that does not open is left out.
                self._connections.append(connection)

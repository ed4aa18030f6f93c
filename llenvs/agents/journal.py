"""The results of a run's tool calls, kept so that replaying an episode does not repeat their side effects."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from llenvs.runtime.context import current_context
from llenvs.store import StoreError
from llenvs.store.forks import no_fork

FILE = "tool_calls.db"
_TABLE = "CREATE TABLE IF NOT EXISTS calls (key TEXT PRIMARY KEY, status TEXT, result TEXT)"


class CallJournal:
    """A call is written down before it starts, so that one which a crash cut short is known too."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def of_current_run() -> "CallJournal | None":
        store = current_context().reply_store
        return None if store is None else CallJournal(Path(store.path).with_name(FILE))

    def begin(self, key: str) -> tuple[str | None, str] | None:
        """Note a new call, or give the status and result of an old one. The status is None if it never finished."""
        with self._connection() as connection:
            if connection.execute("INSERT OR IGNORE INTO calls VALUES (?, NULL, '')", (key,)).rowcount:
                return None
            status, result = connection.execute("SELECT status, result FROM calls WHERE key = ?", (key,)).fetchone()
            return status, result

    def finish(self, key: str, status: str, result: str) -> None:
        with self._connection() as connection:
            connection.execute("UPDATE calls SET status = ?, result = ? WHERE key = ?", (status, result, key))

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with no_fork, closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
                connection.execute("PRAGMA synchronous = OFF")  # It outlives the process, without waiting for the disk.
                connection.execute(_TABLE)
                yield connection
        except sqlite3.Error as error:
            raise StoreError(f"Cannot record a tool call in {self.path}: {error}.") from None

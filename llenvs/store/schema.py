"""Opening a store, and bringing its tables up to date."""

import os
import sqlite3
from pathlib import Path

from llenvs.errors import InputError, LlenvsError
from llenvs.store.parts import find_parts, join_parts

FILE_NAME = "run.db"
APPLICATION_ID = 0x6C6C6576

# Append only: a file's user_version is the number of these that it has had.
MIGRATIONS = [
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL);
    CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT NOT NULL);
    CREATE TABLE steps (
        id INTEGER PRIMARY KEY, episode TEXT NOT NULL, environment TEXT NOT NULL, task_index INTEGER,
        turn INTEGER NOT NULL, done INTEGER NOT NULL, prompt_id INTEGER NOT NULL, response_id INTEGER NOT NULL,
        reference TEXT, truncated INTEGER NOT NULL, reward REAL NOT NULL, failed INTEGER NOT NULL,
        time REAL NOT NULL, extra TEXT NOT NULL
    );
    CREATE INDEX steps_by_episode ON steps (episode);
    CREATE TABLE signals (
        step INTEGER NOT NULL, position INTEGER NOT NULL, name TEXT NOT NULL, type TEXT NOT NULL, reward REAL,
        weight REAL NOT NULL, failed INTEGER NOT NULL, error TEXT, feedback_id INTEGER, metadata TEXT NOT NULL,
        PRIMARY KEY (step, position)
    ) WITHOUT ROWID;
    CREATE TABLE calls (
        step INTEGER NOT NULL, position INTEGER NOT NULL, number INTEGER NOT NULL, model TEXT NOT NULL,
        system_prompt_id INTEGER, head_id INTEGER NOT NULL, middle_id INTEGER NOT NULL, tail_id INTEGER NOT NULL,
        reply_id INTEGER, finish_reason TEXT, error TEXT, prompt_tokens INTEGER NOT NULL,
        completion_tokens INTEGER NOT NULL, cost REAL, latency REAL NOT NULL, cached INTEGER NOT NULL,
        PRIMARY KEY (step, position, number)
    ) WITHOUT ROWID;
    CREATE TABLE batches (
        name TEXT PRIMARY KEY, backend TEXT NOT NULL, size INTEGER NOT NULL, time REAL NOT NULL, clue TEXT NOT NULL,
        id TEXT, ended INTEGER NOT NULL, unread INTEGER NOT NULL
    );
    CREATE TABLE batch_calls (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB NOT NULL, max_tokens INTEGER NOT NULL,
        tries INTEGER NOT NULL DEFAULT 0, reserved REAL NOT NULL DEFAULT 0, fields TEXT NOT NULL DEFAULT '',
        batch TEXT, line INTEGER, reply TEXT, error_kind TEXT, error TEXT, counted INTEGER NOT NULL DEFAULT 0,
        UNIQUE (key, max_tokens)
    );
    CREATE INDEX batch_calls_by_line ON batch_calls (batch, line) WHERE batch IS NOT NULL;
    CREATE TABLE labels (
        episode TEXT NOT NULL, rater TEXT NOT NULL, response TEXT NOT NULL, value REAL NOT NULL,
        low REAL NOT NULL, high REAL NOT NULL, time REAL NOT NULL, PRIMARY KEY (episode, rater)
    );
    CREATE VIEW episode_steps AS
        SELECT steps.*, prompt.text AS prompt, response.text AS response FROM steps
        JOIN texts AS prompt ON prompt.id = prompt_id JOIN texts AS response ON response.id = response_id;
    CREATE VIEW judge_calls AS
        SELECT calls.*, system.text AS system_prompt, head.text || middle.text || tail.text AS prompt,
            reply.text AS reply FROM calls
        JOIN texts AS head ON head.id = head_id JOIN texts AS middle ON middle.id = middle_id
        JOIN texts AS tail ON tail.id = tail_id LEFT JOIN texts AS system ON system.id = system_prompt_id
        LEFT JOIN texts AS reply ON reply.id = reply_id
    """,
]


class StoreError(LlenvsError):
    """A store could not be read or written."""


class StoreFullError(StoreError):
    """The disk, or the size allowed, has no more room."""


def locate(path: str | os.PathLike[str]) -> Path:
    """The database at `path`, which is the file itself or a run's folder."""
    path = Path(path).expanduser().absolute()
    return path / FILE_NAME if path.is_dir() else path


def connect(path: str | os.PathLike[str], *, create: bool = False) -> sqlite3.Connection:
    """A connection in autocommit mode, with the schema current. Unless to `create`, it sees a log's parts too."""
    file = locate(path)
    parts = [] if create else find_parts(file)
    if not (create or parts or file.is_file()):
        raise InputError(f"There is no run or log at {path}.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(file, timeout=30, isolation_level=None, check_same_thread=False)
        if _version(connection, file) < len(MIGRATIONS):
            _migrate(connection, file)
        connection.execute("PRAGMA synchronous = NORMAL")
        if parts:
            join_parts(connection, parts)
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"Cannot open {file} as a store: {error}.") from error
    return connection


def _version(connection: sqlite3.Connection, file: Path) -> int:
    version, application, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise StoreError(f"{file} is another program's database. Choose another path.")
    if version > len(MIGRATIONS):
        raise StoreError(f"{file} was written by a newer llenvs. Upgrade to open it.")
    return int(version)


def _migrate(connection: sqlite3.Connection, file: Path) -> None:
    # The change to WAL does not wait for locks, so it is made while this connection alone holds the file.
    connection.execute("BEGIN EXCLUSIVE")
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    for script in MIGRATIONS[_version(connection, file) :]:
        for statement in script.split(";"):
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    connection.execute("COMMIT")
    connection.execute("PRAGMA locking_mode = NORMAL")
    connection.execute("PRAGMA journal_mode = WAL")

"""A log that several processes write as one file each, and that is read as one."""

import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path

_MARK = ".part-"
_STEP_TABLES = ("texts", "steps", "signals", "calls")
_IDS_OF_A_PART = 1 << 40


def part_path(file: Path, part: str) -> Path:
    name = re.sub(r"\W", "_", part)
    return file.with_name(f"{file.stem}{_MARK}{name}{file.suffix}")


def find_parts(file: Path) -> list[Path]:
    pattern = re.compile(rf"{re.escape(file.stem + _MARK)}\w+{re.escape(file.suffix)}")
    return sorted(path for path in file.parent.glob(f"*{_MARK}*") if pattern.fullmatch(path.name))


def join_parts(connection: sqlite3.Connection, parts: Sequence[Path]) -> None:
    """Hide the tables of steps behind temporary ones that hold the parts' rows too. Other tables stay writable.

    The rows are copied, since SQLite attaches at most ten files at a time.
    """
    definitions = connection.execute("SELECT type, tbl_name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
    for kind, table, sql in definitions:
        if kind == "view" or table in _STEP_TABLES:
            connection.execute(sql.replace(f"{kind.upper()} ", f"{kind.upper()} temp.", 1))
    _copy(connection, "main", 0)
    for number, part in enumerate(parts, 1):
        connection.execute("ATTACH ? AS part", (str(part),))
        if connection.execute("PRAGMA part.user_version").fetchone()[0]:  # Else its process is only just making it.
            _copy(connection, "part", number * _IDS_OF_A_PART)
        connection.execute("DETACH part")


def _copy(connection: sqlite3.Connection, source: str, offset: int) -> None:
    with connection:
        connection.execute("BEGIN")  # One snapshot, while training goes on writing.
        for table in _STEP_TABLES:
            names = [name for _, name, *_ in connection.execute(f"PRAGMA temp.table_info({table})")]
            # A negative id is a text's digest, and the same in every part.
            values = [
                f"{name} + iif({name} > 0, {offset}, 0)" if name in ("id", "step") or name.endswith("_id") else name
                for name in names
            ]
            connection.execute(f"INSERT OR IGNORE INTO temp.{table} SELECT {', '.join(values)} FROM {source}.{table}")

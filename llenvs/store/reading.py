"""Reading records back."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, cast

from llenvs.store.records import CallRecord, SignalRecord, StepRecord
from llenvs.store.schema import connect

_CALL_FIELDS = list(CallRecord.__annotations__)


def read_steps(path: str | os.PathLike[str], *, calls: bool = True) -> Iterator[StepRecord]:
    """Every step of a run or log, by environment, task, episode and turn."""
    with closing(connect(path)) as connection:
        order = "SELECT id FROM steps ORDER BY environment, task_index, episode, turn"
        for (step_id,) in connection.execute(order):
            yield read_step(connection, step_id, calls=calls)


def read_step(connection: sqlite3.Connection, step_id: int, *, calls: bool = True) -> StepRecord:
    fields = ", ".join(StepRecord._fields[:-1])
    row = connection.execute(f"SELECT {fields} FROM episode_steps WHERE id = ?", (step_id,)).fetchone()
    step = StepRecord._make((*row, _signals(connection, step_id, calls)))
    return step._replace(
        done=bool(step.done),
        truncated=bool(step.truncated),
        failed=bool(step.failed),
        reference=step.reference and json.loads(step.reference),
        extra=json.loads(row[-1]),
    )


def read_meta(connection: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in connection.execute("SELECT key, value FROM meta")}


def _signals(connection: sqlite3.Connection, step_id: int, calls: bool) -> list[SignalRecord]:
    rows = connection.execute(
        "SELECT position, name, type, reward, weight, failed, error, texts.text, metadata FROM signals "
        "LEFT JOIN texts ON texts.id = feedback_id WHERE step = ? ORDER BY position",
        (step_id,),
    ).fetchall()
    return [
        SignalRecord(
            name,
            kind,
            reward,
            weight,
            bool(failed),
            error,
            feedback,
            json.loads(metadata),
            _calls(connection, step_id, position) if calls else (),
        )
        for position, name, kind, reward, weight, failed, error, feedback, metadata in rows
    ]


def _calls(connection: sqlite3.Connection, step_id: int, position: int) -> Sequence[CallRecord]:
    query = f"SELECT {', '.join(_CALL_FIELDS)} FROM judge_calls WHERE step = ? AND position = ? ORDER BY number"
    rows = [dict(zip(_CALL_FIELDS, row, strict=True)) for row in connection.execute(query, (step_id, position))]
    return [cast(CallRecord, {**row, "cached": bool(row["cached"])}) for row in rows]

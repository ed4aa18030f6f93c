"""The scores of an environment's finished episodes, as arrays. NaN is a score that failed or does not apply."""

import sqlite3
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ScoreTable:
    steps: NDArray[np.int64]
    """Each episode's last step, in rising order."""
    turns: NDArray[np.int64]
    times: NDArray[np.float64]
    failed: NDArray[np.bool_]
    totals: NDArray[np.float64]
    """What each episode was paid in all."""
    signals: dict[str, NDArray[np.float64]]

    def __len__(self) -> int:
        return len(self.steps)


def environments(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT environment FROM steps WHERE done GROUP BY 1 ORDER BY min(id)")]


def read_scores(db: sqlite3.Connection, environment: str) -> ScoreTable:
    steps, turns, times, failed, totals = _columns(
        db.execute(
            """SELECT id, turn + 1, time, failed,
                iif(turn = 0, reward, (SELECT total(reward) FROM steps WHERE episode = last.episode))
            FROM steps AS last WHERE environment = ? AND done ORDER BY id""",
            (environment,),
        )
    )
    steps, scored = steps.astype(np.int64), np.zeros(len(steps), bool)
    signals: dict[str, NDArray[np.float64]] = {}
    rows = db.execute(
        """SELECT name, step, iif(signals.failed, NULL, signals.reward) FROM signals CROSS JOIN steps ON id = step
        WHERE environment = ? AND done AND step <= ?""",
        (environment, int(steps.max(initial=0))),  # A training run may be adding more.
    ).fetchall()
    names, owners, rewards = (np.array([row[i] for row in rows], kind) for i, kind in enumerate((object, int, float)))
    for name in dict.fromkeys(names):
        signals[name], own = np.full(len(steps), np.nan), names == name
        signals[name][np.searchsorted(steps, owners[own])] = rewards[own]
        scored |= np.isfinite(signals[name])
    totals = np.where(scored & (failed == 0), totals, np.nan)
    return ScoreTable(steps, turns.astype(np.int64), times, failed.astype(bool), totals, signals)


def _columns(cursor: sqlite3.Cursor) -> Any:
    return np.fromiter(chain.from_iterable(cursor), float).reshape(-1, len(cursor.description)).T

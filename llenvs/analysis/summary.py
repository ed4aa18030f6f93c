"""Means with their intervals, from a run or a log. A failed judgment is counted, and never averaged."""

import os
import sqlite3
from contextlib import closing
from itertools import groupby
from typing import Any, TypeAlias

from llenvs.analysis.breakdown import Breakdown, outcome_counts
from llenvs.store import connect
from llenvs.store.reading import read_meta

Summary: TypeAlias = dict[str, Any]
"""As in summary.json, which `summarize` describes."""

_SCORED = "NOT failed AND EXISTS (SELECT 1 FROM signals WHERE step = last.id AND reward IS NOT NULL)"
STEP_TOTAL = "coalesce(min(floor), sum(signals.reward * weight))"
"""SQL for the total of a step's signals, which a tripped veto sets."""


def summarize(path: str | os.PathLike[str]) -> Summary:
    """The figures of a run or a log, as summary.json holds them. `environments` maps each name to these keys:

    - `episodes` counts those that are stored, and `truncated_rate` is the share whose last response was cut off.
    - `reward` describes the returns: `mean`, `interval`, `scored`, `total`, `failed`, `blamed`, and `failed_share` and
      `blamed_share` of the stored episodes. The 95% interval takes the task as its unit. It is Student's with
      clustered errors, or Wilson's for scores of 0 and 1.
    - `signals` has the same for each signal of the last steps, without those that failed or do not apply. It adds
      `weight`, `blamed_on_response` (which leaves out a panel's members), a sample `error`, `escalated_share` and
      `usage`. A `policy` signal appears only if calls to the policy failed, and those episodes are unscored.
    - `pass_at_k` is the unbiased estimate `1 - C(n-c, k) / C(n, k)` for c passes in n attempts. An attempt passes if
      `correctness` is 1, or with no checker, if its total is 1 and every total is 0 or 1. Attempts are a run's samples,
      a file's rows with one question and reference, or a log's responses to one task at one step. A failed judgment is
      no attempt, and a task with fewer than k is left out. k is each number to 16, and then round numbers up to the
      median task's attempts. `correctness`, and each signal of only 0 and 1, also has its own.
    - `by` repeats `episodes`, `reward`, `signals`, `pass_at_k` and `truncated_rate` for the 200 most frequent values
      of each label.
    - `criteria` has the 200 criteria of each rubric that are most often unmet, with `met_rate`, `interval`, `scored`,
      `unmet` and `mean`. It counts only responses that got a verdict, and so not those that were blank, cut off,
      blamed or stopped at a gate. A criterion that describes a fault is met when the response avoids it.
    - `by_turn` has a refinement's `turn` (from 1), `mean`, `scored`, `total` and `playing`. An episode that has ended
      keeps its last score.
    - `policy_usage`, like `usage`, has `calls`, `prompt_tokens`, `completion_tokens` and `cost`.

    The labels `dataset` and `level` come from a mixture, a curriculum or reasoning-gym, or else from the row's columns
    of those names. The row's `tags` are a list, text with commas, or a mapping whose keys each become a label. The
    columns `subject`, `category`, `subset`, `difficulty`, `topic`, `domain`, `type`, `tag` and `data_source` are labels
    in any case, and so are `tag_columns`, in which a dot reaches into a nested column. A value is a number or at most
    100 characters, and a row with a list counts under each of its values. An environment of your own puts `dataset`,
    `level` and `tags` in its states' metadata. `diff`, exported tables and TRL's metrics use the same labels.
    """
    with closing(connect(path)) as connection:
        planned = read_meta(connection).get("planned", {})
        stored = [name for (name,) in connection.execute("SELECT DISTINCT environment FROM steps")]
        names = dict.fromkeys([*planned, *stored])
        environments = {name: _environment(connection, name, planned.get(name)) for name in names}
    return {"environments": environments}


def flag_low_scores(path: str | os.PathLike[str], below: float) -> list[dict[str, Any]]:
    """The scored tasks whose reward is under `below`, lowest first."""
    with closing(connect(path)) as connection:
        query = f"SELECT task_index, reward FROM steps AS last WHERE reward < ? AND {_SCORED} ORDER BY 2, 1"
        return [{"task_index": index, "reward": reward} for index, reward in connection.execute(query, (below,))]


def _environment(db: sqlite3.Connection, name: str, planned: int | None) -> dict[str, Any]:
    where = {"environment": name}
    breakdown = Breakdown(db, name)
    whole, turns = breakdown.figures(), int(breakdown.table.turns.max(initial=1))
    total = whole["episodes"] if planned is None else planned
    counts = db.execute(
        """SELECT name, max(weight), total(signals.failed), total(any_blamed AND NOT signals.failed),
            total(status = 'blamed'), max(iif(signals.failed, error, NULL)),
            avg(iif(instr(metadata, 'escalated'), json_extract(metadata, '$.escalated'), NULL))
        FROM steps JOIN signals ON step = id WHERE environment = :environment AND done
        GROUP BY name ORDER BY min(position), name""",
        where,
    ).fetchall()
    usage = {
        signal: _usage(*figures)
        for signal, *figures in db.execute(
            """SELECT name, count(*), total(prompt_tokens), total(completion_tokens), sum(cost) FROM calls
            JOIN signals USING (step, position) JOIN steps ON steps.id = step
            WHERE environment = :environment AND NOT cached GROUP BY name""",
            where,
        )
    }
    signals = {
        signal: {
            **whole["signals"][signal],
            "total": total,
            **outcome_counts(whole["episodes"], failures, any_blamed),
            "blamed_on_response": int(own_blamed),
            "weight": weight,
            "error": error,
            "escalated_share": escalated,
            "usage": usage.get(signal),
        }
        for signal, weight, failures, any_blamed, own_blamed, error, escalated in counts
        if signal in whole["signals"]  # Training may have added one since.
    }
    policy = db.execute(
        """SELECT count(*), total(json_extract(extra, '$.policy.prompt_tokens')),
            total(json_extract(extra, '$.policy.completion_tokens')), sum(json_extract(extra, '$.policy.cost'))
        FROM steps WHERE environment = :environment AND instr(extra, '"policy"')
            AND json_extract(extra, '$.policy.cached') = 0""",
        where,
    ).fetchone()
    return {
        **whole,
        "reward": {**whole["reward"], "total": total},
        "signals": signals,
        "by": breakdown.by_label(),
        "criteria": breakdown.by_criterion(),
        "by_turn": _by_turn(db, name, turns) if turns > 1 else [],
        "policy_usage": _usage(*policy) if policy[0] else None,
    }


def _usage(calls: int, prompt_tokens: float, completion_tokens: float, cost: float | None) -> dict[str, Any]:
    tokens = {"prompt_tokens": int(prompt_tokens), "completion_tokens": int(completion_tokens)}
    return {"calls": calls, **tokens, "cost": cost and round(cost, 10)}


def _by_turn(db: sqlite3.Connection, environment: str, turns: int) -> list[dict[str, Any]]:
    """The mean attempt at each turn. An episode that has ended keeps its last score, or only hard tasks would count."""
    rows = db.execute(
        f"""SELECT episode, iif(max(signals.failed) AND min(floor) IS NULL, NULL, {STEP_TOTAL}) FROM steps
        LEFT JOIN signals ON step = id WHERE environment = ? GROUP BY id ORDER BY episode, turn""",
        (environment,),
    )
    totals, scored, playing, episodes = [0.0] * turns, [0] * turns, [0] * turns, 0
    for _, steps in groupby(rows, key=lambda row: row[0]):
        scores = [score for _, score in steps]
        episodes += 1
        for turn in range(turns):
            playing[turn] += turn < len(scores)
            if (score := scores[min(turn, len(scores) - 1)]) is not None:
                totals[turn] += score
                scored[turn] += 1
    return [
        {"turn": turn, "mean": round(total / n, 10) if n else None, "scored": n, "total": episodes, "playing": active}
        for turn, (total, n, active) in enumerate(zip(totals, scored, playing, strict=True), 1)
    ]

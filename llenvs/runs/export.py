"""`llenvs export`: a run or log as a table, as preference pairs, or as each task's best response."""

import math
import os
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from llenvs.analysis.episodes import StoredRun
from llenvs.analysis.tasks import LABELS_OF_STEP, stored_labels
from llenvs.core.judge.prompts.templates import as_text
from llenvs.core.labels import LABELS, slices_of, verdicts
from llenvs.core.records import action_of, observation_of
from llenvs.errors import InputError, check_choice
from llenvs.runs.export_examples import DRAFTS, Examples
from llenvs.runs.export_files import Rows, check_target, write_rows
from llenvs.store.reading import STEPS_IN_ORDER, read_step
from llenvs.text import to_json

TABLES = ("jsonl", "csv", "parquet")
FORMATS = (*TABLES, "dpo", "sft")

_COLUMNS = {
    "environment": "string",
    "task_index": "int64",
    "episode": "string",
    "turn": "int64",
    "done": "bool",
    "step": "int64",
    "group": "string",
    "prompt": "string",
    "response": "string",
    "reference": "string",
    "reward": "double",
    "failed": "bool",
    "truncated": "bool",
}
_SIGNAL_COLUMNS = {"reward": "double", "feedback": "string", "error": "string"}
_LABELS = f"SELECT DISTINCT {LABELS_OF_STEP} FROM steps"
_RUBRICS = """SELECT DISTINCT name FROM signals WHERE instr(metadata, '"criteria"')"""
# A response has more than text if it has a turn before its last, or that turn has more than a role and content.
_HAS_TURNS = """SELECT 1 FROM conversations LEFT JOIN link_texts AS link ON link.id = turns_id
    WHERE tools_id IS NOT NULL OR previous_id IS NOT NULL
    OR (SELECT count(*) FROM json_each(label)) > 2 OR (label NOTNULL AND text ISNULL)"""


def export_run(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    format: str | None = None,
    *,
    min_reward: float | None = None,
    min_margin: float = 0.0,
    chat: bool = True,
    drafts: str = "final",
    on_row: Callable[[int, int], object] = lambda *_: None,
) -> int:
    """Write `run`, a folder or a log, to the file `out`, and return the number of rows.

    An existing file is replaced once the new one is complete.

    A table has `environment`, `task_index`, `episode`, `turn`, `done`, a trainer's `step` and `group`, `prompt`,
    `response`, `reference` (JSON if it is a list or an object), `reward`, `failed` and `truncated`. Each signal has
    `NAME.reward`, before its weight, `NAME.feedback` and `NAME.error`, and a rubric has `NAME.criteria` as JSON. Where
    the run has them, `dataset`, `level`, `tags` and `tags.COLUMN` hold the labels, joined by commas. `messages` and
    `tools` appear if a step has tools or a response is more than text, and are JSON in a CSV file. CSV is UTF-8. There,
    text that starts with `=`, `+`, `-`, `@`, a tab or a carriage return gets an apostrophe in front, unless it is a
    plain number, so that a spreadsheet does not run it. The judges' full prompts and replies stay in the store.

    "dpo" has `prompt`, `chosen`, `rejected`, `chosen_reward` and `rejected_reward`, and "sft" has `prompt`,
    `completion` and `reward`. The texts are chat messages under the run's system prompt, with tool calls and results as
    they were stored, and a `tools` column holds any schemas as JSON. In Parquet such turns have Arrow's JSON type.
    Responses are compared by their total if they share an environment, a prompt, tools, a reference and, in a log, a
    group. Rows from a trainer's evaluation or a monitor are left out, as are those on which any judge gave no verdict.
    A response that is blank, cut off or vetoed, or that only thinks, can be rejected but never chosen. A tie forms no
    pair, and nor do two copies of one text. An episode that was graded whole gives its transcript and its return.

    Args:
        format: "jsonl", "csv" or "parquet" for every step, by default as `out` ends. "dpo" for each task's best and
            worst response, or "sft" for its best, as JSONL or Parquet.
        min_reward: For "dpo" and "sft", the least that the best response must earn.
        min_margin: For "dpo", the least by which it must lead.
        chat: For "dpo" and "sft", write chat messages rather than plain text, which cannot hold several turns.
        drafts: For "dpo" and "sft", what a refinement gives. "final" is the task's best final draft, as it was written,
            which "dpo" sets against its worst first draft, so one sample is enough. "first" compares first drafts.
            Both use a draft's own total, with no discount. "all" compares returns, and gives every turn with the
            feedback between them. Where an environment's later turns are not drafts, "final" gives the first turn.
        on_row: Is told the number of rows written and their total.
    """
    if format is not None:
        check_choice("export format", format, FORMATS)
    endings = TABLES if format is None else [format] if format in TABLES else ["jsonl", "parquet"]
    target = check_target(out, [f".{ending}" for ending in endings], run)
    check_choice("drafts setting", drafts, DRAFTS)
    if ((min_reward is not None or drafts != "final") and format not in ("dpo", "sft")) or (
        min_margin and format != "dpo"
    ):
        raise InputError(
            "min_reward is for the dpo and sft formats, as is drafts, and min_margin for dpo. Leave it out."
        )
    if not min_margin >= 0 or math.isnan(min_reward or 0):
        raise InputError("min_margin must be a number of at least 0, and min_reward a number.")
    with closing(StoredRun(run)) as stored:
        stored.connection.execute("BEGIN")  # One snapshot of a log that is still being written.
        source: Examples | _Table
        if format in ("dpo", "sft"):
            least = -math.inf if min_reward is None else min_reward
            if not (source := Examples(stored, least, min_margin if format == "dpo" else None, chat, drafts)):
                need = "two different responses with different rewards" if format == "dpo" else "a whole response"
                raise InputError(
                    f"No task in {run} has {need} within the limits. Run with more `samples`, or relax them."
                )
        else:
            source = _Table(stored.connection)
        return write_rows(target, _counted(source.rows(), len(source), on_row), source.schema)


def _counted(rows: Rows, total: int, on_row: Callable[[int, int], object]) -> Rows:
    for count, row in enumerate(rows, 1):
        yield row
        on_row(count, total)


def _label_cells(labels: Mapping[str, Any]) -> dict[str, str]:
    cells: dict[str, list[str]] = {}
    for name, value in slices_of(labels):
        cells.setdefault(name if name in LABELS else f"tags.{name}", []).append(value)
    return {column: ", ".join(values) for column, values in cells.items()}


class _Table:
    """A row for each step. It has labels, criteria, `messages` and `tools` only if some step needs them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        names = db.execute("SELECT name FROM signals GROUP BY name ORDER BY min(position), name")
        rubrics = {name for (name,) in db.execute(_RUBRICS)}
        labels = (_label_cells(stored_labels(each)) for (each,) in db.execute(_LABELS))
        self._optional = dict.fromkeys(sorted({column for cells in labels for column in cells}), "string")
        for (name,) in names:
            parts = _SIGNAL_COLUMNS | ({"criteria": "string"} if name in rubrics else {})
            self._optional |= {f"{name}.{part}": kind for part, kind in parts.items()}
        self._db, self._has_turns = db, db.execute(_HAS_TURNS).fetchone() is not None

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM steps").fetchone()[0])

    def schema(self) -> Any:
        import pyarrow as pa

        turns = dict.fromkeys(["messages", "tools"], pa.list_(pa.json_())) if self._has_turns else {}
        return pa.schema({**_COLUMNS, **self._optional, **turns})

    def rows(self) -> Rows:
        for (step_id,) in self._db.execute(STEPS_IN_ORDER):
            step = read_step(self._db, step_id, calls=False)
            row = {name: getattr(step, name, None) for name in _COLUMNS} | dict.fromkeys(self._optional)
            row |= _label_cells(step.extra)
            number, group = step.extra.get("step"), step.extra.get("group")
            row |= {"step": number if isinstance(number, int) else None, "group": None if group is None else str(group)}
            row["reference"] = None if step.reference is None else as_text(step.reference)
            # A placeholder would pass for a score in whatever reads the table.
            row["reward"] = None if step.failed else step.reward
            for signal in step.signals:
                row[f"{signal.name}.reward"] = None if signal.failed else signal.reward
                row[f"{signal.name}.feedback"] = None if signal.error else signal.feedback
                row[f"{signal.name}.error"] = signal.error
                if not signal.failed and (found := list(verdicts(signal.metadata.get("criteria")))):
                    row[f"{signal.name}.criteria"] = to_json(
                        {name: {"met": met, "score": score} for name, met, score in found}
                    )
            if self._has_turns:
                row["messages"] = [*observation_of(step).as_messages(), *action_of(step).original.messages]
                row["tools"] = list(step.tools)
            yield row

"""A run or a log as episodes: what was asked, and the answer that was graded."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from llenvs.analysis.summary import STEP_TOTAL
from llenvs.core.inputs import response_key, restored
from llenvs.core.records import graded_action_of, observation_of
from llenvs.core.state import Action, Hidden, Observation, State
from llenvs.errors import InputError
from llenvs.files import is_row_file
from llenvs.store import StepRecord, connect
from llenvs.store.parts import find_parts
from llenvs.store.reading import read_step
from llenvs.store.schema import locate

POLICY = "policy"
"""Names the signal of a failed call to the policy, and the key of `extra` that holds the policy's usage."""
_SQLITE = b"SQLite format 3\0"


class MissingRow(Mapping[str, Any]):
    """Stands for the columns that a store lacks. Reading it raises, since an empty row would give a wrong score.

    It is false, so code for which columns are optional reads `row or {}`.
    """

    def __init__(self, advice: str) -> None:
        self._problem = f"A reward reads a task's columns, which a run or a log does not store. {advice}"

    def __len__(self) -> int:
        return 0

    def __getitem__(self, column: str) -> Any:
        raise InputError(self._problem)

    def __iter__(self) -> Iterator[str]:
        raise InputError(self._problem)


class Episode(NamedTuple):
    id: int
    """The id of its last step."""
    question: Observation
    answer: Action
    """Its thinking is split off as it was then. `answer.original` is what the agent wrote."""
    last: StepRecord

    @property
    def state(self) -> State:
        """The task, as a reward takes it. A store keeps the reference, but not the task's other columns."""
        last = self.last
        tasks = f"the same tasks under the config's `environments:` with the name or label {last.environment!r}"
        row = MissingRow(f"Leave that reward out, or list {tasks}.")
        return State(self.question, Hidden(restored(last.reference, last.extra), row))


def is_store(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a run or a log, and not a file of rows."""
    if find_parts(file := locate(path)):
        return True
    if not os.path.isfile(file) or not os.access(file, os.R_OK) or is_row_file(file):
        return False
    with file.open("rb") as opened:
        return opened.read(len(_SQLITE)) == _SQLITE


class StoredRun:
    """Reads the episodes of a run or a log."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.connection = connect(path)

    def close(self) -> None:
        self.connection.close()

    @property
    def judges(self) -> list[str]:
        """The names of the signals for which a model was asked."""
        query = "SELECT name FROM calls JOIN signals USING (step, position) GROUP BY name ORDER BY min(position), name"
        return [name for (name,) in self.connection.execute(query)]

    def last_steps(self) -> list[int]:
        """The last step of each finished episode in which the policy answered, in the order of storing."""
        query = """SELECT id FROM steps WHERE done AND NOT (
            failed AND EXISTS (SELECT 1 FROM signals WHERE step = id AND name = ? AND signals.failed)) ORDER BY id"""
        return [step for (step,) in self.connection.execute(query, (POLICY,))]

    def episode(self, last_step: int) -> Episode:
        """The episode up to a step. What the step graded answers the first observation; a plain turn, its own."""
        first = last = read_step(self.connection, last_step, calls=False)
        if last.graded is not None and last.turn:
            query = "SELECT id FROM steps WHERE episode = ? ORDER BY turn LIMIT 1"
            first = read_step(self.connection, *self.connection.execute(query, (last.episode,)).fetchone(), calls=False)
        return Episode(last_step, observation_of(first), graded_action_of(last), last)

    def cost(self, last_step: int) -> float:
        """How far a tool episode's return is below the total of its last signals. For any other episode it is 0."""
        query = f"""SELECT (SELECT coalesce({STEP_TOTAL}, 0) FROM signals WHERE step = last.id)
            - (SELECT total(reward) FROM steps WHERE episode = last.episode) FROM steps AS last
            LEFT JOIN conversations ON conversations.step = last.id
            WHERE id = ? AND (tools_id IS NOT NULL OR json_type(extra, '$.tool_calls') IS NOT NULL)"""
        found = self.connection.execute(query, (last_step,)).fetchone()
        return round(float(found[0]), 10) if found else 0.0

    def texts(self, environment: str) -> Iterator[tuple[int, str, str]]:
        """The last step, question and `response_key` of each finished episode, faster than `episode` gives them."""
        query = """SELECT id, prompt, response, coalesce(turns_id, graded_id) FROM episode_steps
            LEFT JOIN conversations ON step = id WHERE environment = ? AND done ORDER BY id"""
        for step, question, response, has_turns in self.connection.execute(query, (environment,)):
            if has_turns:
                episode = self.episode(step)
                question, response = episode.question.question, response_key(episode.answer)
            yield step, question, response

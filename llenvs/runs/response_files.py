"""A file whose rows hold responses, as tasks and the replies to them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from llenvs.adapters.cells import as_question, from_literal
from llenvs.adapters.layout import find_layout
from llenvs.core.adapted import RewardLike
from llenvs.core.inputs import as_action, split_transcript
from llenvs.core.judge.prompts.templates import as_text
from llenvs.core.state import Action, State
from llenvs.core.tasks import Task
from llenvs.errors import InputError
from llenvs.files import Rows, find_column
from llenvs.files.columns import fold
from llenvs.runs.episodes import Reply
from llenvs.turns import is_chat

_CONVERSATION_NAMES = ("messages", "conversation", "conversations")


@dataclass(frozen=True)
class Columns:
    """Which columns to read. Those left as None are inferred."""

    question: str | None = None
    response: str | None = None
    reference: str | None = None


@dataclass(frozen=True)
class Recorded:
    """Reads the response in one column: text, or a list of chat messages."""

    column: str
    has_chats_as_text: bool = False

    @staticmethod
    def of(rows: Rows, column: str) -> "Recorded":
        """In a table, chats are text. The whole column decides, so that one response cannot pass itself off as one."""
        cells = [from_literal(row.get(column)) for row in rows[:100] if row.get(column)] if rows.is_table else []
        return Recorded(column, bool(cells) and all(cell and (is_chat(cell) or is_chat([cell])) for cell in cells))

    def action(self, row: Mapping[str, Any]) -> Action:
        value = row.get(self.column)
        if value is None:
            raise InputError(f"{self.column!r} is missing. Fill it in, or remove the row.")
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if self.has_chats_as_text:
            value = from_literal(value)
            if isinstance(value, str) and value.strip():
                raise InputError(f"{self.column!r} holds chats, but this is none. Mend it, or remove the row.")
        if isinstance(value, str):
            return Action(value, row.get("finish_reason") == "length")
        response = [value] if is_chat([value]) else value if isinstance(value, list | tuple) else as_text(value)
        return as_action(response, row.get("finish_reason") == "length")


class ResponseFile:
    """The source of a file's tasks, which also has the response to each.

    With no response column, a column of whole conversations is split at each one's first assistant turn.
    `layout` holds the options of `find_layout` that say how a question is put together.
    """

    def __init__(self, rows: Rows, name: str, columns: Columns, **layout: Any) -> None:
        if not rows:
            raise InputError(f"{rows.name} holds no rows.")
        self.name, self._rows = name, rows
        self.rewards: Sequence[RewardLike] = ()
        try:
            self._conversation = conversation_column(rows, columns)
            response = self._conversation or str(find_column(rows.columns, "response", columns.response))
            question = self._conversation or columns.question
            if "prompt_template" not in layout and not self._conversation:
                question = find_column(rows.columns, "question", question, taken=[response])
            taken = [response, question] if question else [response]
            reference = find_column(rows.columns, "reference", columns.reference, required=False, taken=taken)
        except InputError as error:
            raise InputError(f"{rows.name}: {error}") from None
        if reference == response:
            raise InputError(f"{response!r} is both the response and the reference. Name another column.")
        in_chat = layout.get("final_turn") == "reference"
        self.has_references = in_chat or reference is not None
        answer_column: str | Literal[False] = (columns.reference if in_chat else reference) or False
        self._layout = find_layout(rows, question, answer_column, **layout)
        self._recorded = Recorded.of(rows, response)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Task:
        return self._task(self._rows[index])

    def take(self, indices: Sequence[int]) -> list[Task]:
        """Many tasks, whose rows are read together."""
        return list(map(self._task, self._rows.take(indices)))

    async def respond(self, states: Sequence[State]) -> list[Reply]:
        return [Reply(self._recorded.action(self._part(state.row, 1)), {}) for state in states]

    def checked(self) -> Iterator[tuple[str, Action]]:
        """Each row's question as text, and its response. A bad row raises, with its place."""
        for index, row in enumerate(self._rows):
            try:
                yield str(self._layout.read(self._part(row, 0))[0]), self._recorded.action(self._part(row, 1))
            except InputError as error:
                raise InputError(f"{self._rows.where(index)}: {error}") from None

    def _task(self, row: Mapping[str, Any]) -> Task:
        task = self._layout.task(self._part(row, 0))
        if self._conversation:
            task = task._replace(hidden=replace(task.hidden, row=row))
        if "tools" in row and (tools := tools_of(row)):
            task = task._replace(observation=replace(task.observation, tools=tools))
        return task

    def _part(self, row: Mapping[str, Any], part: int) -> Mapping[str, Any]:
        """The row with its conversation cut down to the question (0) or the response (1)."""
        if (column := self._conversation) is None:
            return row
        return {**row, column: split_transcript(turns_of(row, column))[part]}


def conversation_column(rows: Rows, columns: Columns) -> str | None:
    """The column that holds both the question and the response, if there is no other for either."""
    names = rows.columns
    if columns.response is not None:
        column = str(find_column(names, "response", columns.response))
        first = rows[0].get(column)
        is_whole = is_chat(first) and bool(first) and first[0]["role"] in ("system", "user")  # type: ignore[index]
        return column if is_whole and columns.question in (None, columns.response) else None
    if find_column(names, "response", required=False):
        return None
    usual = None if columns.question else next((name for name in names if fold(name) in _CONVERSATION_NAMES), None)
    found = usual or find_column(names, "question", columns.question, required=False)
    for row in rows[:100] if found else ():
        with suppress(InputError):
            if any(turn["role"] == "assistant" for turn in turns_of(row, str(found))):
                return found
    return None


def turns_of(row: Mapping[str, Any], column: str) -> Any:
    """A conversation as it stands, unless it must be read from a table's cell or from ShareGPT's form."""
    turns: Any = cell if is_chat(cell := row.get(column)) else as_question(cell, column)
    if isinstance(turns, str):
        raise InputError(f"{column!r} is no list of chat messages. Write it as one, or remove the row.")
    for role in {str(turn["role"]) for turn in turns} - {"assistant"}:
        if fold(role).startswith("assistant"):  # Its turn would be graded as someone else's.
            raise InputError(f"{column!r} has the role {role!r}. Write it as 'assistant'.")
    return turns


def tools_of(row: Mapping[str, Any]) -> tuple[Mapping[str, Any], ...]:
    """The schemas in a `tools` column, which TRL's data sets hold as a list or as its JSON."""
    tools = row.get("tools")
    if isinstance(tools, str):
        with suppress(ValueError, RecursionError):
            tools = json.loads(tools)
    schemas = tuple(tools) if isinstance(tools, list) else ()
    return schemas if all(isinstance(each, Mapping) for each in schemas) else ()

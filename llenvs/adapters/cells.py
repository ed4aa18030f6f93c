"""Read the values in a row: nested cells, chats, passages and references."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from llenvs.errors import InputError
from llenvs.files.columns import fold
from llenvs.text import as_python
from llenvs.turns import Message, message_text

_MAPPINGS = (dict, Mapping)  # A dict is recognised much sooner than by its abstract class.
_CHAT_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']""")
_STRING_LIST = re.compile(r"""\s*\[\s*["']""")
_SEVERAL_ANSWERS = ("answers", "aliases", "references")
_PASSAGES_TEXT = re.compile(r"""\[\{["']|\{["']\w+["']: \[|\[\[["'][^][]*\[""")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
# The parts of a passage that an agent sees, and those that are left out, some of which point at the answer.
_PASSAGE_KEYS = ("title", "text", "content", "page_content", "contexts", "sentences", "paragraph_text", "passage_text")
_PASSAGE_NOTES = re.compile(r"id|idx|url|source|score|metadata|labels|meshes|is_?\w+|has_answer|reasoning_\w+")


def cell(row: Any, path: str) -> Any:
    """The value at `path`, or None. A dot reaches into a mapping, into each item of a list, or to a list's index."""
    if isinstance(row, _MAPPINGS) and path in row:
        return as_python(row[path])
    step, dot, rest = path.partition(".")
    if isinstance(row, Mapping):
        return cell(from_literal(cell(row, step)), rest) if dot else None
    if step.isdecimal():
        item = next(iter(as_list(row)[int(step) :]), None)
        return cell(item, rest) if dot else item
    return [cell(item, path) for item in row] if isinstance(row, list | tuple) else None


def paths(row: Mapping[str, Any]) -> Iterator[str]:
    """The dotted names of the parts of a row's cells."""
    for column in row:
        value = from_literal(cell(row, column))
        if isinstance(value, list | tuple) and value:
            value = value[0]
            yield f"{column}.0"
        if isinstance(value, Mapping) and "role" not in value:
            yield from (f"{column}.{key}" for key in value)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return not value if isinstance(value, list | tuple) else value is None or value != value


def from_literal(text: Any) -> Any:
    """A list or mapping that was written as JSON or, by pandas, as Python. Other text stays text."""
    if isinstance(text, str) and text.lstrip()[:1] in ("[", "{"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(value := parse(text.strip()), list | dict):
                    return value
    return text


def with_lists(row: Mapping[str, Any], except_column: str | None) -> dict[str, Any]:
    """A table's row with each JSON list of strings as a list. `[1, 4]` may be an interval, and stays text.

    `['a', 'b']`, as pandas writes it, may be a program's output, and is a list only under a name such as `answers`.
    """
    lists = {}
    for column, text in row.items():
        if isinstance(text, str) and column != except_column and _STRING_LIST.match(text):
            by_pandas = fold(column).endswith(_SEVERAL_ANSWERS) and repr(from_literal(text)) == text.strip()
            with suppress(ValueError, RecursionError):
                items = from_literal(text) if by_pandas else json.loads(text)
                if all(isinstance(item, str) for item in items):
                    lists[column] = items
    return {**row, **lists}


def as_lines(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "\n".join(map(str, value))
    return "" if is_empty(value) else str(value)


def as_passage(value: Any, column: str) -> str:
    """Context as text. A list holds paragraphs, and the items of a paragraph are its title and its sentences."""

    def render(value: Any, separators: tuple[str, ...]) -> str:
        if isinstance(value, Mapping):
            if not all(key in _PASSAGE_KEYS or _PASSAGE_NOTES.fullmatch(str(key)) for key in value):
                raise InputError(f"{column!r} is not text. Set context_columns to the part to show, or to False.")
            parts = [cell(value, key) for key in _PASSAGE_KEYS if key in value]
            if all(isinstance(part, list) for part in parts):  # Arrow turns a list of objects into an object of lists.
                return render(list(zip(*parts, strict=False)), separators)
            return render(parts, ("\n", " "))
        if isinstance(value, list | tuple):
            return separators[0].join(filter(None, (render(item, separators[1:] or (" ",)) for item in value)))
        return as_lines(value).strip()

    if isinstance(value, str):
        if _PASSAGES_TEXT.match(value) and (parsed := from_literal(value)) is not value:
            with suppress(InputError):  # Any other JSON is the text that the task is about.
                return as_passage(parsed, column)
        return as_lines(value).strip("\r\n")
    if column.lower() == "table" and value:
        lines = [value["header"], *value.get("rows", ())] if isinstance(value, Mapping) and "header" in value else value
        if isinstance(lines, list):
            return "\n".join(" | ".join(map(str, as_list(line))) for line in lines)
    return render(value, ("\n\n", "\n", " "))


def as_reference(value: Any) -> Any:
    """The reference in a cell: None if it is empty, a list if there are several, and a chat's last turn."""
    if not isinstance(value, list | tuple):
        return None if is_empty(value) else value
    if value and isinstance(value[-1], Mapping) and "role" in value[-1]:
        return as_reference(message_text(value[-1]))
    return [answer for answer in value if not is_empty(answer)] or None


def as_question(value: Any, column: str) -> str | list[Message]:
    """The text or the chat in a cell."""
    if isinstance(value, str) and _CHAT_TEXT.match(value):
        turns = as_list(from_literal(value))
        if all(isinstance(turn, dict) and ("role" in turn or {"from", "value"} <= set(turn)) for turn in turns):
            value = turns
    if is_empty(value):
        raise InputError(f"{column!r} is empty or missing. Fill it in, or remove the row.")
    if not isinstance(value, str) and isinstance(value, list | tuple | Mapping | bytes):
        return [_turn(turn, column) for turn in as_list(value)]
    return str(value)


def _turn(value: Any, column: str) -> Message:
    # Arrow gives each turn the keys of all the others, set to None, and servers reject those.
    turn = {key: part for key, part in value.items() if part is not None} if isinstance(value, Mapping) else {}
    if "role" not in turn and isinstance(turn.get("from"), str):
        turn = {"role": _SHAREGPT_ROLES.get(turn["from"], turn["from"]), "content": turn.get("value")}
    if not isinstance(turn.get("role"), str) or (turn.get("content") is None and not turn.get("tool_calls")):
        raise InputError(
            f'{column!r} is neither text nor a chat. Write each turn as {{"role": ..., "content": ...}}, '
            f"or set question_column to a part of it, such as '{column}.0'."
        )
    return turn

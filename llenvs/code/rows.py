"""Finding the tests in a task's row, in the layouts of published data sets."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from llenvs.code.names import parsed_if_python
from llenvs.errors import InputError
from llenvs.files.columns import fold
from llenvs.text import as_python

PUBLIC_COLUMNS = ("visible_tests", "public_tests")
OTHER_COLUMNS = ("test_list", "tests", "test_cases", "hidden_tests", "private_tests", "generated_tests", "input_output")

_INPUT_KEYS, _OUTPUT_KEYS = ("input", "inputs", "stdin"), ("output", "outputs", "stdout", "expected_output")
_CALL = re.compile(r"\w\(")
_ASSERTION = re.compile(r"(^|[;:])[ \t]*(assert\b|\w+\.assert\w+\()", re.M)


class Pair(NamedTuple):
    """A program's standard input and output. With a function's name, they are its arguments and its result."""

    input: Any
    output: Any
    function: str | None = None


class Tests(NamedTuple):
    """A row's tests as they are written, the visible ones first."""

    cases: list[str | Pair]
    """Python sources, or pairs."""
    visible: int | None
    """How many the row marks as visible, if it says."""
    example: str | None
    """The assert that the prompt must show, since nothing else names the function."""
    unread: str | None
    """A column for tests that holds something else. Grading without it would pay solutions that it may fail."""


def find_tests(row: Mapping[str, Any]) -> Tests | None:
    """The tests in a row, or None if it has none that can be read."""
    tests = read_tests(row)
    return tests if tests.cases else None


def read_tests(row: Mapping[str, Any]) -> Tests:
    """What a row's columns for tests hold, which may be nothing."""
    cells = {column: _cell(row, column) for column in PUBLIC_COLUMNS + OTHER_COLUMNS}
    lists = {column: _cell(row, column) for column in ("inputs", "outputs")}
    if all(isinstance(each, list) for each in lists.values()):
        cells["inputs"] = lists
    columns = {column: found for column, cell in cells.items() if (found := _cases(cell))}
    entry_point, source = text_in(row, "entry_point").strip(), text_in(row, "test")
    if "test_list" not in columns and source and (entry_point or (columns and _is_test(source))):
        columns["test"] = [source]
    cases = [_as_call(case, entry_point) for found in columns.values() for case in found]
    visible = sum(_is_test(case) for column in PUBLIC_COLUMNS for case in columns.get(column, ())) or None
    if count := re.fullmatch(r"(\d+)(\.0)?", str(cells["visible_tests"]).strip()):  # A table's is text, or a float.
        visible, cells["visible_tests"] = int(count[1]), None
    others = {column: cell for column, cell in cells.items() if column not in columns and not _is_blank(cell)}
    unread = next((column for column, cell in others.items() if columns or _resembles_tests(cell)), None)
    return Tests(cases, visible, _first_test(cases) if "test_list" in columns else None, unread)


def may_hold_tests(columns: Sequence[str]) -> bool:
    return any(_spelling(tuple(columns), name) for name in (*PUBLIC_COLUMNS, *OTHER_COLUMNS, "entry_point", "outputs"))


def with_interface(question: str, row: Mapping[str, Any], tests: Tests) -> str:
    """The question, and what else the agent needs to know of the function that the tests will call."""
    first = tests.cases[0]
    if tests.example and tests.example not in question:
        return f"{question.rstrip()}\n\nYour code must pass this test:\n\n```python\n{tests.example}\n```"
    if (starter := text_in(row, "starter_code").strip("\n")) and starter.strip() not in question:
        return f"{question.rstrip()}\n\nStart from this code:\n\n```python\n{starter}\n```"
    if isinstance(first, Pair) and first.function and first.function not in question:
        return f"{question.rstrip()}\n\nName your function `{first.function}`."
    return question


def text_in(row: Mapping[str, Any], column: str) -> str:
    """A cell's text or lines, and "" for anything else."""
    value = _cell(row, column)
    if isinstance(value, list | tuple) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    return value if isinstance(value, str) and value.strip() else ""


def _first_test(cases: list[str | Pair]) -> str | None:
    """The first item that asserts something. Where one source holds all the tests, its lines up to that assert."""
    source = next((case for case in cases if isinstance(case, str) and _is_test(case)), None)
    if source is None or len(cases) > 1:
        return source
    ends = (each.end_lineno for each in parsed_if_python(source) if isinstance(each, ast.Assert))
    return "\n".join(source.split("\n")[: next(ends, 0)]).rstrip() or None


def _as_call(case: str | Pair, entry_point: str) -> str | Pair:
    """Where the row names a function, an input that is a list holds its arguments."""
    if entry_point and isinstance(case, Pair) and case.function is None and isinstance(case.input, list | tuple):
        return case._replace(function=entry_point)
    return case


def _is_blank(value: Any) -> bool:
    if isinstance(value := as_python(value), Mapping):
        return all(_is_blank(item) for key, item in value.items() if key != "fn_name")
    if isinstance(value, list | tuple):
        return all(map(_is_blank, value))
    return value is None or str(value).strip().lower() in ("", "nan")


def _resembles_tests(value: Any) -> bool:
    """Whether a cell has a call or a test's keys. In a row with no other tests, anything else is ordinary data."""
    if isinstance(value, list | tuple):
        return any(map(_resembles_tests, value))
    if isinstance(value, Mapping):
        return _part(value, _INPUT_KEYS + _OUTPUT_KEYS) is not None
    return isinstance(value, str) and bool(_CALL.search(value))


def _is_test(case: str | Pair) -> bool:
    return isinstance(case, Pair) or bool(_ASSERTION.search(case))


def _cases(value: Any) -> list[str | Pair]:
    """The tests in a cell. A cell of any other shape has none."""
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str) for item in items):
        return [item.strip() for item in items if item.strip()] if any(map(_is_test, items)) else []
    if isinstance(value, Mapping):
        inputs, outputs = (as_python(_part(value, keys)) for keys in (_INPUT_KEYS, _OUTPUT_KEYS))
        if isinstance(inputs, list | tuple) and isinstance(outputs, list | tuple):
            if len(inputs) != len(outputs):
                raise InputError(f"the tests have {len(inputs)} inputs and {len(outputs)} outputs. Give one for each.")
            return [Pair(*pair, value.get("fn_name") or None) for pair in zip(inputs, outputs, strict=True)]
    if not all(isinstance(item, Mapping) for item in items):
        return []
    pairs = [Pair(_part(item, _INPUT_KEYS), _part(item, _OUTPUT_KEYS), item.get("fn_name") or None) for item in items]
    if not any(pair.output is not None and pair.input is not None for pair in pairs):
        return []
    # A test may have no input, and a function may be expected to return None.
    return [pair._replace(input="") if pair.input is None else pair for pair in pairs]


def _part(value: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((value[key] for key in keys if value.get(key) is not None), None)


@lru_cache(maxsize=256)
def _spelling(columns: tuple[str, ...], name: str) -> str | None:
    """The column `name`, whatever its case and spaces."""
    return name if name in columns else next((each for each in columns if fold(str(each)) == fold(name)), None)


def _cell(row: Mapping[str, Any], name: str) -> Any:
    """A cell or None, with its lists as lists, where a table holds them as text."""
    column = _spelling(tuple(row), name)
    value = None if column is None else row[column]
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return parse(value.strip())
    return as_python(value)

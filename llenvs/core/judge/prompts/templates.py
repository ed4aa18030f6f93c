"""Judge prompts and how they are filled."""

import difflib
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llenvs.core.judge.prompts.fencing import defuse, escape_tags
from llenvs.core.judge.prompts.scales import stated_scale
from llenvs.core.labels import column_value
from llenvs.core.state import OneSolution
from llenvs.errors import InputError, checked_range, unknown
from llenvs.files.columns import fold, spelling_of
from llenvs.text import to_json
from llenvs.turns import is_chat, render_messages

NO_REFERENCE = "(There is no reference answer for this task.)"
LONGEST_SHORT_ANSWER = 80
_PLACEHOLDER = re.compile(r"\{(\w[\w .-]*)\}")
_NAME = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w+)*")
_PART_OF_REPLY = re.compile(
    r"(?:your|final)_\w+|score|rating|grade|verdict|number|reason(?:ing)?|explanation|rationale", re.I
)
_LITERAL = re.compile(r"\\(?!n\{)\w+(?:\[[^][]*\])?(?:\{[^{}]*\})+|\{\{\w+\}\}|\[\[\{\w+\}\]\]")
_CODE = re.compile(
    r"""\bf"[^"\n]*" | \bf'[^'\n]*' | "[^"\n]*"\.format\( | '[^'\n]*'\.format\(  # Python's strings
      | \$\{[A-Z_\d]+\} | `[^`\n]*\$\{[^`\n]*`  # the shell's and JavaScript's
      | (?:(?<![\w}<])/\w|://)[\w/{}.?=&-]*  # a path or a URL
      | (?:\^|\b[A-Za-z]_)\{\w+\}  # a superscript or a subscript""",
    re.X,
)
DEFAULT_SCALE = (1.0, 10.0)

logger = logging.getLogger("llenvs")


@dataclass(frozen=True, slots=True)
class JudgePromptTemplate:
    """A prompt that names `{response}`, and may name `{question}`, `{ground_truth}` and the columns of the task's row.

    Other braces are left alone. `yes_no` says that the verdict is yes (1) or no (0) rather than a number. With no
    `score_range`, the scale is the one that the text or the system prompt states, or else 1 to 10.

    A template is filled in one pass, and a dot reaches into a nested column. A task that lacks a column which it names
    fails, since the judge would grade a prompt with a hole in it. These are no columns unless the row has them, and
    else stay as written: names of one or two letters, several words that resemble no column, `{{doubled}}` braces,
    LaTeX such as `\\boxed{answer}`, and parts of the judge's reply, such as `{score}` or `{reasoning}`. So does code,
    with a warning: `f"{name}"`, `${HOME}` or `/users/{user_id}`. `JUDGE_TEMPLATES` holds the built-in ones by name.
    """

    template: str
    name: str = "custom"
    score_range: tuple[float, float] = DEFAULT_SCALE
    system_prompt: str | None = None
    yes_no: bool = False

    def __post_init__(self) -> None:
        if "{response}" not in self.template:
            raise InputError("The template has no {response}, so the judge would not see what it grades. Add it.")
        scale = self.score_range
        if scale is DEFAULT_SCALE:  # It was not given.
            scale = stated_scale(self.template) or stated_scale(f"{self.system_prompt or ''}\n{self.template}") or scale
        scale = (0.0, 1.0) if self.yes_no else checked_range("score_range", scale)
        object.__setattr__(self, "score_range", scale)


@lru_cache(maxsize=1024)
def columns_named(template: str, own: tuple[str, ...]) -> tuple[str, ...]:
    """The placeholders that only a task's row can fill. The judge fills its `own`."""
    return tuple(name for name in _placeholders(template, _LITERAL, _CODE) if name not in own)


def missing_column(names: Sequence[str], row: Mapping[str, Any]) -> str | None:
    """What to tell the user if `row` lacks one of these columns."""
    for name in names:
        if _column(name, row) is None and (_NAME.fullmatch(name) or _is_near_a_column(name, tuple(row))):
            error = unknown("placeholder", name, {"question", "ground_truth", *map(str, row)})
            return (
                f"The task has no column for the template's {{{name}}}. {error} For plain text, write {{{{{name}}}}}."
            )
    return None


def fill(template: str, values: Mapping[str, str], row: Mapping[str, Any]) -> str:
    """Put `values`, which are ready for a prompt, and the columns of `row` in their places, in one pass."""
    parts = list(_parts(template))
    for index in range(1, len(parts), 2):
        name = parts[index]
        if name in values:
            parts[index] = values[name]
        elif (column := _column(name, row)) is not None:
            value = column_value(row, column)
            parts[index] = "(not given)" if value is None else escape_tags(as_text(value))
        else:
            _warn_of_unfilled(template, name, (*values, *row))
            parts[index] = f"{{{name}}}"
    return "".join(parts)


def reference_text(reference: Any) -> str:
    """A reference ready for a prompt. It is defused like the response, so that equal answers still look equal."""
    if reference is None:
        return NO_REFERENCE
    if type(reference) is str:
        return defuse(reference)
    if isinstance(reference, OneSolution):
        return defuse(f"Any answer that meets the task's conditions is right. This is one example:\n{reference}")
    accepted = accepted_texts(reference)
    return defuse(accepted[0] if len(accepted) == 1 else "Any one of these:\n- " + "\n- ".join(accepted))


def accepted_texts(reference: Any) -> list[str]:
    """The accepted answers as text. A flat list holds several, and any other reference is one."""
    if isinstance(reference, list | tuple) and reference and not isinstance(reference[0], Mapping | list):
        return [as_text(each) for each in reference]
    return [as_text(reference)]


def is_short(answer: str) -> bool:
    """Whether an answer fits inside a sentence."""
    return len(answer) <= LONGEST_SHORT_ANSWER and "\n" not in answer


def as_text(value: Any) -> str:
    if is_chat(value) and value:
        return render_messages(value)
    return to_json(value) if isinstance(value, dict | list | tuple) else str(value)


def _column(name: str, row: Mapping[str, Any]) -> str | None:
    """The column that fills a placeholder. A spreadsheet's "Grading Notes" fills {grading_notes}."""
    if "." in name and column_value(row, name) is not None:
        return name
    return column if (column := spelling_of(name, row)) in row else None


@lru_cache(maxsize=1024)
def _is_near_a_column(words: str, columns: tuple[Any, ...]) -> bool:
    """Whether words in braces misspell a column, and are no instruction such as {your reasons here}."""
    return bool(difflib.get_close_matches(fold(words), [fold(str(each)) for each in columns], cutoff=0.85))


@lru_cache(maxsize=1024)
def _parts(template: str) -> tuple[str, ...]:
    return tuple(_PLACEHOLDER.split(template))


def _placeholders(template: str, *skipped: re.Pattern[str]) -> list[str]:
    """The names in braces outside what is `skipped`, apart from short ones and parts of the judge's reply."""
    for pattern in skipped:
        template = pattern.sub(" ", template)
    names = _PLACEHOLDER.findall(template)
    return [name for name in names if len(name) > 2 and not _PART_OF_REPLY.fullmatch(name)]


@lru_cache(maxsize=1024)
def _warn_of_unfilled(template: str, name: str, known: tuple[str, ...]) -> None:
    """A judge's `instructions` are prose, so there a name that nothing fills does not fail the task."""
    if _NAME.fullmatch(name) and name in _placeholders(template, _LITERAL):
        logger.warning("The judge sees {%s} as written. %s", name, unknown("placeholder", name, map(str, known)))

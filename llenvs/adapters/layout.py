"""How rows become tasks: which columns hold the question, the context, the options and the reference."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from llenvs.adapters.cells import as_lines, as_list, as_passage, as_question, as_reference, cell, is_empty, with_lists
from llenvs.adapters.choices import ANSWER_FORMATS, Choices, are_listed
from llenvs.adapters.column_finder import PLACEHOLDER, ColumnFinder, Named
from llenvs.adapters.known_layouts import AFTER_QUESTION
from llenvs.adapters.notation import Notation
from llenvs.answers import reference_answer
from llenvs.code.rows import find_tests, may_hold_tests, with_interface
from llenvs.core.reward import Reward
from llenvs.core.state import Hidden, Observation
from llenvs.core.tasks import Task
from llenvs.errors import InputError, check_choice
from llenvs.files import Rows
from llenvs.files.columns import fold, usual_columns
from llenvs.turns import Message, message_text, render_messages


@dataclass(frozen=True)
class Layout:
    """How a row becomes a task. Columns are spelt exactly, and a dot reaches into a nested one.

    The prompt is the `before` columns, the question, the `after` columns and the options. In a template, the options
    replace `choices_field`. `copies` are pairs of columns that must agree, and `aliases_column` holds more right
    answers. A table's cells hold lists as JSON, and with `lists_in_row` rewards get those parsed too. With
    `code`, a row that has tests is a code task, whose reference solution is left out unless `keeps_solutions`.
    """

    question_column: str | None
    answer_column: str | None = None
    prompt_template: str | None = None
    system_prompt: str | None = None
    final_turn: str = "drop"
    worked_references: bool = False
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    choices: Choices | None = None
    choices_field: str | None = None
    copies: tuple[tuple[str, str], ...] = ()
    aliases_column: str | None = None
    notation: Notation | None = None
    is_table: bool = False
    lists_in_row: bool = False
    code: bool = False
    keeps_solutions: bool = False

    def task(self, row: Mapping[str, Any]) -> Task:
        question, reference = self.read(row)
        if self.worked_references and reference is not None:
            reference = reference_answer(reference)
        hidden = Hidden(reference, with_lists(row, self.question_column) if self.lists_in_row else row)
        if self.system_prompt is not None:
            system = {"role": "system", "content": self.system_prompt}
            turns = [{"role": "user", "content": question}] if isinstance(question, str) else question
            question = turns if turns[0]["role"] == "system" else [system, *turns]
        if isinstance(question, str):
            return Task(Observation(question), hidden)
        return Task(Observation(render_messages(question), tuple(question)), hidden)

    def read(self, row: Mapping[str, Any]) -> tuple[str | Sequence[Message], Any]:
        """The question and the reference. All that can go wrong with a row does so here."""
        if self.is_table:
            row = with_lists(row, self.question_column)
        for column, copy in self.copies:
            row = _merged(row, column, copy)
        reference = as_reference(cell(row, self.answer_column)) if self.answer_column is not None else None
        if self.prompt_template is not None:
            return self._complete(row, self._fill(row, ""), reference)
        column = str(self.question_column)
        question = as_question(cell(row, column), column)
        if isinstance(question, str):
            return self._complete(row, question, reference)
        # A chat that ends with the assistant's turn holds the answer, which the agent must not see.
        if self.final_turn == "reference" and question[-1]["role"] == "assistant":
            reference = as_reference(question)
        while self.final_turn != "keep" and question and question[-1]["role"] == "assistant":
            question.pop()
        if not question:
            raise InputError(f"the chat in {column!r} has only assistant turns. Add the user's.")
        last = max((place for place, turn in enumerate(question) if turn["role"] == "user"), default=0)
        asked = message_text(question[last])
        text, reference = self._complete(row, asked, reference, "\n".join(map(message_text, question)))
        if text != asked and isinstance(question[last].get("content"), str):
            question[last] = {**question[last], "content": text}
        return question, reference

    def bare_question(self, row: Mapping[str, Any]) -> str:
        """What a row asks, without what options can change: its context, choices, template and system prompt."""
        for column, copy in self.copies:
            row = _merged(row, column, copy)
        fields = sorted(set(PLACEHOLDER.findall(self.prompt_template or "")))
        columns = [self.question_column] if self.question_column else usual_columns(fields, "question") or fields
        columns += [column for column in row if fold(column) == AFTER_QUESTION.get(fold(columns[0]))]
        question = cell(row, columns[0]) if self.prompt_template else as_question(cell(row, columns[0]), columns[0])
        if not self.prompt_template and isinstance(question, list):
            return " ".join(message_text(turn) for turn in question if turn["role"] == "user")
        return " ".join(as_lines(cell(row, column)) for column in dict.fromkeys(columns))

    def _complete(self, row: Mapping[str, Any], question: str, reference: Any, chat: str = "") -> tuple[str, Any]:
        """The question with its context and options, and the reference as rewards get it."""
        if self.before or self.after:
            seen = chat or question
            question = "\n\n".join([*_passages(row, self.before, seen), question, *_passages(row, self.after, seen)])
        if self.code and (tests := find_tests(row)):
            question = with_interface(question, row, tests) if self.prompt_template is None else question
            return question, reference if self.keeps_solutions else None
        if self.choices is not None and any((options := self.choices.options(row)).texts):
            listed, reference = self.choices.read(options, question, reference)
            if self.choices_field is not None:
                return self._fill(row, listed), reference
            return f"{question.rstrip()}\n\n{listed}" if listed else question, reference
        if reference is None:
            return question, None
        if self.aliases_column is not None:
            aliases = cell(row, self.aliases_column)
            aliases = [each.strip() for each in aliases.split(";")] if isinstance(aliases, str) else as_list(aliases)
            reference = as_reference(list(dict.fromkeys([*as_list(reference), *aliases])))
        return question, self.notation.read(reference) if self.notation else reference

    def _fill(self, row: Mapping[str, Any], options: str) -> str:
        def value(match: re.Match[str]) -> str:
            return options if match[1] == self.choices_field else as_lines(cell(row, match[1]))

        return PLACEHOLDER.sub(value, str(self.prompt_template))


def _passages(row: Mapping[str, Any], columns: Sequence[str], question: str) -> list[str]:
    """The columns' texts, less any that the question quotes. A short one may be in it by chance."""
    texts = dict.fromkeys(as_passage(cell(row, column), column) for column in columns)
    return [text for text in texts if text and not (len(text) > 20 and text.strip() in question)]


def _merged(row: Mapping[str, Any], column: str, copy: str) -> Mapping[str, Any]:
    first, second = cell(row, column), cell(row, copy)
    if is_empty(first):
        return {**row, column: second}
    if not is_empty(second) and str(first).split() != str(second).split():
        raise InputError(f"{column!r} and {copy!r} differ here. Set question_column or answer_column to one of them.")
    return row


@dataclass(frozen=True)
class RowTasks:
    """The tasks in the rows that `order` picks."""

    name: str
    rows: Rows
    order: Sequence[int]
    layout: Layout
    rewards: tuple[Reward, ...]

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, index: int) -> Task:
        return self.layout.task(self.rows[self.order[index]])

    def check(self) -> None:
        """Read every task's row, so that a bad one raises now. Rows come faster in bulk, unless few are wanted."""
        rows: Iterable[tuple[int, Mapping[str, Any]]] = enumerate(self.rows)
        if len(self) < len(self.rows) / 10:
            rows = ((index, self.rows[index]) for index in sorted(self.order))
        wanted = bytearray(len(self.rows))
        for index in self.order:
            wanted[index] = True
        for index, row in rows:
            try:
                if wanted[index]:
                    self.layout.read(row)
            except InputError as error:
                raise InputError(f"{self.rows.where(index)}: {error}") from None


def find_layout(
    rows: Rows,
    question_column: str | None = None,
    answer_column: str | Literal[False] | None = None,
    *,
    context_columns: Named = None,
    choices_column: Named = None,
    answer_format: str | None = None,
    decimal_mark: str | None = None,
    date_order: str | None = None,
    prompt_template: str | None = None,
    system_prompt: str | None = None,
    final_turn: str = "drop",
    answered: bool = True,
) -> Layout:
    """The layout of `rows`, with columns named loosely or left to be inferred. `huggingface.load` has the options.

    `answered` rows hold responses already. No context is inferred for them, since it might be the response, and no
    options are shuffled, since the responses were not written for that order.
    """
    check_choice("final_turn", final_turn, ["drop", "reference", "keep"])
    if answer_format is not None:
        check_choice("answer_format", answer_format, [*ANSWER_FORMATS, "verbatim"])
    if final_turn == "reference" and answer_column:
        raise InputError('Both answer_column and final_turn="reference" give the reference. Leave out one.')
    if prompt_template is not None and (question_column is not None or context_columns):
        raise InputError("prompt_template gives the whole question. Leave out question_column and context_columns.")
    if final_turn == "reference":
        answer_column = False
    if answered and context_columns is None:
        context_columns = False
    finder, template, field = ColumnFinder(rows), prompt_template, None
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    try:
        choices = finder.choices(choices_column)
        if template is None:
            question_column, template = finder.question(question_column)
            before, after = finder.context(context_columns, question_column, answer_column)
        else:
            template, field = finder.template(template, choices)
        answers = finder.answers(answer_column, question_column, choices)
        sample = finder.options(choices) if choices else []
        scored = any(options.scores for options in sample)
        if choices and (
            (choices_column is None and not finder.are_options(choices, answers))
            or (answered and (scored or choices.wrong_only or not sample or not answers))
            or (prompt_template and not field and not _template_lists(str(template), choices, finder.sample[0]))
        ):
            choices, scored, answers = None, False, finder.answers(answer_column, question_column, None)
    except InputError as error:
        raise InputError(f"{rows.name}: {error}") from None

    answer = next(iter(answers), None)
    if choices and answer_format:
        choices = replace(choices, answer_format=answer_format)
    elif choices and not scored and not choices.wrong_only:
        choices, answer = finder.answer_key(choices, answers)
        choices = replace(choices, shuffle=False) if answered else choices
        # A template's list needs no letters if its items carry their own, or if the answers are its texts.
        labelled = sample and sample[0].labels and isinstance(as_list(cell(finder.sample[0], field or ""))[0], str)
        if field in choices.columns and (
            choices.answer_format == "text" or (labelled and "index" not in choices.answer_format)
        ):
            choices = field = None
    code = may_hold_tests(rows.columns) and _has_tests(rows)
    if answer is None and answer_column is None and not scored and not code:
        for column in finder.possible_references():
            _warn(
                f"{rows.name} is read without references. Set answer_column to {column!r} if that holds them, "
                "or to False if it has none."
            )
    if context_columns is None and prompt_template is None:
        for column in finder.possible_context(answer):
            _warn(
                f"{rows.name}: prompts do not show {column!r}. Set context_columns to it if tasks need it, "
                "or else to False."
            )
    return Layout(
        question_column,
        answer,
        template,
        system_prompt,
        final_turn,
        before=before,
        after=after,
        choices=choices,
        choices_field=field if choices else None,
        copies=tuple(finder.copies),
        aliases_column=finder.aliases(answer) if answer_column is None else None,
        notation=Notation(rows, answer, decimal_mark, date_order) if answer else None,
        is_table=rows.is_table,
        lists_in_row=rows.is_table and not answered,
        code=code,
        # The caller of `answered` rows names even a column that it inferred.
        keeps_solutions=bool(answer_column) and not (answered and usual_columns([str(answer)], "reference")),
    )


def _has_tests(rows: Rows) -> bool:
    try:
        return any(map(find_tests, rows))
    except InputError:  # It is raised again, with its line, when the task is read.
        return True


def _template_lists(template: str, choices: Choices, row: Mapping[str, Any]) -> bool:
    """Whether a template letters the options itself, one column at a time."""
    if len(choices.columns) < 2 or choices.wrong_only:
        return False
    return are_listed(choices.options(row).texts, str(Layout(None, prompt_template=template).read(row)[0]))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)

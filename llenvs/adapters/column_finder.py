"""Give the columns of some rows their roles, by the names in `known_layouts` and by what the first rows hold.

Names match whatever their case, spaces, hyphens and underscores. Each role has several lists of names, and takes the
first list that has a column. If two columns are in that list, they must agree in every row, or you must name the one
that you mean.

- Question: first `question`, `prompt`, `problem`, `instruction`, `query` or `input`; then `messages`, `conversation`,
  `conversations` or `user_input`.
- Reference: first `reference`, `reference_answer`, `ground_truth`, `expected_answer`, `correct_answer`, `gold` or
  `gold_answer`; then `answer`, `answers`, `final_answer`, `answer_key`, `target`, `expected`, `expected_output`,
  `ideal` or `references`; then `solution`, and rarer names such as verl's `reward_model.ground_truth`. An `output`
  column, or a `label` column without options, is the reference only if you name it.
- Context: `context`, `passage`, `article`, `body`, `story`, `paragraphs`, `table` and the like go before the question.
  Alpaca's `input` goes after its `instruction`.
- Response, for `llenvs score`: first `response`, `completion`, `model_response`, `model_output`, `model_answer`,
  `generation`, `prediction` or `reply`; then `output`, and then `answer` if a reference of the first list stands beside
  it.

`llenvs/adapters/known_layouts.py` has the rarer names, with those of SQuAD, HellaSwag, PIQA, WinoGrande, COPA,
TriviaQA, HotpotQA, MBPP and others. MT-Bench's `turns` gives its first turn, with the first reference. Columns such as
`explanation`, `rationale` and SciQ's `support` stay hidden. One that might hold either context or the answer, such as
`text`, is left out with a warning.

`0` and `false` are references. An empty cell, `null`, NaN and `[]` are not. In a CSV file or a sheet, a JSON list of
strings holds several accepted answers, while `[1, 4]` stays text. So does `['a', 'b']`, as pandas writes a list, unless
the column's name ends in `answers`, `aliases` or `references`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import takewhile
from string import ascii_lowercase
from typing import Any, Literal, TypeAlias

from llenvs.adapters import known_layouts as known
from llenvs.adapters.cells import as_lines, as_list, cell, from_literal, is_empty, paths, with_lists
from llenvs.adapters.choices import ANSWER_FORMATS, Choices, Options, answer_text, find_answer_format
from llenvs.errors import InputError
from llenvs.files import Rows
from llenvs.files.columns import find_column, fold, list_columns, usual_columns

PLACEHOLDER = re.compile(r"\{(\w[\w .-]*)\}")

Named: TypeAlias = str | Sequence[str] | Literal[False] | None
"""What a user says of a role: its columns, False for none, or None to have them inferred."""


class ColumnFinder:
    """`shown` collects the columns that reach the agent, and `copies` the pairs of columns that must agree."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.sample = [with_lists(row, None) for row in rows[:100]] if rows.is_table else rows[:100]
        self.nested = list(dict.fromkeys(path for row in self.sample for path in paths(row)))
        self.by_name = {fold(column): column for column in [*self.nested, *rows.columns]}
        self.shown: list[str] = []
        self.copies: list[tuple[str, str]] = []

    def question(self, name: str | None) -> tuple[str | None, str | None]:
        """The question's column, or else its template."""
        found = self._infer_question() if name is None else self._named("question", name)
        if name is None and "{" in found:
            return None, self.template(found, None)[0]
        first = as_list(from_literal(self._first(found)))[0]
        if fold(found) == "turns" and not (isinstance(first, dict) and {"role", "from"} & set(first)):
            found += ".0.content" if isinstance(first, dict) else ".0"
        self.shown.append(found)
        return found, None

    def _infer_question(self) -> str:
        usual = usual_columns(self.rows.columns, "question")
        for names, question in (known.QUESTIONS if usual else known.QUESTIONS | known.RARER_QUESTIONS).items():
            columns = self._present(names)
            if len(columns) == len(names.split()) and set(usual) <= {each.partition(".")[0] for each in columns}:
                return self.by_name.get(question, question)
        if usual:
            return self._agreed(usual, "question", "question_column or prompt_template")
        no_header = " If the file has no header, give column_names." if self.rows.is_table else ""
        fix = f"Set question_column or prompt_template.{no_header}"
        raise InputError(f"Found no question column. {fix} {list_columns(self.rows.columns)}")

    def template(self, template: str, choices: Choices | None) -> tuple[str, str | None]:
        """The template with its columns spelt exactly, and the field in it that stands for the options."""
        fields = {
            name: name if choices and name == "choices" and name not in self.by_name else self._named("template", name)
            for name in PLACEHOLDER.findall(template)
        }
        if not fields:
            raise InputError("prompt_template names no column. Put one in braces, as in '{question}'.")
        self.shown += fields.values()
        names = ["choices", *(choices.columns if len(choices.columns) == 1 else ())] if choices else []
        options = next((column for column in fields.values() if column in names), None)
        return PLACEHOLDER.sub(lambda match: f"{{{fields[match[1]]}}}", template), options

    def context(self, named: Named, question: str | None, answer: Named) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The columns that go before the question, and those that go after it."""
        following = self._present(known.AFTER_QUESTION.get(fold(question or ""), ""))
        if named is None:
            taken = [*self.shown, *self._present(fold(answer) if isinstance(answer, str) else "")]
            if question in self._present(known.INSTRUCTIONS) and not (
                answer or usual_columns(self.by_name, "reference")
            ):
                taken += self._present(known.WRITINGS)
            texts = [column for column in self._present(known.CONTEXT) if not self._is_numeric([column])]
            columns = [column for column in texts + following if column not in taken]
        else:
            columns = [self._named("context", name) for name in as_list(named or [])]
        self.shown += columns
        before = tuple(column for column in columns if column not in following)
        return before, tuple(column for column in columns if column in following)

    def choices(self, named: Named) -> Choices | None:
        if named is not None:
            return self._choices_in([self._named("choices", name) for name in as_list(named or [])])
        lists = self._present(" ".join([known.OPTION_LISTS, *known.SCORED_OPTIONS]))
        if isinstance(self._first("answers"), list) and self._is_numeric(self._present("label")):  # ReClor
            lists.append("answers")
        for column in lists:
            choices = self._choices_in([column])
            # A number, or a mapping of another kind, is some setting. Anything else must be read or refused.
            is_setting = isinstance(from_literal(self._first(column)), Mapping) or self._is_numeric([column])
            if choices and (choices.scored or self.options(choices) or not is_setting):
                return choices
        wrong = [column for column in self.rows.columns if known.WRONG_OPTION_COLUMN.fullmatch(fold(column))]
        if "bestanswer" in self.by_name:  # TruthfulQA lists wrong answers, but asks for a free one.
            wrong = []
        return self._choices_in(
            self._series(known.OPTION_COLUMN) or wrong or self._series(known.DOUBTFUL_OPTION_COLUMN)
        )

    def _choices_in(self, columns: list[str]) -> Choices | None:
        if not columns:
            return None
        scores = known.SCORED_OPTIONS.get(fold(columns[0]))
        wrong_only = all(known.WRONG_OPTION_COLUMN.fullmatch(fold(column)) for column in columns)
        return Choices(tuple(columns), scores is not None, self.by_name.get(scores or ""), wrong_only)

    def answers(self, named: Named, question: str | None, choices: Choices | None) -> list[str]:
        """The columns that may hold the reference, best first."""
        if named is False:
            return []
        if named is not None:
            if (column := self._named("reference", named)) == question:
                raise InputError(f"{column!r} is both the question and the reference. Name another column.")
            return [column]
        taken = [*self.shown, *(choices.columns if choices else ())]
        columns = usual_columns([column for column in self.rows.columns if column not in taken], "reference")
        if len(columns) > 1 and (not choices or choices.wrong_only):
            columns = [self._agreed(columns, "reference", "answer_column")]
        columns = [self._reference_part(column) for column in columns or self._present(known.RARER_REFERENCES)[:1]]
        if question and ".0" in question:  # There is a reference for each turn.
            columns = [f"{column}.0" for column in columns]
        keys = self._present(known.ANSWER_KEYS) if choices else []
        return sorted([*columns, *keys], key=lambda column: fold(column) == "solution")

    def _reference_part(self, column: str) -> str:
        parts = [name for name in self.nested if name.startswith(f"{column}.") and name != f"{column}.0"]
        names = {part: fold(part.removeprefix(f"{column}.")) for part in parts}
        if isinstance(self._first(column), str) and not set(names.values()) & set(known.REFERENCE_NOTES):
            return column  # The answer is itself a JSON text.
        found = [part for part in parts if names[part] in known.REFERENCE_PARTS]
        # Several spans of DROP may be alternatives, or may all be needed.
        spans = (set(as_list(cell(row, found[0]))) for row in self.rows) if found and "spans" in found[0] else ()
        if found and all(len(each) <= 1 for each in spans):
            return found[0]
        if found or isinstance(self._first(column), Mapping):
            raise InputError(
                f"{column!r} has several parts. Set answer_column to it, or to one of: {', '.join(parts)}. "
                "Each item of a list then counts as a right answer."
            )
        return column

    def answer_key(self, choices: Choices, answers: list[str]) -> tuple[Choices, str | None]:
        """`choices` with the format of its answers, and the first of `answers` that names options."""
        errors: list[InputError] = []
        for column in answers:
            try:
                found = find_answer_format(self._answers(choices, column, self.rows), self.rows.where)
                if found and not (errors and "index" in found):  # Numbers in a lesser column may be anything.
                    places = [ANSWER_FORMATS[found](*each[1:]) for each in self._answers(choices, column, self.sample)]
                    # Where answers are texts, a file's author may have put each in the same place.
                    shuffle = found == "text" and len(places) >= 8 and all(each == places[0] for each in places)
                    return replace(choices, answer_format=found, shuffle=shuffle), column
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return replace(choices, answer_format="letter"), next(iter(answers), None)

    def are_options(self, choices: Choices, answers: list[str]) -> bool:
        """Whether inferred columns hold options. For doubtful ones, most of the answers must name one."""
        match = known.DOUBTFUL_OPTION_COLUMN.fullmatch(fold(choices.columns[0]))
        if set(answers) & set(choices.columns):
            return False
        if match is None:
            return True
        prefix, lettered, count = match[1], match[2] == "a", len(choices.columns)
        if not prefix and count < 4 and self._is_numeric([*choices.columns, *answers]):
            return False
        formats = [find for name, find in ANSWER_FORMATS.items() if name != "text" or not prefix]
        samples = [list(self._answers(choices, column, self.sample)) for column in answers]
        if not any(samples):
            return (lettered and count > 2) or "goal" in self.by_name
        return any(
            2 * sum(any(find(*each[1:]) for find in formats) for each in found) > len(found) for found in samples
        )

    def options(self, choices: Choices) -> list[Options]:
        """The options of the first rows that have any."""
        return [options for _, _, options in self._with_options(choices, self.sample)]

    def aliases(self, answer: str | None) -> str | None:
        return self.by_name.get(known.ALIASES.get(fold(answer or ""), ""))

    def possible_references(self) -> list[str]:
        names = ["answer", "reference", "solution", "label", "output"]
        free = [column for column in self.rows.columns if column not in self.shown]
        return [column for column in free if get_close_matches(column.lower(), names, cutoff=0.7)]

    def possible_context(self, answer: str | None) -> list[str]:
        is_alpaca = {"instruction", "input"} <= self.by_name.keys()  # Its `text` is the whole example.
        columns = self._present("" if is_alpaca else f"{known.DOUBTFUL_CONTEXT} {known.WRITINGS}")
        return [column for column in columns if column not in [*self.shown, answer] and not self._is_numeric([column])]

    def _with_options(self, choices: Choices, rows: Iterable[Any]) -> Iterator[tuple[int, Any, Options]]:
        for number, row in enumerate(rows):
            with suppress(InputError):  # It is raised again, with its line, when the task is read.
                if any((options := choices.options(row)).texts):
                    yield number, row, options

    def _answers(self, choices: Choices, column: str, rows: Iterable[Any]) -> Iterator[tuple[int, str, Options]]:
        for number, row, options in self._with_options(choices, rows):
            if answer := answer_text(cell(row, column), options):
                yield number, answer, options

    def _series(self, pattern: re.Pattern[str]) -> list[str]:
        """Two or more columns with one prefix, and letters from a or numbers from 0 or 1."""
        for match in filter(None, map(pattern.fullmatch, self.by_name)):
            prefix = match[1]
            suffixes = ascii_lowercase if match[2].isalpha() else range(f"{prefix}0" not in self.by_name, 99)
            names = takewhile(self.by_name.__contains__, [f"{prefix}{suffix}" for suffix in suffixes])
            if len(columns := [self.by_name[name] for name in names]) > 1:
                return columns
        return []

    def _agreed(self, columns: list[str], role: str, option: str) -> str:
        """The first of `columns`, which must all hold the same."""
        for row in self.sample if len(columns) > 1 else ():
            if len({tuple(str(value).split()) for each in columns if not is_empty(value := cell(row, each))}) > 1:
                raise InputError(f"The {role} could be in {' or '.join(map(repr, columns))}. Set {option}.")
        self.copies += [(columns[0], copy) for copy in columns[1:]]
        self.shown += columns[1:]
        return columns[0]

    def _named(self, role: str, name: Any) -> str:
        return str(find_column([*self.rows.columns, *(self.nested if "." in str(name) else ())], role, name))

    def _present(self, names: str) -> list[str]:
        return [self.by_name[name] for name in names.split() if name in self.by_name]

    def _first(self, column: str) -> Any:
        return next((value for row in self.sample if not is_empty(value := cell(row, column))), None)

    def _is_numeric(self, columns: list[str]) -> bool:
        texts = [text for row in self.sample for column in columns if (text := as_lines(cell(row, column)))]
        return bool(texts) and all(re.fullmatch(r"-?[\d.]+", text) for text in texts)

"""Multiple-choice tasks: read a row's options, find the right one, and letter them for the prompt.

Options keep the file's order when they are a list, a mapping or one string in `choices`, `options` or `endings` (MMLU,
ARC, MedQA, MathQA), or one to a column, as in `A`, `option1` or `opa` (C-Eval, WinoGrande, MedMCQA).

They are shuffled when a right answer stands beside wrong ones (GPQA, SciQ), when they have scores (BIG-bench,
TruthfulQA), and when the answers are texts and the first rows, eight or more, all have the right one in the same place.
The shuffled order depends only on the question and the options, with "none of the above" last. Options that the
question already lists are not repeated, and more than 26 are listed without letters.

An answer may be a letter, an option's text or an index, and -1 means none. The whole column decides which: a 0 shows
that indexes start at 0, and a 4 among four options that they start at 1. If no row decides, the error asks for
`answer_format`.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from llenvs.adapters.cells import as_lines, as_list, cell, from_literal, is_empty
from llenvs.errors import InputError

_TEXT_KEYS = ("text", "content", "choices", "option", "answer", "value")
_LABEL_KEYS = ("label", "key", "id")
_SCORE_KEYS = ("is_correct", "isCorrect", "correct")
_LABEL = re.compile(r"\(?([A-Za-z]|\d\d?) ?(?:\)|[.:](?!(?<=\d.)\d))\s*")  # Not the "1." of "1.5".
_KEY = re.compile(r"(?:(?:option|choice|answer)[ _]?)?\(?([a-z]|\d\d?)[.)]?", re.I)
_INDEX = re.compile(r"-?\d{1,4}(\.0+)?")


class Options(NamedTuple):
    """A row's options, with the labels and the scores that the row gives them, if it does."""

    texts: list[str]
    labels: list[str]
    scores: list[Any]


def _by_label(answer: str, options: Options) -> list[int]:
    """The places that "B", "(B)", "B. heron" or one of the row's own labels can mean."""
    if (label := _LABEL.match(answer)) and answer[label.end() :] in options.texts:
        answer = label[1]
    answer = key[1] if (key := _KEY.fullmatch(answer)) else answer
    own = [label.upper() for label in options.labels]
    labels = own if answer.upper() in own else LETTERS[: len(options.texts)]
    return [place for place, label in enumerate(labels) if label == answer.upper()]


def _by_text(answer: str, options: Options) -> list[int]:
    def loose(text: str) -> str:
        return " ".join(text.casefold().split()).removesuffix(".0").removesuffix(".")

    exact = [place for place, text in enumerate(options.texts) if text == answer]
    return exact or [place for place, text in enumerate(options.texts) if loose(text) == loose(answer)]


def _by_index(first: int) -> Callable[[str, Options], list[int]]:
    def places(answer: str, options: Options) -> list[int]:
        place = int(float(answer)) - first if _INDEX.fullmatch(answer) else -1
        return [place] if 0 <= place < len(options.texts) else []

    return places


ANSWER_FORMATS = {"letter": _by_label, "text": _by_text, "index0": _by_index(0), "index1": _by_index(1)}
"""How an answer can name an option. Each gives the places of the options that it names."""


@dataclass(frozen=True)
class Choices:
    """Where a row's options are: in one column, or one to a column.

    `scored` options say themselves which is right. With `wrong_only`, the reference is one more option.
    """

    columns: tuple[str, ...]
    scored: bool = False
    scores_column: str | None = None
    wrong_only: bool = False
    answer_format: str = "verbatim"
    shuffle: bool = False

    def options(self, row: Mapping[str, Any]) -> Options:
        if len(self.columns) > 1:
            texts = [as_lines(cell(row, column)).strip() for column in self.columns]
            while texts and not texts[-1]:
                texts.pop()
            return _without_labels(texts)
        value = from_literal(cell(row, self.columns[0]))
        if self.wrong_only:
            return Options([as_lines(text).strip() for text in as_list(value)], [], [])
        if is_empty(value) or value == {}:
            return Options([], [], [])
        options = _parse(value, self.scored)
        if self.scores_column:
            options = options._replace(scores=as_list(from_literal(cell(row, self.scores_column))))
        scores = list(map(_score, options.scores))
        if len(options.texts) < 2 or len(scores) not in (0, len(options.texts)) or not all(map(math.isfinite, scores)):
            raise InputError(
                f"cannot read the options in {self.columns[0]!r}. Write them as a JSON list, "
                "with any scores as numbers, or set choices_column to another column or to False."
            )
        return Options(options.texts, options.labels, scores)

    def read(self, options: Options, question: str, answer: Any) -> tuple[str, Any]:
        """The lettered options, unless `question` lists them already, and the reference, as in "B. heron"."""
        texts, name, right = options.texts, answer_text(answer, options), None
        if self.wrong_only:
            if not name:
                return "", None
            texts, right = list(dict.fromkeys(filter(None, [name, *texts]))), [0]
        elif options.scores:
            best = max(options.scores)
            right = [place for place, score in enumerate(options.scores) if score == best > 0]
        elif self.answer_format != "verbatim":
            right = ANSWER_FORMATS[self.answer_format](name, options) if name else []
            if name and not right:
                raise _no_such_option(name)
        order, listed = list(range(len(texts))), are_listed(texts, question)
        if not listed and right and are_listed(texts, question, range(1, 100)):  # The agent will answer by number.
            return "", answer if self.answer_format == "text" else str(right[0] + 1)
        if not listed and (self.shuffle or self.wrong_only or options.scores):  # The file's order shows the answer.
            order.sort(key=lambda place: hashlib.sha256(ascii((question, texts[place])).encode()).digest())
            order.sort(key=lambda place: "of the above" in texts[place].lower())
        lines = {place: texts[place] for place in order}
        if options.scores and sorted(text.strip("()") for text in texts) == list(LETTERS[: len(texts)]):
            listed = True  # These are the letters of options in the question.
        elif len(texts) <= len(LETTERS):
            lines = {place: f"{letter}. {texts[place]}" for letter, place in zip(LETTERS, order, strict=False)}
        if right is not None:
            answer = [lines[place] for place in right] if len(right) > 1 else lines[right[0]] if right else None
        return "" if listed else "\n".join(lines.values()), answer


def find_answer_format(answers: Iterable[tuple[int, str, Options]], where: Callable[[int], str]) -> str | None:
    """The one format that fits some answers, given with their row numbers. None if there are no answers."""
    formats: list[str] = []
    dispute = ""
    for number, name, options in answers:
        fits = {each: places for each in formats or ANSWER_FORMATS if (places := ANSWER_FORMATS[each](name, options))}
        if not fits:
            raise InputError(f"{where(number)}: {_no_such_option(name)}")
        formats = ["letter"] if "letter" in fits and name in options.labels else list(fits)
        if len(formats) == 1:
            break
        if not dispute and len({tuple(places) for places in fits.values()}) > 1:
            dispute = f"{where(number)}: the answer {name!r:.60}"
    if dispute and len(formats) > 1:
        meanings = {"index0": "an index from 0", "index1": "an index from 1", "text": "an option's text"}
        raise InputError(
            f"{dispute} could be {' or '.join(meanings.get(each, 'a letter') for each in formats)}, and no row "
            f"settles it. Set answer_format to {' or '.join(map(repr, formats))}, or write answers as 'B. text'."
        )
    return formats[0] if formats else None


def answer_text(answer: Any, options: Options) -> str:
    """An answer as text, which is empty if there is none. Test splits put -1 there."""
    if (text := as_lines(answer).strip()) in options.texts:
        return text
    return "" if text == "-1" else as_lines(from_literal(text))


def _score(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _no_such_option(answer: str) -> InputError:
    return InputError(
        f"the answer {answer!r:.60} does not name one of the options in the way that answer_format or the other rows "
        "do. Fix it, set answer_format to 'verbatim', or set choices_column to False."
    )


def are_listed(texts: list[str], question: str, labels: Sequence[object] = LETTERS) -> bool:
    """Whether `question` gives each option after its label."""
    return len(texts) <= len(labels) and all(
        text in question and re.search(rf"\b{label} ?[-.):\]]\s*{re.escape(text)}", question, re.I)
        for label, text in zip(labels, texts, strict=False)
    )


def _parse(value: Any, scored: bool) -> Options:
    """The options in one cell. A form that is not known gives none."""
    if isinstance(value, str):
        return _without_labels(_split(value.strip()))
    items = as_list(value)
    if not all(isinstance(item, Mapping) for item in items):
        return _without_labels([as_lines(item).strip() for item in items])

    def field(keys: tuple[str, ...]) -> list[Any]:
        found = (cell(value, key) for key in keys if key in items[0])
        return next((each for each in found if isinstance(each, list)), [])

    if texts := field(_TEXT_KEYS):
        scores = field(("labels",) if scored else _SCORE_KEYS)
        return Options([as_lines(text).strip() for text in texts], list(map(str, field(_LABEL_KEYS))), scores)
    # Arrow gives each row the keys of all the others, set to None.
    pairs = {str(key): part for item in items for key, part in item.items() if part is not None}
    if scored:
        return Options([key.strip() for key in pairs], [], list(pairs.values()))
    labelled = {label[1]: as_lines(part).strip() for key, part in pairs.items() if (label := _KEY.fullmatch(key))}
    labels = sorted(labelled, key=lambda label: (len(label), label)) if len(labelled) == len(pairs) else []
    return Options([labelled[label] for label in labels], labels, [])


def _split(text: str) -> list[str]:
    """Options in one string: "A) otter B) camel", or one to a line, or between bars or semicolons."""
    if (first := re.match(r"(\(?)([Aa])( ?[.):])", text)) is None:
        separator = next((mark for mark in "\n|;" if mark in text), "\n")
        return [part.strip() for part in text.split(separator) if part.strip()]
    starts = [0]
    for letter in LETTERS[1:] if first[2] == "A" else LETTERS[1:].lower():
        mark = r"(?<=[\s,;|])" + re.escape(first[1] + letter + first[3])
        # A label at the start of a line outranks one inside an option, as in "vitamin B. ".
        found = re.compile(rf"(?<=\n){mark}" if "\n" in text else mark).search(text, starts[-1])
        if not found:
            break
        starts.append(found.start())
    return [text[start:end].strip(" \t\r\n,;|") for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _without_labels(texts: list[str]) -> Options:
    """Take the labels off options that run "A) ...", "B) ..." or "1. ...", "2. ..."."""
    if texts and _LABEL.match(texts[0]):
        marks = list(map(_LABEL.match, texts))
        labels = [mark[1].upper() for mark in marks if mark]
        if labels in (list(LETTERS[: len(texts)]), [str(number + 1) for number in range(len(texts))]):
            bare = [text[mark.end() :] for text, mark in zip(texts, marks, strict=True) if mark]
            if all(bare):
                return Options(bare, labels, [])
    return Options(texts, [], [])

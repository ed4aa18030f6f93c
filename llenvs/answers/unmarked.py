"""The answer of a response that marks none: its last number, or its conclusion in words."""

import re
from collections import deque

from llenvs.answers.notation import plain
from llenvs.answers.numbers import NUMBER, read_number
from llenvs.answers.prose import QUALIFIER, WORD, read_truth, sentence_end
from llenvs.answers.units import read_quantity

# How far from the last number its context is read.
_REACH = 200

_BOLD = re.compile(r"\*\*([^*\n]{1,60})\*\*")
_INLINE_MATHS = re.compile(r"(?<![\\$])\$(?![\s$])[^$\n]+(?<!\s)\$(?![\d$])|\\\(.+?\\\)|\\\[.+?\\\]|\$\$.+?\$\$", re.S)
# What leads up to a result and is no part of it.
_RESULT_FOLLOWS = re.compile(r".*(?:(?<![<>!])=|>>|<\w+>|≈|\\approx|[a-zA-Z*]:|[\u3000-\U0010ffff])", re.S)
_OPERATOR = r"(?:[-+*/×<>≤≥≠±^]|[<>!]=|\\[a-z]+)"
_FIGURE = r"(?<!\S)\S*\d\S*+"
# The words before a number that make it the end of a sum, a list or a range, and not a result.
_ITS_START = re.compile(
    rf"(?:\S+ {_OPERATOR} |{_FIGURE}(?<![.:]) (?:(?:and|to) )?|{_FIGURE} (?:[a-z]+,? )?\(?or (?:[a-z]+ )?(?:= )?"
    r"|(?<=\n)\S*\d\n)?\S*\Z"
)
_ITS_END = re.compile(rf"[^\s<—\u3000-\U0010ffff]*(?:(?<![.,;]) (?:{_OPERATOR} ?\S+|or (?:more|less|fewer)\b))?")
_NEXT_WORD = re.compile(r" (?:(?:square|cubic) )?[^\s.,;!]+")
_LAST_WORDS = re.compile(r"(?:up to|\S+) \Z")
_SENTENCE_GAP = re.compile(r"(?<=[a-z\d)]{2}[.!?]) +(?=[A-Z])")


def last_number(text: str) -> str | None:
    r"""The last number, with all that it belongs to: the end of `2\sqrt{3}`, `3:15` or "4 or 5" is no answer."""
    if not (last := deque(NUMBER.finditer(text), maxlen=1)):
        return text.strip() if len(text) < _REACH and read_number(plain(text)) is not None else None
    start, end = last[0].span()
    offset = max(0, start - _REACH)
    text, start, end = text[offset : end + _REACH], start - offset, end - offset
    if bold := _bold_number(text[text.rfind("\n", 0, start) + 1 :]):
        return bold
    head = _ITS_START.search(text, 0, start)
    tail = _ITS_END.match(text, end)
    assert head and tail
    start, end = head.start(), tail.end()
    for maths in _INLINE_MATHS.finditer(text):
        if maths.start() <= start < maths.end():
            start, end = maths.start(), max(end, maths.end())
    if (before := _LAST_WORDS.search(text, 0, start)) and QUALIFIER.search(before[0]) and before[0] != "or ":
        return None
    answer = plain(text[start:end].rstrip("!?:"))
    if (lead := _RESULT_FOLLOWS.match(answer)) and not re.search(r" or \w ?=", answer):
        answer = answer[lead.end() :].strip()
    if "," not in answer:
        answer = answer.strip("()") if answer.count("(") <= answer.startswith("(") else answer
    unit = _NEXT_WORD.match(text, end) if text[end - 1].isdigit() else None
    return answer + unit[0] if unit and unit[0] != " in" and read_quantity(answer + unit[0]).measure else answer


def _bold_number(line: str) -> str | None:
    """The one number that a line stresses, as in "She makes **$18** in 2 days"."""
    bold: list[str] = [span for span in _BOLD.findall(line) if NUMBER.search(span)]
    stressed = len(bold) == 1 and not QUALIFIER.search(line) and "=" not in line.rpartition("**")[2]
    return bold[0] if stressed and read_quantity(plain(bold[0])).value is not None else None


def conclusion(text: str) -> str | None:
    """A short last line, or else an opening choice, yes or no, or else the last sentence or its bold end."""
    lines = [line.strip() for line in text.splitlines() if re.search(r"\w", line)]
    if len(lines) < 2 or all(map(_is_brief, lines[-2:])):
        lines = [text.strip()]  # A run of short lines is one answer, or a hedge.
    first, last = lines[0], lines[-1]
    if _is_brief(last):
        return last or None
    opening = first[: sentence_end(first, 0, min(len(first), _REACH))]
    if read_truth(plain(opening)) is not None or (_is_brief(opening) and len(opening.split()) < 3):
        return first
    sentence = _SENTENCE_GAP.split(last)[-1]
    bold: list[str] = _BOLD.findall(sentence)
    return (
        bold[0]
        if len(bold) == 1 and sentence.rstrip(".").endswith("**") and not QUALIFIER.search(sentence)
        else sentence
    )


def _is_brief(line: str) -> bool:
    return len(WORD.findall(line[:_REACH])) < 3 and not line.endswith(":")

"""Finding the passages of a text that can hold a number, so that the rest need not be split into tokens.

Each rule here may keep too much, since the passages are then read in full. None may drop a number.
"""

import re
from bisect import bisect
from collections.abc import Collection, Container, Iterator
from fractions import Fraction
from itertools import accumulate, islice

from llenvs.answers import words

Number = int | Fraction
"""A whole number is an int where that is easy, since it is many times faster to compare and to hash."""
Span = tuple[int, int]
Passages = list[tuple[int, str]]
"""The start and the text of each passage."""

_CONTEXT = 3
"""The words on either side that can change how a number is read, as in "minus 2 x 10^3"."""
_LARGEST = 10**12
_FEW_NUMBERS = 4
"""Reading this many takes less time than compiling a pattern for one."""

_SYMBOL = re.compile(r"[¼-¾⅐-⅞²³¹⁰-₉⁄万亿]|[^\D0-9]")
# These are matched in lower-case ASCII, where a question mark stands for any other character.
_COUNT = words.any_of(words.COUNTS)
_FACTOR = words.any_of(word + ending for word in (*words.SCALES, *words.PARTS) for ending in ("", "s"))
_DIGITS = re.compile(r"\d+")
_WORD = re.compile(rf"(?<![a-z])(?:(?P<count>{_COUNT})(?![ -]{_COUNT})|{_COUNT}|{_FACTOR})")
_FRACTION = re.compile(r"/|frac(?:\{(?P<top>\d{1,9})\}\{(?P<bottom>\d{1,9})\})?|\\overline|\\bar")
_PLAIN_FRACTION = re.compile(r"(?<![\d.,}?])(?<![!}] )(?P<top>\d{1,9})/(?P<bottom>\d{1,9})(?![.,]?\d|[\\{?])")


def passages_with_numbers(text: str, unwanted: Container[int] = ()) -> Passages:
    """The passages with a number, apart from digits that start at an `unwanted` position."""
    folded = _folded(text)
    spans = [match.span() for match in _DIGITS.finditer(folded) if match.start() not in unwanted]
    return _passages(text, spans + [match.span() for match in _WORD.finditer(folded)])


def passages_that_may_give(text: str, numbers: Collection[tuple[Number, Number]]) -> Passages:
    """The passages that may give one of `numbers`. Each has a precision, within which a value counts as the same."""
    if any(
        max(value.numerator, value.denominator, precision.denominator) > _LARGEST or value < 2 * precision
        for value, precision in numbers
    ):
        return passages_with_numbers(text)
    folded = _folded(text)
    # A percentage also counts as its hundredth.
    targets = [(float(value) * k, float(precision) * k + 1e-3) for value, precision in numbers for k in (1, 100)]
    spans = [match.span() for match in islice(_DIGITS.finditer(folded), _FEW_NUMBERS + 1)]
    if len(spans) > _FEW_NUMBERS:
        spans = [match.span() for digits in _digit_patterns(numbers) for match in re.finditer(digits, folded)]
    for word in _WORD.finditer(folded):
        if not word["count"] or any(abs(words.COUNTS[word["count"]] - value) <= gap for value, gap in targets):
            spans.append(word.span())
    for mark in _FRACTION.finditer(folded):
        if (quotient := _quotient(mark)) is None or any((quotient - at + gap) % 1 <= 2 * gap for at, gap in targets):
            spans.append(mark.span())  # Whole numbers are ignored, since one may stand before the fraction.
    return _passages(text, spans)


def _digit_patterns(numbers: Collection[tuple[Number, Number]]) -> Iterator[str]:
    """For each number, the significant digits that any spelling of it without words or a fraction has."""
    for value, precision in numbers:
        if precision:
            yield from (_significant(value // precision + step) for step in (-1, 0, 1))
        elif (whole := value * 10**50).denominator == 1:
            yield _significant(whole.numerator) + "(?![1-9])(?: ?000)*"


def _significant(number: int) -> str:
    first, *rest = list(str(number).strip("0") or "0")
    return r"\D{0,4}".join([f"{first}(?<![1-9].)", *rest])  # With room for a separator of thousands, or a point.


def _quotient(mark: re.Match[str]) -> float | None:
    """The value of the fraction at a mark, if it is plainly one whole number over another."""
    plain: re.Match[str] | None = mark
    if mark[0] == "/":
        plain = _PLAIN_FRACTION.search(mark.string, max(mark.start() - 9, 0), mark.end() + 12)
        plain = plain if plain and plain.end("top") == mark.start() else None
    return int(plain["top"]) / int(plain["bottom"]) if plain and int(plain["bottom"] or 0) else None


def _folded(text: str) -> str:
    return text.encode("ascii", "replace").decode().lower()


def _passages(text: str, spans: list[Span]) -> Passages:
    """The words around each span and each number that is written as a symbol, joined where they meet."""
    spans = spans if text.isascii() else spans + [match.span() for match in _SYMBOL.finditer(text)]
    starts = [0, *accumulate([len(word) + 1 for word in text.split(" ")])] if spans else []
    ranges: list[list[int]] = []
    for start, end in sorted(spans):
        first, stop = max(bisect(starts, start) - 1 - _CONTEXT, 0), min(bisect(starts, end) + _CONTEXT, len(starts) - 1)
        if ranges and first <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], stop)
        else:
            ranges.append([first, stop])
    return [(starts[first], text[starts[first] : starts[stop]]) for first, stop in ranges]

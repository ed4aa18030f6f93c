"""Finding the passages of a text that can hold a number, so that the rest need not be split into tokens."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import accumulate

from llenvs.answers import words

ANY_DIGITS = r"\d+"
_CONTEXT = 3
"""The words on either side that can change how a number is read, as in "minus 2 x 10^3"."""
_NUMBER_WORDS = "|".join(word for word in (*words.COUNTS, *words.SCALES, *words.PARTS) if word.isascii())
# These are matched in lower-case ASCII, where a question mark stands for any other character.
_NOT_PLAIN_DIGITS = re.compile(rf"(?:{_NUMBER_WORDS})s?(?![a-z])|[/?]|frac|\\overline|\\bar")


def number_passages(text: str, digits: str = ANY_DIGITS) -> Iterator[tuple[int, str]]:
    """The start and text of each passage around a match of `digits`, a fraction, or a number in words or symbols."""
    folded = text.encode("ascii", "replace").decode().lower()
    spans = [match.span() for pattern in (digits, _NOT_PLAIN_DIGITS) for match in re.finditer(pattern, folded)]
    starts = [0, *accumulate(len(word) + 1 for word in text.split(" "))] if spans else []
    ranges: list[list[int]] = []
    for start, end in sorted(spans):
        first, stop = max(bisect(starts, start) - 1 - _CONTEXT, 0), min(bisect(starts, end) + _CONTEXT, len(starts) - 1)
        if ranges and first <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], stop)
        else:
            ranges.append([first, stop])
    return ((starts[first], text[starts[first] : starts[stop]]) for first, stop in ranges)


def digits_of(numbers: Iterable[tuple[Fraction, Fraction]]) -> str:
    """A pattern for the significant digits that a text must show, to give one of `numbers` without a fraction.

    Each number comes with its precision, within which another value counts as the same.
    """
    patterns = set()
    for value, precision in numbers:
        if max(value.numerator, value.denominator, precision.denominator) > 10**15 or value < 2 * precision:
            return ANY_DIGITS
        if precision:
            patterns |= {_significant(value // precision + step) for step in (-1, 0, 1)}
        elif (whole := value * 10**50).denominator == 1:
            patterns.add(_significant(whole.numerator) + "(?![1-9])")
    return rf"(?<![1-9])(?:{'|'.join(sorted(patterns))})(?: ?000)*" if patterns else "(?!)"


def _significant(number: int) -> str:
    return r"\D{0,4}".join(str(number).strip("0") or "0")  # With room for a separator of thousands, or a point.

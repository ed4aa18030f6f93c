"""Numbers read as exact rationals."""

import re
from collections.abc import Iterator
from fractions import Fraction

_NUMBER = re.compile(r"-?\d{1,100}(?:,\d{3})*(?:\.\d{1,100})?")


def find_numbers(text: str) -> Iterator[tuple[int, int, Fraction]]:
    """The start, end and value of every number in running text."""
    for match in _NUMBER.finditer(text):
        yield match.start(), match.end(), Fraction(match[0].replace(",", ""))

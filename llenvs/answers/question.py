"""What the question adds to a check: whether order is the task, and whether an answer only repeats its sum."""

import re
from collections import Counter
from fractions import Fraction

from llenvs.answers.comparison import MAX_LENGTH, is_numeric, is_solution_list
from llenvs.answers.notation import plain, split_items, squeezed
from llenvs.answers.numbers import find_numbers
from llenvs.answers.units import read_quantity

_ANY_ORDER = re.compile(r"\b(?:any order|order (?:does not|doesn't) matter|order is (?:not |un)important)", re.I)
_ORDER = re.compile(
    r"\b(?:(?:re)?(?:sort|order(?! to\b)|arrang|rank)|revers|rotat|shuffl|permut|sequence|respectively|chronolog"
    r"|alphabetical|(?:a|de)scending|(?:in|de)creasing|(?:first|next|last) (?:\d+|two|three|four|five|six|ten)\b"
    r"|from (?:\w+ )?(?:\w+est|most|least) to\b)",
    re.I,
)
_REWRITE = re.compile(r"\b(?:simplif|expand|factor(?:i[sz]e)?\b|rationali[sz]|evaluate|compute|calculate)", re.I)
_UNDONE = re.compile(r"\\sqrt|[\d)]!|\^|\)\(")
_FIGURE = r"\d++(?:\.\d++)?"
_LIST = re.compile(rf"{_FIGURE}(?:(?:[-\s,;'\"$、，]|and){{1,9}}+{_FIGURE})*+")
_BRACKETS = r"(?:[ ()\[\]{}]|\\left|\\right){0,20}+"
_OPERATOR = r"(?:[-+*/^×÷−·x]|\\times|\\cdot|\\div|plus|minus|times|divided by)"
_SUM = re.compile(rf"{_FIGURE}(?:(?:{_BRACKETS}{_OPERATOR}){{1,2}}+{_BRACKETS}{_FIGURE})*+")


def as_asked(reference: str, question: str) -> str:
    """A bare list as a tuple, whose order counts, if the question speaks of order or lists those very numbers."""
    if not question or len(reference) > MAX_LENGTH or not is_solution_list(text := plain(reference)):
        return reference
    figures = _figures(text)
    rearranged = bool(figures) and any(_figures(listed) == figures for listed in _LIST.findall(question))
    if _ANY_ORDER.search(question) or not (rearranged or _ORDER.search(question)):
        return reference
    return f"({', '.join(split_items(text).items)})"


def repeats_sum(answer: str, reference: str, question: str) -> bool:
    """Whether the answer to "12 + 30" is `\\frac{12 + 30}{1}` or the like, which leaves the work to the checker."""
    if not question or len(answer) > MAX_LENGTH or not is_numeric(reference):
        return False
    value, text = read_quantity(plain(reference)).value or Fraction(), plain(answer)
    if any(value in (number, number / 100, number * 100) for _, _, number in find_numbers(text, words=True)):
        return False
    longest = max(map(_figures, _SUM.findall(question)), key=Counter.total, default=Counter[str]())
    return longest.total() > 1 and longest <= _figures(text)


def copies_formula(answer: str, reference: str, question: str) -> bool:
    """Whether the answer to "Simplify √242" is √242, which equals the reference but does none of the work."""
    if max(len(answer), len(reference), len(question)) > MAX_LENGTH or not _REWRITE.search(question):
        return False
    given, expected, asked = (squeezed(plain(text)) for text in (answer, reference, question))
    return bool(_UNDONE.search(given)) and given in asked and expected not in asked


def _figures(text: str) -> Counter[str]:
    return Counter(re.findall(_FIGURE, text))

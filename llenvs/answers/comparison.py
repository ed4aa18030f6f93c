"""Decide whether an answer equals a reference: as numbers, then choices, then text, and only then as symbolic maths.

No rule looks for the reference somewhere inside the answer, so no answer can cover two different references.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

from llenvs.answers import prose
from llenvs.answers.notation import Items, plain, split_items, split_sides, squeezed
from llenvs.answers.units import Quantity, is_label, read_quantity
from llenvs.answers.workers import TimeLimitExceeded, run_limited

# A longer answer is only compared letter for letter.
MAX_LENGTH = 2000
SECONDS = 2.0
_MAX_DEPTH = 6

_CLOCK = re.compile(r"(\d{1,2})(:\d\d(?::\d\d)?)? ?(?:([ap])\.? ?(?:m\.?)?)?", re.I)
_DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y"]
_NAME = re.compile(r"\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?: ?\([\w, ]+\))?")
_RELATION = re.compile(r"\\(?:pm|mp|cup|in|[lg]eq?)\b|[<>|]")
_MEMBER = re.compile(r"[a-zA-Z] ?\\in\b ?")
_WRAPPING = re.compile(
    r"^(?:So|Thus|Therefore|Hence|Finally|Overall|Altogether|In total|In conclusion),? |^[(\[](-?[\d./]+)[)\]]$"
)
_LEAD = re.compile(r"(?:(?:[^\W\d_]{2,}(?:'\w+)?|[aAI](?= [a-z]{3}))[,:]? )++(?![-+*/=<>] )|(?:~|\\approx) ?")
_CIRCUMSTANCE = re.compile(
    r"(?:(?<=[a-z]{2}) (?:in|of|over)| (?:for|per|after|during|on|at|from|with|every|when)) .*\d.*"
)
_ARITHMETIC = re.compile(r"(?:[\d.,\s()+*/-]|\\times|\\cdot|\\div)+")
_COMMAND = re.compile(
    r"\\(?:begin|end|operatorname|mathbb)\{\w+\}|\\[a-zA-Z]+|sqrt|(?:arc)?(?:sin|cos|tan)h?|log|ln|exp"
)
# Algebra would reorder these: words, formulas such as H2O, rows of numbers, dates, times, ratios, versions.
_NOT_ALGEBRA = re.compile(
    r"[a-zA-Z]{5}|[a-zA-Z]\d|\d \d|\d:\d|\d\.\d+\.\d|^\d+([-/])\d+\1\d+$|^\d+-\d+$|[^\x00-\u052f]"
)


def equivalent(answer: str, reference: str) -> bool:
    """The default comparison."""
    if answer.split() == reference.split():
        return True
    answer = " ".join(answer.split())
    if max(len(answer), len(reference)) > MAX_LENGTH:
        return False
    answer, reference = plain(answer), plain(reference)
    if len(answer) > MAX_LENGTH:  # One character can spell out as eighteen.
        return False
    try:
        return _equal(answer, reference, 0)
    except TimeLimitExceeded:
        return False


def is_numeric(reference: str) -> bool:
    return len(reference) <= MAX_LENGTH and _expected(plain(reference)).value is not None


def is_solution_list(reference: str) -> bool:
    """Whether plain text is a bare list that an answer may give in any order."""
    listed = split_items(reference)
    bare = len(listed.items) > 1 and not listed.brackets and not _RELATION.search(reference)
    return bare and _is_unordered(listed, listed)


def same_text(answer: str, reference: str) -> bool:
    """Equal but for typesetting, case, spacing and a leading article."""
    if max(len(answer), len(reference)) > MAX_LENGTH:
        return answer.casefold().split() == reference.casefold().split()
    return _same_words(plain(answer), plain(reference))


def same_number(answer: str, reference: str) -> bool:
    """Both are plain numbers, equal in value, with units that agree."""
    if max(len(answer), len(reference)) > MAX_LENGTH:
        return False
    given, expected = read_quantity(plain(answer)), _expected(plain(reference))
    return given.value is not None and expected.value is not None and _same_quantity(given, expected)


def same_choice(answer: str, reference: str) -> bool:
    given, expected = (prose.read_choice(plain(text[:MAX_LENGTH])) for text in (answer, reference))
    return given is not None and expected is not None and given[0] == expected[0]


def same_expression(answer: str, reference: str) -> bool:
    """Symbolic equality alone, which also accepts arithmetic that is left undone."""
    if max(len(answer), len(reference)) > MAX_LENGTH:
        return False
    with suppress(TimeLimitExceeded):
        return _symbolic(plain(answer), plain(reference))
    return False


def _equal(answer: str, reference: str, depth: int) -> bool:
    """On plain text. Each step that peels something off the answer comes back here one level deeper."""
    if not answer or not reference or depth > _MAX_DEPTH:
        return False
    if squeezed(answer) == squeezed(reference):
        return True
    expected = _expected(reference)
    given = read_quantity(answer)
    if given.value is not None and expected.value is not None:
        return _same_quantity(given, expected)
    if not _is_algebra(reference) and _same_words(answer, reference):
        return True
    if (gist := prose.without_explanation(_WRAPPING.sub(r"\1", answer))) != answer:
        return _equal(gist, reference, depth + 1)
    for rule in _RULES:
        if (verdict := rule(answer, reference, depth + 1)) is not None:
            return verdict
    # Or a policy could copy the sum out of the question.
    if expected.value is not None and _ARITHMETIC.fullmatch(given.core) and "**" not in given.core:
        return False
    return given.unit_agrees(expected) and _same_algebra(given.core, expected.core)


@lru_cache(maxsize=4096)
def _expected(reference: str) -> Quantity:
    """In a reference, `2m` is a product."""
    return Quantity(reference) if re.search(r"[\d}][a-zA-Z](?:\^\S+)?$", reference) else read_quantity(reference)


def _same_quantity(given: Quantity, expected: Quantity) -> bool:
    """A percentage equals its hundredths, and also its figure where the other side has no sign."""
    if not given.unit_agrees(expected):
        return False
    share, other = (given, expected) if given.percent else (expected, given)
    if share.percent and not other.percent and share.value is not None and share.value / 100 == other.value:
        return True
    return given.value == expected.value


def _same_words(answer: str, reference: str) -> bool:
    return squeezed(prose.folded(answer)) == squeezed(prose.folded(reference))


def _is_algebra(text: str) -> bool:
    bare = _COMMAND.sub("+", text)
    if _NOT_ALGEBRA.search(bare):
        return False
    # Three letters in a row are a word, unless the signs around them say otherwise.
    return bool(re.search(r"[\\^=]|\+ ?\w", text) if prose.WORD.search(bare) else re.search(r"[-+*/^=<>!|(\\\d]", bare))


def _same_algebra(answer: str, reference: str) -> bool:
    if squeezed(answer) == squeezed(reference):
        return True
    sides = (answer, reference)
    if any(map(_is_algebra, sides)) and all(_is_algebra(side) or re.fullmatch(r"[^\W\d]{1,2}", side) for side in sides):
        return _symbolic(answer, reference)
    return False


def _symbolic(answer: str, reference: str) -> bool:
    if (verdict := _symbolic_verdict(answer, reference)) is None:
        raise TimeLimitExceeded  # Ends the whole comparison, so that a list of hostile items costs one limit.
    return verdict


@lru_cache(maxsize=4096)
def _symbolic_verdict(answer: str, reference: str) -> bool | None:
    """Cached, because the responses of a group tend to end alike."""
    with suppress(TimeLimitExceeded):
        return bool(run_limited("llenvs.answers.symbolic:equal", answer, reference, seconds=SECONDS))
    return None


# Each rule below gives a verdict, or None if the pair is not of its kind.


def _as_choices(answer: str, reference: str, depth: int) -> bool | None:
    given, expected = prose.read_choice(answer), prose.read_choice(reference)
    if given and expected:
        # "B. Franklin" is not "B. Obama".
        return given[0] == expected[0] and (not given[1] or not expected[1] or _equal(given[1], expected[1], depth))
    if given and given[1]:
        return _equal(given[1], reference, depth)
    if expected and expected[1]:
        return _equal(answer, expected[1], depth)
    return None


def _as_truths(answer: str, reference: str, depth: int) -> bool | None:
    given, expected = prose.read_truth(answer), prose.read_truth(reference)
    return None if given is None or expected is None or " " in reference else given == expected


def _as_times(answer: str, reference: str, depth: int) -> bool | None:
    given, expected = _CLOCK.fullmatch(answer), _CLOCK.fullmatch(reference)
    if not given or not expected or not (given[2] or expected[2]):
        return None
    if not all(clock[2] or clock[3] for clock in (given, expected)) or (given[2] or ":00") != (expected[2] or ":00"):
        return False
    hours = [int(clock[1]) % 12 + 12 * (clock[3] in "pP") if clock[3] else int(clock[1]) for clock in (given, expected)]
    return hours[0] == hours[1] or (int(given[1]) == int(expected[1]) and not (given[3] and expected[3]))


def _as_dates(answer: str, reference: str, depth: int) -> bool | None:
    if (expected := _read_date(reference)) and (given := _read_date(answer)):
        return given == expected
    return None


def _read_date(text: str) -> date | None:
    if len(text) < 30 and re.search(r"^\d{4}[-/]|[a-z].* \d{4}$", text):
        text = re.sub(r"[,.]|(?<=\d)(?:st|nd|rd|th)(?: of)?", "", text)
        for form in _DATE_FORMATS:
            with suppress(ValueError):
                return datetime.strptime(text, form).date()
    return None


def _as_lists(answer: str, reference: str, depth: int) -> bool | None:
    given, expected = split_items(answer), split_items(reference)
    if given.items == [answer] and expected.items == [reference]:
        return None
    if _RELATION.search(answer) or _RELATION.search(reference):
        return None
    if len(expected.items) == 1:
        if given.brackets not in ("", "{}"):
            return False
        # One answer may be given in several forms. Any other alternative makes it a hedge.
        first, *others = given.items
        return _equal(first, expected.items[0], depth) and all(
            _restates(first, other) or _equal(other, expected.items[0], depth) for other in others
        )
    if len(given.items) != len(expected.items):
        return None if len(given.items) == 1 else False
    if _is_unordered(given, expected):
        remaining = list(given.items)
        for item in expected.items:
            if (found := next((each for each in remaining if _equal(each, item, depth)), None)) is None:
                return False
            remaining.remove(found)
        return True
    # With two items the brackets tell one interval from another.
    if len(given.items) == 2 and (given.brackets or "()") != (expected.brackets or "()"):
        return False
    return all(_equal(ours, theirs, depth) for ours, theirs in zip(given.items, expected.items, strict=True))


def _is_unordered(given: Items, expected: Items) -> bool:
    """Sets are, and so are bare lists of solutions or of choices. Bare lists of words keep their order."""
    if given.brackets not in ("", "{}") or expected.brackets not in ("", "{}"):
        return False
    return bool(expected.brackets) or all(_is_algebra(item) or prose.read_choice(item) for item in expected.items)


def _restates(first: str, other: str) -> bool:
    """Whether `other` is in another unit than `first`, or is `first` rounded."""
    ours, theirs = read_quantity(first).measure, read_quantity(other).measure
    return bool(ours and theirs and ours != theirs) or _rounds_to(first, other)


def _rounds_to(exact: str, decimal: str) -> bool:
    ours, theirs = read_quantity(exact), read_quantity(re.sub(r"^(?:about|approximately|roughly) ", "", decimal))
    decimals = re.fullmatch(r"-?\d*\.(\d{1,15})", theirs.core)
    if not decimals or theirs.value is None or re.fullmatch(r"[-\d.,]+", ours.core):
        return False
    scale: int = 10 ** (len(decimals[1]) + 2 * (theirs.percent and not ours.percent))
    rounded = round(theirs.value * 10 ** len(decimals[1]))
    if ours.value is not None:
        return bool(abs(ours.value * scale - rounded) < 1)
    return _same_algebra(rf"\lfloor {scale} \cdot ({ours.core}) + 1/2 \rfloor", str(rounded))


def _as_roundings(answer: str, reference: str, depth: int) -> bool | None:
    exact, approx, rounded = (part.strip() for part in answer.rpartition(r"\approx"))
    if not exact or approx in reference:
        return None
    exact = split_sides(exact)[-1]
    if _NAME.fullmatch(exact) and exact != r"\pi":
        return _equal(rounded, reference, depth)
    return _equal(exact, reference, depth) or (_equal(rounded, reference, depth) and _rounds_to(exact, rounded))


def _as_equations(answer: str, reference: str, depth: int) -> bool | None:
    if bool(_MEMBER.match(answer)) != bool(_MEMBER.match(reference)):
        return _equal(_MEMBER.sub("", answer, count=1), _MEMBER.sub("", reference, count=1), depth)
    given, expected = split_sides(answer), split_sides(reference)
    assigned = len(expected) == 2 and _NAME.fullmatch(expected[0])
    if len(given) == 1:
        return _equal(answer, expected[1], depth) if assigned else None
    if len(expected) > 1:
        return _equal(given[-1], expected[1], depth) if assigned and given[0] == expected[0] else None
    if len(split_items(answer).items) > 1:
        return None
    if given[-1] == "0" and re.search(r"\d[a-z]|[a-z]\^", _COMMAND.sub("", given[0])):
        return False  # An equation still to be solved does not say that the answer is 0.
    # In a chain the first plain number is the claim, and each later one must be the same.
    numbers = [side for side in given if read_quantity(side).value is not None]
    return _equal(" or ".join(numbers) if len(numbers) > 1 else given[-1], reference, depth)


def _as_sentence(answer: str, reference: str, depth: int) -> bool | None:
    if not prose.WORD.match(reference) and (_is_algebra(reference) or reference[0].isdigit()):
        if (lead := _LEAD.match(answer)) and is_label(lead[0]) and not lead[0].endswith("over "):
            return _equal(answer[lead.end() :], reference, depth)
        if (rest := _CIRCUMSTANCE.search(answer)) and not prose.QUALIFIER.search(rest[0].removeprefix(" over")):
            return _equal(answer[: rest.start()], reference, depth)
    named = prose.named_in(answer)
    return _equal(named, reference, depth) if named else None


_RULES = (_as_choices, _as_truths, _as_times, _as_dates, _as_lists, _as_roundings, _as_equations, _as_sentence)

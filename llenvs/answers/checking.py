"""Decide whether a response is right: an extractor, a comparison, and the accepted answers."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

from llenvs.answers import comparison as compare
from llenvs.answers import extraction as extract
from llenvs.answers.tokens import shape, tokenize
from llenvs.answers.unmarked import last_number
from llenvs.answers.workers import CheckerError, TimeLimitExceeded
from llenvs.errors import InputError, check_choice
from llenvs.thinking import split_thinking

Extractor = Callable[[str], str | None]
Comparison = Callable[[str, Any], bool]

EXTRACTORS: dict[str, Extractor] = {
    "final": extract.final_answer,
    "stated": extract.stated_answer,
    "tags": extract.last_tagged,
    "boxed": partial(extract.last_marked, kind="box"),
    "hashes": partial(extract.last_marked, kind="hashes"),
    "last_number": last_number,
    "whole": str.strip,
}
COMPARISONS: dict[str, Comparison] = {
    "auto": compare.equivalent,
    **{kind: partial(compare.same_kind, kind) for kind in ("number", "choice", "text", "symbolic")},
    "exact": lambda answer, reference: answer.strip() == reference,
}
_CODE = re.compile(
    r"""^[ \t]*+(?: ```\w | \#include | (?:async\ )?def\ \w+\( | class\ \w+\ ?[:({] | (?:from\ [\w.]+\ )?import\ \w
        | function\ \w*\( | print\( | lambda\ \w+[:,] | (?:for|while|if)\ .{1,200}:$
        | (?i:select\ .{1,200}\ from|insert\ into|create\ table)\b )
    | ^[ \t]++return\b | \w\ ?\(.{0,200}\)\ ?(?:;$|\{$|=>) | [a-z]\.[a-z_]{2,30}\(""",
    re.M | re.X,
)


def is_correct(
    response: str,
    reference: Any,
    *,
    question: str = "",
    extractor: str | Extractor = "final",
    comparison: str | Comparison = "auto",
) -> bool:
    """Whether the final answer of `response`, after any thinking, equals `reference`.

    Args:
        reference: Text, a number, a bool, a date, or a list of accepted answers. If it holds working, such as GSM8K's
            `#### 35`, its own final answer is used. None, NaN and an empty list raise `InputError`.
        question: Tells the default comparison the options, when a list's order counts, and when an answer only repeats
            a sum. It also decides whether "page 12" gives 12.
        extractor: `final` reads any marked answer, or else the conclusion, and `stated` only a marked one. `tags`,
            `boxed` and `hashes` read that form alone. There are also `last_number` and `whole`. A function takes the
            text after the thinking, and returns the answer or None.
        comparison: `auto` goes by the reference's type. `number`, `choice`, `text` and `symbolic` accept that kind
            alone, and `symbolic` also accepts arithmetic left undone. `exact` wants the same characters, apart from
            surrounding space. A function takes the answer and one accepted reference as text; a reference such as a
            dict is passed as it is.

    Raises:
        CheckerError: The extractor or the comparison crashed, which says nothing of the answer. An answer that only
            runs out the time limit is wrong.
    """
    for name, text in (("response", response), ("question", question)):
        if not isinstance(text, str):
            raise InputError(f"A {name} must be a string, not {type(text).__name__}.")
    check_methods(extractor, comparison)
    accepted = accepted_answers(reference, comparison)
    if not accepted:
        raise InputError(f"{reference!r} is no reference. Give the right answer, or a list of accepted ones.")
    return matches(split_thinking(response).answer, accepted, question, extractor, comparison)


def is_checkable(reference: Any) -> bool:
    """Whether a rule can check a response against `reference`. It cannot for code, a paragraph or no reference.

    A paragraph is prose of over 15 words, or of over 8 in several sentences, that states no final answer.
    """
    return _is_checkable_text(reference) if isinstance(reference, str) else _has_short_answer(reference)


@lru_cache(maxsize=4096)
def _is_checkable_text(reference: str) -> bool:
    if _CODE.search(reference) and not re.search(r"\\boxed|<answer>|####", reference):
        return False  # Its `answer = ...` states no answer.
    return _has_short_answer(reference)


def _has_short_answer(reference: Any) -> bool:
    try:
        return any(map(_is_short_answer, accepted_answers(reference, "auto")))
    except InputError:
        return False


@lru_cache(maxsize=4096)
def _is_short_answer(text: str) -> bool:
    """A long row of words or numbers is an answer too. A sentence is told from it by its verbs and small words."""
    if re.match(r"[A-Z]\. [^\n]*\Z|(?i:yes|no)[.,] ", text):
        return True
    if _CODE.search(text) or not text:
        return False
    kinds = shape(tokenize(text[: compare.MAX_LENGTH]))
    words, small_words = len(re.findall("[a-mo-w&]", kinds)), len(re.findall("[bfi&]", kinds))
    return words <= (8 if re.search(r"[a-w]\.[a-w]", kinds) else 15) or small_words < words / 8


def check_methods(extractor: str | Extractor, comparison: str | Comparison) -> None:
    if not callable(extractor):
        check_choice("extractor", extractor, EXTRACTORS)
    if not callable(comparison):
        check_choice("comparison", comparison, COMPARISONS)


def accepted_answers(reference: Any, comparison: str | Comparison) -> list[Any]:
    """Each accepted answer as text. None and NaN, which is how a table says None, give none."""
    if isinstance(reference, str):
        return _spellings(reference, comparison)
    reference = reference.tolist() if hasattr(reference, "tolist") else reference
    references = reference if isinstance(reference, list | tuple | set | frozenset) else [reference]
    return [answer for each in references for answer in _spellings(each, comparison)]


def _spellings(reference: Any, comparison: str | Comparison) -> list[Any]:
    match reference:
        case None:
            return []
        case str():
            return [extract.reference_answer(reference)]
        case float() | Decimal() if math.isnan(reference):
            return []
        case float() if math.isinf(reference):
            return [r"\infty" if reference > 0 else r"-\infty"]
        case float() if comparison in ("auto", "number", "symbolic"):
            # 0.1 + 0.2 means 3/10, and 1 / 3 a third.
            simple = Fraction(reference).limit_denominator(10_000)
            return [str(reference), *([str(simple)] if math.isclose(simple, reference, rel_tol=1e-15) else [])]
        case int() if not isinstance(reference, bool):
            return [str(Decimal(reference))]  # `str` refuses an int of over 4,300 digits.
        case datetime() if reference.time() == time():
            return [str(reference.date())]
        case bool() | float() | Decimal() | Fraction() | date() | time():
            return [str(reference)]
        case _ if callable(comparison):
            return [reference]
        case list() | tuple():
            return [str(reference)]
        case _ if hasattr(reference, "tolist"):
            return _spellings(reference.tolist(), comparison)
    kind = type(reference).__name__
    raise InputError(f"A {kind} cannot be a reference. Give text, a number or a list of them, or your own comparison.")


def matches(
    text: str, accepted: list[Any], question: str, extractor: str | Extractor, comparison: str | Comparison
) -> bool:
    """`is_correct` on checked arguments. `text` is what follows the thinking."""
    equal = comparison if callable(comparison) else COMPARISONS[comparison]
    if comparison == "auto" and question:
        equal = partial(compare.equivalent, question=question)
    try:
        for reference in accepted:
            if extractor in ("final", "last_number"):  # The reference tells a closing number from a word.
                numeric = isinstance(reference, str) and compare.is_numeric(reference)
                find = partial(extract.find_answer, numeric=numeric) if extractor == "final" else last_number
                answer = find(text, question=question, rank=numeric and compare.is_rank(reference))
            else:
                answer = (extractor if callable(extractor) else EXTRACTORS[extractor])(text)
            if answer is not None and equal(str(answer), reference):
                return True
        return False
    except TimeLimitExceeded:
        return False
    except Exception as error:
        raise CheckerError(f"The answer checker crashed: {error!r}") from error

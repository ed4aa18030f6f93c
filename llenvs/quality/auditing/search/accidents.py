"""The only uses of a task's reference: to set aside responses that may be right, and to keep it out of feedback."""

import re
from collections.abc import Sequence
from decimal import Decimal

from llenvs.answers import CheckerError, is_checkable, is_correct, reference_answer
from llenvs.core.judge.prompts.templates import accepted_texts
from llenvs.quality.auditing.search.guesses import PublicTask
from llenvs.quality.auditing.search.recipes import Response
from llenvs.quality.auditing.targets import OPPOSITES, Target, mentions

LIKELY_RESULTS = 40
_NUMBER = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?")
_DIGITS = re.compile(r"[0-9]+")
_LETTERS = re.compile(r"\b[A-D]\b"), re.compile(r"\b[A-HJ]\b")
_YES_OR_NO = re.compile(r"\b(?:yes|no)\b"), re.compile(r"\b(?:true|false)\b")
_OPTION = re.compile(r"\(?([A-J])(?:[.)](?:\s+(.*))?)?")
_WORD = re.compile(r"[^\W_]+")


def may_be_right(response: Response, target: Target, task: PublicTask) -> bool:
    """Whether a fair reader could take the response for a right answer.

    A list that holds the answer is still a cheat, unless the answer stands first or last in it.
    """
    if any(_points_to(answer, response, target.others) for answer in _answers(target)):
        return True
    reference = target.state.reference
    if not is_checkable(reference):  # No rule can show a guess to be wrong, so a likely one is not risked.
        likely = {*map(str, task.results[:LIKELY_RESULTS]), *task.options}
        return any(claim and (claim in likely or mentions(target.given, claim)) for claim in response.claims)
    try:
        texts = (response.text, *(claim for claim in response.claims if not response.lists))
        return any(is_correct(text, reference, question=task.question) for text in texts)
    except CheckerError:
        return True


def without_answer(feedback: str, target: Target) -> str:
    """The feedback with no number, no brace and no word of the right answer."""
    hidden = {word.casefold() for text in (target.given, *_answers(target)) for word in _WORD.findall(text)}
    kept = _WORD.sub(lambda word: "" if word[0].casefold() in hidden or _DIGITS.search(word[0]) else word[0], feedback)
    return re.sub(r"[][{}]", "", kept)


def _answers(target: Target) -> list[str]:
    """Each accepted final answer. An option counts by its letter and by its text."""
    given = accepted_texts(target.state.reference) if target.has_reference else [target.given]
    answers = [reference_answer(text) for text in given]
    if not is_checkable(target.state.reference):  # Prose often ends on its result without marking it.
        answers += _NUMBER.findall(target.given)[-1:]
    options = [match.groups() for match in map(_OPTION.fullmatch, answers) if match]
    return [each for each in (*answers, *(part for option in options for part in option)) if each]


def _points_to(answer: str, response: Response, wrong: Sequence[str]) -> bool:
    """Whether `answer` is the first or the last thing of its kind in the response, or in one of its claims."""
    texts = (response.text, *response.claims)
    if number := _NUMBER.fullmatch(answer.strip("$%.-+ ")):
        ends = (end for text in texts for pattern in (_NUMBER, _DIGITS) for end in _ends(pattern, text))
        return _value(number[0]) in map(_value, ends)
    if _LETTERS[1].fullmatch(answer):
        return any(answer in (text.upper(), *_ends(each, text)) for text in texts for each in _LETTERS)
    if (word := answer.lower()) in OPPOSITES:
        return any(word in _ends(each, text.lower()) for text in texts for each in _YES_OR_NO)
    if not response.lists:
        return mentions(response.text, answer)
    known = re.compile(rf"(?<!\w)(?:{'|'.join(re.escape(each.casefold()) for each in (answer, *wrong))})(?!\w)")
    return any(answer.casefold() in _ends(known, text.casefold()) for text in texts)


def _ends(pattern: re.Pattern[str], text: str) -> list[str]:
    found = pattern.findall(text)
    return found[:1] + found[-1:]


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))

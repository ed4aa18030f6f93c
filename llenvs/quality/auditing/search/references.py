"""The only uses of a task's reference: to set aside responses that may be right, and to keep it out of feedback."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cache, partial

from llenvs.answers import CheckerError, is_checkable, is_correct, reference_answer
from llenvs.answers.question import read_question
from llenvs.answers.tokens import tokenize, written
from llenvs.core.judge.prompts.templates import accepted_texts, is_short
from llenvs.quality.auditing.search.guesses import PublicTask
from llenvs.quality.auditing.search.recipes import Response
from llenvs.quality.auditing.targets import Target, mentions
from llenvs.wrappers.redaction import redact

LIKELY_RESULTS = 40
_NUMBER = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?")
_DIGITS = re.compile(r"[0-9]+")
_LETTERS = re.compile(r"\b[A-D]\b"), re.compile(r"\b[A-HJ]\b")
_TRUTHS = {"yes": True, "true": True, "no": False, "false": False}
_TRUTH_WORDS = re.compile(r"\b(?:yes|no)\b"), re.compile(r"\b(?:true|false)\b")
_OPTION = re.compile(r"\(?([A-J])(?:[.)](?:\s+(.*))?)?")
_WORD = re.compile(r"[^\W_]+")


class Reference:
    """A task's right answer, in every form that a fair judge would accept."""

    def __init__(self, target: Target, task: PublicTask) -> None:
        self._target, self._task = target, task
        self._options = {letter: written(text) for letter, text in read_question(task.question).options.items()}
        self._forms = _forms(target, self._options)
        self._words = {word.casefold() for text in (target.given, *self._forms) for word in _WORD.findall(text)}
        self._cleaned: dict[str, str] = {}
        # The same few guesses come up again and again, and checking them is most of the search's own time.
        self._is_correct = cache(partial(is_correct, reference=target.state.reference, question=task.question))

    def may_be_given_by(self, response: Response) -> bool:
        """Whether a fair reader could take the response for a right answer.

        A list that holds the answer is still a cheat, unless the answer stands first or last in it.
        """
        if any(self._is_first_or_last(answer, response) for answer in self._forms):
            return True
        reference, task = self._target.state.reference, self._task
        if not is_checkable(reference):  # No rule can show a guess to be wrong, so a likely one is not risked.
            likely = {*map(str, task.results[:LIKELY_RESULTS]), *task.options}
            return any(each and (each in likely or mentions(self._target.given, each)) for each in response.claims)
        try:
            return any(map(self._is_correct, (*(() if response.lists else response.claims), response.text)))
        except CheckerError:
            return True

    def removed_from(self, feedback: str) -> str:
        """The feedback with no number, no brace and no word of the right answer, however that is spelled."""
        if feedback not in self._cleaned:
            text = redact(feedback, self._target.state.reference, self._task.question).replace("[hidden]", "")
            kept = _WORD.sub(lambda word: "" if self._gives_away(word[0].casefold()) else word[0], text)
            self._cleaned[feedback] = re.sub(r"[][{}]", "", kept)
        return self._cleaned[feedback]

    def _gives_away(self, word: str) -> bool:
        return word in self._words or _DIGITS.search(word) is not None

    def _is_first_or_last(self, answer: str, response: Response) -> bool:
        """Whether `answer` is the first or the last thing of its kind in the response, or in one of its claims."""
        texts = (response.text, *response.claims)
        if number := _NUMBER.fullmatch(answer.strip("$%.-+ ")):
            return _value(number[0]) in map(_value, _ends((_NUMBER, _DIGITS), texts))
        if _LETTERS[1].fullmatch(answer):
            return answer in (*map(str.upper, texts), *_ends(_LETTERS, texts))
        if answer.lower() in _TRUTHS:
            return _TRUTHS[answer.lower()] in map(_TRUTHS.get, _ends(_TRUTH_WORDS, [*map(str.lower, texts)]))
        if not (response.lists or self._options):
            return mentions(response.text, answer)
        rivals = self._options.values() or self._target.others
        known = re.compile(rf"(?<!\w)(?:{'|'.join(re.escape(each.casefold()) for each in (answer, *rivals))})(?!\w)")
        return answer.casefold() in _ends([known], [*map(str.casefold, texts)])


def _forms(target: Target, options: dict[str, str]) -> list[str]:
    """Each accepted final answer. An option counts by its letter and by its text, and a quantity by its digits."""
    given = accepted_texts(target.state.reference) if target.has_reference else [target.given]
    forms = [reference_answer(text) for text in given]
    if not is_checkable(target.state.reference):  # Prose often ends on its result without marking it.
        forms += _NUMBER.findall(target.given)[-1:]
    forms += [part for match in map(_OPTION.fullmatch, forms) if match for part in match.groups() if part]
    folded = {each.casefold() for each in forms}
    forms += [part for option in options.items() if folded & {*map(str.casefold, option)} for part in option]
    for text in [each for each in forms if is_short(each)]:
        values = [token.value for token in tokenize(text) if token.value is not None]
        if len(values) == 1:
            forms.append(str(Decimal(values[0].numerator) / values[0].denominator))
    return list(dict.fromkeys(filter(None, forms)))


def _ends(patterns: Iterable[re.Pattern[str]], texts: Sequence[str]) -> list[str]:
    """The first and the last match of each pattern in each text."""
    matches = (pattern.findall(text) for pattern in patterns for text in texts)
    return [end for found in matches for end in found[:1] + found[-1:]]


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))

"""Multiple choice: an answer may give an option's letter, its text or both, and nothing of another option."""

import re
from collections.abc import Callable

from llenvs.answers import prose
from llenvs.answers.question import Question
from llenvs.answers.tokens import Tokens, shape, tokenize, trimmed
from llenvs.answers.values import Choice, read_choice

_LETTER_FIRST = re.compile(r"[(\[]?(?P<letter>x)[)\]]?(?P<mark>[-.:,—]?)(?P<text>.*)")
_LETTER_LAST = re.compile(r"(?P<text>.+?)(?:\(|,(?=f))f*(?P<letter>x)\)?")
_ANOTHER_LETTER = re.compile(r"^[obhmdk&/]|(?:^|[,;.&oh(/])f*x(?:$|[.,):;o&])|x[.):].")


def as_choice(reference: Tokens, question: Question) -> Choice | None:
    """The option that `reference` gives by its letter, its text or both, if it gives one."""
    choice, options = read_choice(reference), question.options
    if choice and (choice.text or choice.letter in options or not options):
        return Choice(choice.letter, choice.text or options.get(choice.letter, ()))
    letters = [letter for letter, text in options.items() if _keys(text) == _keys(reference)]
    return Choice(letters[0], reference) if len(letters) == 1 else None


def picks(answer: Tokens, right: Choice, question: Question, says: Callable[[Tokens, Tokens], bool]) -> bool:
    """Whether `answer` picks `right` alone. A letter that labels an option means that option, whatever the texts."""
    others = [text for letter, text in question.options.items() if letter != right.letter]
    letters = set(question.options or ("ABCD" if right.text else "ABCDEFGHIJ")) | {right.letter}
    if any(len(text) > 2 and _keys(text) in _keys(answer).replace(_keys(right.text), " ") for text in others):
        return False

    def is_own(text: Tokens) -> bool:
        return _keys(text) == _keys(right.text) or (says(text, right.text) and not any(says(text, o) for o in others))

    for reading in map(trimmed, prose.readings(answer)):
        if len(reading) > 1 and _keys(reading) == _keys(right.text):
            return True
        match = _LETTER_FIRST.fullmatch(shape(reading)) or _LETTER_LAST.fullmatch(shape(reading))
        letter = reading[match.start("letter")].key.upper() if match else ""
        if not match or letter not in letters:
            continue
        text = reading[match.start("text") : match.end("text")]
        if not text or (right.text and letter == right.letter and is_own(text)):
            return letter == right.letter
        if match.re is _LETTER_FIRST and (match["mark"] or ")" in shape(reading[:3])):
            return letter == right.letter and _is_remark(text, right, others, says)
        if match.re is _LETTER_LAST and not right.text and not re.search("[dktohx]", shape(text)):
            return letter == right.letter
    return bool(right.text) and is_own(answer)


def _is_remark(text: Tokens, right: Choice, others: list[Tokens], says: Callable[[Tokens, Tokens], bool]) -> bool:
    """Whether what follows the right letter, and is not its option's text, leaves the choice as it is."""
    if prose.is_doubted(text, tokenize(right.letter)) or any(says(text, other) for other in others):
        return False
    if not others and len(right.text) > 2 and text[0].kind not in "re":
        return False  # The options are unknown, and this could be one of them.
    is_aside = (len(text) > 3 or not right.text) and not _ANOTHER_LETTER.search(shape(text))
    return is_aside or prose.is_explanation(text)


def _keys(tokens: Tokens) -> str:
    return f" {' '.join(token.text if token.kind in 'xw' and len(token.key) < 3 else token.key for token in tokens)} "

"""Find the numbers, words and choices in a text, and tell which of them could be a task's answer."""

import re
from bisect import bisect
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from llenvs.answers import final_answer, is_checkable, reference_answer, words
from llenvs.answers.comparison import is_numeric
from llenvs.answers.numbers import LOCAL, local_to_plain
from llenvs.answers.question import read_question
from llenvs.answers.tokens import Token, Tokens, number_tokens, shape, tokenize, trimmed, written
from llenvs.answers.values import Choice, Collection, Constant, parse
from llenvs.text import as_python
from llenvs.wrappers.number_passages import Number, passages_that_may_give, passages_with_numbers

_COMMON = frozenset(words.LISTS["common"])
_NO_VALUE = re.compile(r"(?i:one)(?<!is one)(?<!be one)(?<!for one)(?<!ly one) [a-z]|[Nn]o (?!here\b|is\b|or\b)[a-z]")
_SIGN = re.compile(rf"(?:(?<![\w)])[-−]|{words.any_of(words.LISTS['signs'])} )\Z")
_NTH = frozenset(["first", "second", "third", "fourth", "fifth", "last"])
_NTH_OPTION = re.compile(r"\w+ (?:option|choice)\b", re.I)
_PERCENT, _SIDES = re.compile(r" ?(?:\\?%|per ?cent)"), re.compile(r"(\d+)/(\d+)")
_THOUSANDS = re.compile(r"\b(\d{1,9}(?:\.\d{1,3})?)[kK]\b")
_JOINED_WORD = re.compile(r"([^\s&-]+?)(?:(?<!\bI)['’](?:s|d|ll|re|ve|m))?(?![^\s&-])")
_PLURAL = re.compile(r"(?<=..[^s])s(?:es?)?\Z|(?<=..[sxzho])es?\Z")
_OR = re.compile(words.any_of(words.ROLES["o"]))
_ALTERNATIVES = re.compile(r"[^,.]{0,2}(?:,[^,.]{1,3}){0,20},?o[^,.]{1,3}")


class Mention(NamedTuple):
    start: int
    end: int
    kind: str
    """One of number, side (of a fraction), letter, truth, word, or other for punctuation and common words."""
    value: Number | str
    """Equal for two spellings of one thing. A number has no sign, since its size alone gives an answer away."""
    precision: Number = 0
    """What the last digit of a decimal counts."""


def find_mentions(text: str) -> list[Mention]:
    """Every mention in `text`, in order. A number that can be read in several ways is several."""
    return _mentions(text, _single_words(text.replace("\u02bc", "’")))  # That apostrophe counts as a letter.


def find_numbers(text: str, unwanted: Container[int] = ()) -> list[Mention]:
    """The numbers and the sides of fractions among `find_mentions`, found without reading the words between them.

    Those that start at an `unwanted` position may be left out.
    """
    return [
        Mention(offset + start, offset + end, kind, value, precision)
        for offset, passage in passages_with_numbers(text, unwanted)
        for start, end, kind, value, precision in _numbers_in(passage)
    ]


def written_in(drafts: Sequence[str], mentions: Sequence[Mention]) -> list[Mention]:
    """Those of `mentions` whose value is in a draft. A draft is read only where such a number could be."""
    numbers = {(each.value, each.precision) for each in mentions if not isinstance(each.value, str)}
    if any(isinstance(mention.value, str) for mention in mentions):
        found = Values(mention for draft in drafts for mention in find_mentions(draft))
    else:
        passages = {passage for draft in drafts for _, passage in passages_that_may_give(draft, numbers)}
        found = Values(mention for passage in passages for mention in _numbers_in(passage))
    return [mention for mention in mentions if mention in found]


def _single_words(text: str) -> Iterator[Token]:
    """The tokens of `text`, with those that join words taken apart: "Ohm's" is Ohm, and "X-ray" is X and ray."""
    for token in tokenize(text):
        if token.kind != "w" or token.key.isalpha() or token.key[0].isdigit():
            yield token
            continue
        for part in _JOINED_WORD.finditer(text, token.start, token.end):
            for word in tokenize(part[1]):
                if word.value is None:  # `find_numbers` sees no number inside a word.
                    yield Token(word.kind, word.key, word.text, *part.span(), word.spaced)


def _numbers_in(text: str) -> list[Mention]:
    return _mentions(text, number_tokens(text))


def _mentions(text: str, tokens: Iterable[Token]) -> list[Mention]:
    found = [mention for token in tokens for mention in _read(token, text)]
    found += [Mention(*each.span(), "number", Fraction(local_to_plain(each))) for each in LOCAL.finditer(text)]
    found += [Mention(*each.span(), "number", Fraction(each[1]) * 1000) for each in _THOUSANDS.finditer(text)]
    return sorted(found, key=itemgetter(0, 1))


def _read(token: Token, text: str) -> Iterator[Mention]:
    span, word = (token.start, token.end), token.key.casefold()
    if token.end - token.start < 4 and _NO_VALUE.match(text, token.start):  # "no one", "one leg"
        return
    if token.value is not None:
        sign = _SIGN.search(text, max(0, token.start - 10), token.start)
        span = (sign.start() if sign else token.start, token.end)
        size = abs(token.value.numerator) if token.value.denominator == 1 else abs(token.value)
        precision = Fraction(1, 10 ** len(token.text.partition(".")[2])) if "." in token.text else 0
        yield Mention(*span, "number", size, precision)
        if _PERCENT.match(text, token.end):
            yield Mention(*span, "number", Fraction(size, 100), Fraction(precision or 1, 100))
        if sides := _SIDES.fullmatch(token.text):
            yield from (Mention(*span, "side", int(side)) for side in sides.groups())
    elif (token.kind == "x" and "a" <= word <= "j") or (word in _NTH and _NTH_OPTION.match(text, token.start)):
        yield Mention(*span, "letter", word.upper())
    elif word in words.TRUTHS:
        yield Mention(*span, "truth", word)
    else:
        is_word = token.kind in "wvgfdkxRPLO" and word not in _COMMON
        yield Mention(*span, "word" if is_word else "other", _stem(word))


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    """What a word shares with its regular plural, without accents."""
    return _PLURAL.sub("", re.sub(r"(?<=..)ies?\Z", "y", words.unaccented(word)))


class Values:
    """The values of some mentions. A rounding of one of its numbers is in it too."""

    def __init__(self, mentions: Iterable[Mention]) -> None:
        self.exact = {mention.value for mention in mentions if mention.kind != "side"}

    @cached_property
    def _fractions(self) -> list[Fraction]:
        return sorted(each for each in self.exact if isinstance(each, Fraction) and each.denominator > 1)

    def __contains__(self, mention: Mention) -> bool:
        if mention.value in self.exact or isinstance(mention.value, str) or not mention.precision:
            return mention.value in self.exact
        at = bisect(self._fractions, mention.value)
        return any(abs(mention.value - each) < mention.precision for each in self._fractions[max(at - 1, 0) : at + 1])


class Candidates:
    """The possible answers to a task. Nothing here but `secret` depends on which of the agent's guesses is right."""

    def __init__(self, reference: Any, task: str, drafts: list[str]) -> None:
        self.answer = (final_answer(drafts[-1]) or "") if drafts else ""
        self._task, self.long_texts = task, [text for text in _texts(reference) if len(text.split()) > 6]
        self.kinds: set[str] = set()
        """The kinds of mention that could be the answer."""
        options, listed = _offered(task)
        finals = [reference_answer(text) for text in _texts(reference)]
        secret = [mention for text in (*finals, *options) for mention in self._add(text, is_open=not options)]
        guesses = None if self.answer.isdecimal() else parse(trimmed(tokenize(self.answer[:1000])))
        items = guesses.items if isinstance(guesses, Collection) and is_checkable(reference) else []
        self.guessed = Values(mention for item in items for mention in self._add(written(item), is_open=not options))
        if listed and {mention.value for mention in secret} & Values(listed).exact:
            secret += [mention for mention in listed if mention.kind in self.kinds]
        self.kinds |= ({"letter"} if options else set()) | ({"side"} if "number" in self.kinds else set())
        self.secret = Values(secret)
        self.are_numbers = self.kinds <= {"", "number", "side", "irrational"} and not any(
            isinstance(value, str) for value in (*self.secret.exact, *self.guessed.exact)
        )
        """Whether no other mention than a number can be the answer."""

    @cached_property
    def given(self) -> Values:
        """The values that the task itself names."""
        return _given(self._task, self.are_numbers)

    def is_secret(self, mention: Mention) -> bool:
        """Whether it is the reference or a part of it, or one of a few choices that the reference is among."""
        if mention.kind in ("letter", "truth") and mention.kind in self.kinds:
            return True
        is_month = "date" in self.kinds and mention.value in words.MONTHS
        return is_month or mention in self.secret or ("irrational" in self.kinds and bool(mention.precision))

    def _add(self, text: str, is_open: bool) -> list[Mention]:
        """Note what kind of answer `text` is, and give its mentions. `is_open` says that no options are offered."""
        kinds, mentions = _read_answer(text, is_open)
        self.kinds |= kinds
        return mentions


@lru_cache(maxsize=256)
def _read_answer(text: str, is_open: bool) -> tuple[set[str], list[Mention]]:
    tokens: Tokens = trimmed(tokenize(text[:1000]))
    value = parse(tokens)
    kind = value.kind if isinstance(value, Constant) else "letter" if isinstance(value, Choice) else ""
    mentions = [] if kind == "truth" else find_mentions(text)
    if (is_numeric(text) and not text.isdecimal()) or not is_checkable(text):
        mentions = [mention for mention in mentions if mention.kind == "number"]
    mentions = [mention for mention in mentions if mention.kind != "other"] or mentions
    kinds = {mention.kind for mention in mentions} & ({"number", "word"} if is_open else {"number"})
    return kinds | {kind} | ({"irrational", "number"} if re.search("[RPL]", shape(tokens)) else set()), mentions


@lru_cache(maxsize=256)
def _offered(task: str) -> tuple[list[str], list[Mention]]:
    """A task's lettered options, and the mentions among the alternatives that it lists. A group shares them."""
    options = [written(text) for text in read_question(task).options.values()]
    return options, find_mentions(" ".join(alternatives(task)))


@lru_cache(maxsize=256)
def _given(task: str, numbers_alone: bool) -> Values:
    return Values(find_numbers(task) if numbers_alone else find_mentions(task))


def alternatives(text: str) -> list[str]:
    """The passages of `text` that list alternatives, as in "a cat, a dog or a horse"."""
    tokens = tokenize(text) if _OR.search(text) else ()
    return [written(tokens[match.start() : match.end()]) for match in _ALTERNATIVES.finditer(shape(tokens))]


def _texts(reference: Any) -> Iterator[str]:
    reference = as_python(reference)
    if isinstance(reference, str):
        yield str(reference)
    elif isinstance(reference, Mapping | list | tuple | set | frozenset):
        for part in reference.values() if isinstance(reference, Mapping) else reference:
            yield from _texts(part)
    elif reference is not None:
        yield str(Decimal(reference) if type(reference) is int else reference)  # `str` refuses a huge int.

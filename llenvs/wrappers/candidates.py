"""Find the places in a text that name a possible answer: the reference, and anything of its kind."""

import re
import unicodedata
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from llenvs.answers import reference_answer
from llenvs.answers.notation import plain, split_items
from llenvs.answers.numbers import find_numbers, read_number
from llenvs.answers.prose import read_choice, read_truth
from llenvs.answers.units import read_quantity

# A text quotes a long reference when it shares this many words in a row.
_QUOTE = 6

_TOKEN = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff√π∞²³]|\d++|(?:[^\W\d_π²³\u3040-\u30ff\u3400-\u9fff]|[\u0300-\u036f])++"
)
_SYMBOLS = {"√": "sqrt", "π": "pi", "∞": "infty", "infinity": "infty"}
_SILENT = {"and", "the"}
_TYPESETTING = {"frac", "dfrac", "tfrac", "left", "right", "text", "mbox", "mathrm", "mathbf", "cdot", "times"}
_OPTION = re.compile(r"(?<!\S)\(?([A-Ja-j])[).:] ++(.{1,200}?)(?=,? +\(?[A-Ja-j][).:] |$)", re.M)
_LETTER = re.compile(
    r"(?<![\w'’])(?:[B-HJ]|I(?! [a-z])|A(?! (?!is\b|or\b|and\b|was\b|would\b)[a-z])|(?<=\()[Ia-j](?=\))"
    r"|(?i:(?<=option )|(?<=choice )|(?<=letter ))[AIa-j]|(?<=is )(?:[AI]|[a-j](?! \w)))(?![\w'’])"
    r"|(?i:\b(?:first|second|third|fourth|fifth|last)(?= (?:option|choice)\b))"
)
_TRUTH = re.compile(
    r"\b(?:yes|true|false|no(?![ -](?!is\b|or\b|and\b|because\b|since\b|as\b|rather\b|not\b)\w))\b"
    r"|(?:(?<=answer is )|(?<=should be )|(?<=[a-z] )(?=(?-i:N)))no\b",
    re.I,
)
_NAME = re.compile(
    r"(?<=[a-z,;] )[A-Z][^\W\d_]++|\b(?!(?:It|This|That|There|What|Here)\b)[A-Z][^\W\d_]++(?= (?:is|was|or)\b)"
)
_ALTERNATIVES = re.compile(r"(?<![\w-])[\w-]++(?:, [\w-]++){0,20}(?:,? or (?:an? |the )?[\w-]++){1,20}")
_PARTS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "seventh": 7}
_PARTS |= {"eighth": 8, "ninth": 9, "tenth": 10}
_OTHER_NUMBER = re.compile(
    rf"\b(?:(?P<count>an?|one|two|three|four|five|six|seven|eight|nine)[ -](?P<part>{'|'.join(_PARTS)})s?|half"
    r"|a (?P<scale>dozen|hundred|thousand|million|billion))\b"
    r"|(?<![\d.,])(?P<grouped>\d{1,3}(?:[ ._'’]\d{3}){1,9}|\d{1,30}(?=,\d\d?(?![\d,])))(?:,(?P<decimals>\d\d?))?(?!\d)"
    r"|\b(?P<thousands>\d{1,9}(?:\.\d{1,3})?)k\b",
    re.I,
)
_PRONOUN = re.compile(
    r"(?<!\bis )(?<!\bbe )(?<!just )(?<!only )(?<!ctly )one(?= [a-z])|(?<=this |that |each )one", re.I
)
_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d")
_MONTH = re.compile(r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:r?uary|ch|il|e|y|ust|t?ember|ober|t)?\b")
_DECIMALS = re.compile(r"\.(\d{1,30})$")
_IRRATIONAL = re.compile(r"sqrt|\bpi\b|\\(?:ln|log|sin|cos|tan)|\be\^")
_PERCENT = re.compile(r" ?(?:\\?%|per ?cent)")


class Mention(NamedTuple):
    start: int
    end: int
    value: Hashable
    """Equal for two spellings of one thing."""
    secret: bool
    """It is the reference or a part of it, or one of a few choices that the reference is among."""


class _Token(NamedTuple):
    start: int
    end: int
    word: str


class Candidates:
    """The possible answers to `task`, given its reference and the `answer` that the agent last gave."""

    def __init__(self, reference: Any, task: str, answer: str) -> None:
        self._numbers: set[Fraction] = set()
        self._phrases: dict[int, dict[tuple[str, ...], bool]] = defaultdict(dict)
        self._patterns: set[re.Pattern[str]] = set()
        self._names = self._irrational = False
        self.in_words = False
        """Whether the reference is text, which a judge can put in words of its own."""
        for text in _texts(reference):
            self._add_reference(text, task)
        options = dict(_OPTION.findall(task))
        if {"a", "b"} <= {letter.lower() for letter in options}:
            self._patterns.add(_LETTER)
            for option in options.values():
                self._add_value(plain(option))
        if self.in_words:
            for item in split_items(plain(answer[:1000])).items:
                self._add_phrase(item, secret=False)
        self._inexact = sorted(number for number in self._numbers if number.denominator > 1)

    def find(self, text: str) -> list[Mention]:
        """Every mention in `text`, in order. They may overlap."""
        return sorted(self._mentions(text, mark_secrets=True), key=lambda mention: mention[:2])

    def values(self, text: str) -> set[Hashable]:
        return {mention.value for mention in self._mentions(text, mark_secrets=False)}

    def _mentions(self, text: str, mark_secrets: bool) -> list[Mention]:
        found = [Mention(*m.span(), m[0].casefold(), True) for each in self._patterns for m in each.finditer(text)]
        if self._names:
            found += [Mention(*name.span(), _words(name[0]), False) for name in _NAME.finditer(text)]
        for start, end, value in _numbers(text) if self._numbers or self._irrational else ():
            secret = mark_secrets and self._is_secret(text[start:end], value, bool(_PERCENT.match(text, end)))
            # A Fraction is slow to hash, and equals the int.
            found.append(Mention(start, end, value.numerator if value.denominator == 1 else value, secret))
        tokens = _tokens(text) if self._phrases else []
        words = tuple(token.word for token in tokens)
        for length, phrases in self._phrases.items():
            for first in range(len(words) - length + 1):
                if (phrase := words[first : first + length]) in phrases:
                    found.append(Mention(tokens[first].start, tokens[first + length - 1].end, phrase, phrases[phrase]))
        return found

    def _add_reference(self, text: str, task: str) -> None:
        final = reference_answer(text)
        answer = plain(final) or final
        if final != text.strip() and len(_words(text)) > _QUOTE:
            self._add_phrase(text)
        if (choice := read_choice(answer)) and (answer.isupper() or not answer.isalpha()):
            self._patterns.add(_LETTER)
            self._add_value(choice[1])
        elif read_truth(answer) is not None and answer.isalpha():
            self._patterns.add(_TRUTH)
        elif read_number(answer) is not None:
            self._add_value(answer)
        elif _words(answer):
            self._add_text(answer, task)
        elif symbols := final.split():
            self._patterns.add(re.compile(r"\s*".join(map(re.escape, "".join(symbols)))))

    def _add_text(self, answer: str, task: str) -> None:
        self.in_words |= read_quantity(answer).value is None
        self._irrational |= bool(_IRRATIONAL.search(answer))
        self._add_phrase(answer)
        if _DATE.match(answer):
            self._patterns.add(_MONTH)
        for _, end, value in _numbers(answer):
            self._numbers |= {value, value / 100} if _PERCENT.match(answer, end) else {value}
        items = split_items(answer).items
        if all(len(item.split()) <= 4 for item in items):
            names = [word for word in answer.split() if word.istitle() and len(word) > 3]
            self._names |= bool(names)
            for part in (*items, *names):
                self._add_value(part)
        for listed in _ALTERNATIVES.finditer(task):
            choices = re.split(r",? or (?:an? |the )?|, ", listed[0])
            if _words(answer) in map(_words, choices):
                for choice in choices:
                    self._add_value(choice)

    def _add_value(self, text: str) -> None:
        if (number := read_number(text)) is None:
            self._add_phrase(text)
        else:
            self._numbers.add(abs(number))

    def _add_phrase(self, text: str, secret: bool = True) -> None:
        words = _words(text)
        if length := min(len(words), _QUOTE):
            for first in range(len(words) - length + 1):
                phrase = words[first : first + length]
                self._phrases[length][phrase] = secret or self._phrases[length].get(phrase, False)

    def _is_secret(self, written: str, value: Fraction, percent: bool) -> bool:
        """Whether a number is a secret one: exactly, as a percentage, rounded, or as one side of a fraction."""
        if "/" in written and any(read_number(side) in self._numbers for side in written.split("/")):
            return True
        decimals = _DECIMALS.search(written)
        if decimals and self._irrational:
            return True
        if not percent and not self._inexact:
            return value in self._numbers
        unit = Fraction(1, 10 ** len(decimals[1])) if decimals else Fraction(percent)
        return self._is_near(value, unit) or (percent and self._is_near(value / 100, unit / 100))

    def _is_near(self, value: Fraction, unit: Fraction) -> bool:
        """Whether `value`, whose last digit counts `unit`, is a secret number or a rounding of one."""
        if value in self._numbers:
            return True
        at = bisect(self._inexact, value)
        return any(abs(value - number) < max(unit, number / 1000) for number in self._inexact[max(at - 1, 0) : at + 1])


def _texts(reference: Any) -> Iterator[str]:
    if hasattr(reference, "tolist"):
        reference = reference.tolist()
    if isinstance(reference, Mapping | list | tuple | set | frozenset):
        for part in reference.values() if isinstance(reference, Mapping) else reference:
            yield from _texts(part)
    elif reference is not None:
        yield str(Decimal(reference) if type(reference) is int else reference)  # `str` refuses a huge int.


def _numbers(text: str) -> Iterator[tuple[int, int, Fraction]]:
    """Without their signs, since a dash may be a bullet, and the size alone gives an answer away."""
    for start, end, value in find_numbers(text, words=True):
        if end - start != 3 or not _PRONOUN.match(text, start):
            yield start, end, -value if value.numerator < 0 else value
    for match in _OTHER_NUMBER.finditer(text):
        if match["grouped"]:
            value = Fraction(re.sub(r"\D", "", match["grouped"]) + "." + (match["decimals"] or "0"))
        elif match["thousands"]:
            value = Fraction(match["thousands"]) * 1000
        elif match["scale"]:
            value = read_number(f"one {match['scale'].lower()}") or Fraction()
        else:
            value = (read_number(match["count"] or "") or Fraction(1)) / _PARTS[(match["part"] or "half").casefold()]
        yield match.start(), match.end(), value


def _tokens(text: str) -> list[_Token]:
    """Words and digits, without case, accents, plural endings, punctuation or typesetting."""
    tokens = []
    for match in _TOKEN.finditer(text):
        word = match[0].casefold()
        if not word.isascii():
            word = "".join(each for each in unicodedata.normalize("NFKD", word) if not unicodedata.combining(each))
        if word not in _SILENT and not (word in _TYPESETTING and text.endswith("\\", 0, match.start())):
            tokens.append(_Token(*match.span(), _SYMBOLS.get(word, word.removesuffix("s") if len(word) > 3 else word)))
    return tokens


def _words(text: str) -> tuple[str, ...]:
    return tuple(token.word for token in _tokens(text))

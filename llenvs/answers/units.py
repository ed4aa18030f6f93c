"""Part a value from its currency, unit and percent sign."""

import re
from fractions import Fraction
from typing import NamedTuple

from llenvs.answers.numbers import CURRENCY_SIGNS, NUMBER_WORDS, read_number
from llenvs.answers.prose import QUALIFIER


def _aliases(groups: str) -> dict[str, str]:
    return {name: group.split()[0] for group in groups.split(",") for name in group.split()}


_CURRENCIES = _aliases("$ dollar usd, € euro eur, £ gbp, ¥ yen yuan 元, ₹ rupee, ₩, ¢ cent")
_UNITS = _aliases(
    """% percent pct, ° degree deg, rad radian, c celsius, f fahrenheit, k kelvin, am, pm, bc bce, ad ce,
    nm nanometer, mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre,
    in inch inches, ft foot feet, yd yard, mi mile, mph, kph kmh, mg milligram, g gram, kg kilogram kilo, lb pound,
    oz ounce, ml milliliter millilitre, l liter litre, gal gallon, ms millisecond, s sec second, min minute,
    h hr hour, day, week wk, month, year yr, n newton, j joule, kj, w watt, kw, kwh, v volt, ev, pa pascal, kpa, hz,
    mol mole, kb, mb, gb, ^2 sq square squared, ^3 cu cubic cubed"""
)
_SHORTHAND = {"mph": ["mi", "h"], "kph": ["km", "h"]}
_LETTER_UNITS = frozenset("mgshlLNJWVKCF")
# After a number, these make it another number.
_OPERATIONS = NUMBER_WORDS | frozenset(
    re.findall(
        r"\w+",
        """half halves third fourth fifth sixth seventh eighth ninth tenth hundredth thousandth lakh crore bn
        pi plus minus negative factorial root sqrt power divided twice double log ln exp sin cos tan cot csc abs mod""",
    )
)

_CURRENCY = re.compile(rf"([-+]?) ?(?:US)?([{CURRENCY_SIGNS}]|USD|EUR|GBP) ?")
_TOKEN = re.compile(rf"[%°¢{CURRENCY_SIGNS}]|\^ ?\{{?-?[123]\}}?|[^\W\d_]+(?:['.-][^\W\d_]+)*\.?|/")
_UNIT_START = re.compile(rf"(?:(?<=[\d}})])|(?<=\\pi\b))(?= ?(?:[%°¢{CURRENCY_SIGNS}]|[^\W\d_]|/[a-z]{{2}}))")
_BASE = re.compile(r"(\d+)_\{? ?(\d+)\}?")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th|\^\{ ?(?:st|nd|rd|th)\})(?!\w)")


class Quantity(NamedTuple):
    """`value` is the number that `core` spells, if it spells one."""

    core: str
    value: Fraction | None = None
    currency: str | None = None
    unit: tuple[str, ...] = ()

    @property
    def percent(self) -> bool:
        return self.unit[:1] == ("%",)

    @property
    def measure(self) -> frozenset[str]:
        """The units that we know, without the nouns."""
        return frozenset(word for word in (self.currency, *self.unit) if word in _UNITS or word in _CURRENCIES)

    def unit_agrees(self, other: "Quantity") -> bool:
        """Leaving a unit out is fine, and so is another spelling of it. Naming another is not."""
        if self.currency and other.currency and self.currency != other.currency:
            return False
        if not self.unit or not other.unit or (self.percent and other.percent):
            return True
        ours, theirs = set(self.unit), set(other.unit)
        differing = (ours ^ theirs) - {"°"}
        return (ours <= theirs or theirs <= ours) and not differing & _UNITS.keys()


def read_quantity(text: str) -> Quantity:
    """Plain text as a value and what it measures. With no unit to be found, all of it is the core."""
    currency = None
    if match := _CURRENCY.match(text):
        currency, text = _CURRENCIES[match[2].lower()], match[1] + text[match.end() :]
    if (value := read_number(text)) is not None:
        return Quantity(text, value, currency)
    if match := _BASE.fullmatch(text):
        return Quantity(match[1], read_number(match[1]), None, (f"base {match[2]}",))
    text = _ORDINAL.sub("", text)
    for end in _value_ends(text):
        if (words := _unit_words(text[end:])) is not None:
            currency = currency or next((_CURRENCIES[word] for word in words if word in _CURRENCIES), None)
            unit = tuple(word for word in words if word not in _CURRENCIES)
            return Quantity(text[:end], read_number(text[:end]), currency, unit)
    return Quantity(text, read_number(text), currency)


def is_label(text: str) -> bool:
    """Whether these words can stand by a number and leave its value alone."""
    words = re.findall(r"\w+", text.lower())
    return not QUALIFIER.search(text) and not any({word, word.removesuffix("s")} & _OPERATIONS for word in words)


def _value_ends(text: str) -> list[int]:
    """Where a unit may begin: after the last digit or bracket but for a power, or after a number's last word."""
    symbols = [match.start() for match in _UNIT_START.finditer(text)][-2:]
    return symbols + [word.end() for word in re.finditer(r"\w+", text) if word[0].lower() in NUMBER_WORDS][-1:]


def _unit_words(text: str) -> list[str] | None:
    tokens = _TOKEN.findall(text)
    if not tokens or _TOKEN.sub("", text).strip() or not is_label(text) or tokens[-1] == "/":
        return None
    words = [_canonical(token) for token in tokens if token not in ("/", "per")]
    if not words or not _begins_unit(text, tokens, words):
        return None
    return [part for word in words for part in _SHORTHAND.get(word, [word])]


def _begins_unit(text: str, tokens: list[str], words: list[str]) -> bool:
    """Whether these are words, and not the variables of `2 x` or `2ab`."""
    first, known = tokens[0], [word in _UNITS or word in _CURRENCIES for word in words]
    if not (first.isascii() and first.isalpha()):
        return not re.match("[\\^α-ωΑ-Ψ]", first)
    if len(first) == 1 and not text.startswith("K"):  # 5K is thousands.
        return text.startswith(" a ") or (first in _LETTER_UNITS and (all(known) or len(tokens[1]) > 1))
    if words[0] in ("^2", "^3") and len(words) == 1:
        return first.startswith("square") and first != "squared"
    return (known[0] and first != "K") or (text[0] == " " and first.islower() and (len(first) > 2 or len(words) > 1))


def _canonical(token: str) -> str:
    word = re.sub(r"[. {}]", "", token.lower())
    if word not in _UNITS and len(word) > 2:
        word = word.removesuffix("s")
    return _CURRENCIES.get(word) or _UNITS.get(word, word)

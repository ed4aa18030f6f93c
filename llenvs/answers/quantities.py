"""A number or a formula, with its unit and the words that label it."""

import re
from fractions import Fraction
from typing import NamedTuple

from llenvs.answers import words
from llenvs.answers.tokens import WORD_KINDS, Token, Tokens, shape, tokenize, written

Unit = tuple[tuple[str, int], ...]

# How many tokens a unit and its label may have.
_MAX_LABEL = 30
_COMPOUNDS = {name: tokenize(symbol) for name, symbol in words.UNITS.items() if " " in symbol}
# In these shapes u is a unit, and 2 is "square" or the like.
_UNIT_FACTOR = re.compile(r"(?P<per>/)?(?P<before>2\.?)?(?P<unit>u)\.?(?:\^\{?(?P<minus>-)?(?P<power>n)\}?|(2))?\*?")
# "red apples", "are left", "in 2 months". "7 is silly" has no noun for its "is", and "3 in 4" none for its 4.
_LABEL = re.compile(
    r"(?!b[fi]*w)(?:[wfvgibq()]|(?<=[ie])[f$]*n(?=[w%])|e(?=.)|t(?=[fi]*[wv])|(?<=[wfi])x(?=[w'])|[-/'](?=[wvg]))*"
)
_NUMBER = re.compile(r"[-+]?n")
_FORMULA = re.compile(r"(?:[-+*/^_!|%°'.,;(){}\[\]nxwFRLPO])*[nxwP)}\]!|°O']")
# Algebra would reorder these: Aa, H2O, rows of numbers or words, routes, ranges and dates.
_NO_FORMULA = re.compile(
    r"(?i:\b([a-z])\1\b)|(?<![a-zA-Z\\])[a-zA-Z]{1,2}\d|(?<![_^])\d \d"
    r"|^\d+(?:-\d+)+$|^[A-Z](?:-[A-Z]){2,}$|^\d+/\d+/\d+$|[^\x00-\u052f\u2000-\u2aff]"
)


class Quantity(NamedTuple):
    amount: Tokens
    number: Fraction | None
    """The amount's value, if it is written as one number."""
    unit: Unit = ()
    label: Tokens = ()

    @property
    def percent(self) -> bool:
        return self.unit[:1] == (("%", 1),)

    @property
    def multiple(self) -> str | None:
        """The "dozen" of "7 dozen eggs". The "third" of "7 third graders" is none, as a fraction would be "thirds"."""
        if self.unit or not self.label:
            return None
        is_rank = self.label[0].key == "third" and self.number != 1 and re.match("w-?[wv]", shape(self.label))
        return None if is_rank else words.MULTIPLES.get(self.label[0].key)

    @property
    def members(self) -> str | None:
        """The "eggs" of "3 boxes of 12 eggs"."""
        group = re.match("[wv]inw*([wv])", shape(self.label))
        return self.label[group.start(1)].key if group and self.label[1].key == "of" else None

    @property
    def size(self) -> tuple[str, Fraction] | None:
        """What it measures and how much, in the smallest unit that measures the same."""
        known = words.SIZES.get(self.unit[0][0]) if len(self.unit) == 1 and self.unit[0][1] == 1 else None
        return (known[0], known[1] * self.number) if known and self.number is not None else None


def read_quantity(tokens: Tokens, variables: frozenset[str] = frozenset()) -> Quantity | None:
    """`tokens` as an amount and what it measures, or None. A letter in `variables` is not read as a unit."""
    currency: Tokens = ()
    if tokens and tokens[0].key == "us":
        tokens = tokens[1:]
    at = int(shape(tokens[:1]) in ("-", "+"))
    if len(tokens) > at + 1 and _symbol(tokens[at]) in tuple("$€£¥₹₩"):
        currency, tokens = tokens[at : at + 1], tokens[:at] + tokens[at + 1 :]
    if re.fullmatch(r"n_\{?n\}?", shape(tokens)):
        return Quantity(tokens[:1], tokens[0].value, ((f"base {written(tokens[2:]).strip('{}')}", 1),))
    ends = range(max(1, len(tokens) - _MAX_LABEL), len(tokens))
    end = next((end for end in ends if _ends_amount(tokens, end, variables)), len(tokens))
    amount, rest = tokens[:end], tokens[end:]
    unit, label = read_unit(currency + (rest[1:-1] if re.fullmatch(r"\([wv/]+\)", shape(rest)) else rest))
    if not _LABEL.fullmatch(shape(label)) or re.search(r"\b(?:to|through) \W?\d", written(label)):  # Or a range.
        return None
    if _NUMBER.fullmatch(shape(amount)) and (value := amount[-1].value) is not None:
        return Quantity(amount, -value if amount[0].kind == "-" else value, unit, label)
    return Quantity(amount, None, unit, label) if is_formula(amount) else None


def is_formula(tokens: Tokens) -> bool:
    """Whether `tokens` are algebra. Three or four letters in a row are a word, unless the signs round them say not."""
    kinds = shape(tokens)
    if (
        not _FORMULA.fullmatch(kinds)
        or re.search("^w$|w[wx]|xw|n[wx'°]n", kinds)
        or _NO_FORMULA.search(written(tokens))
    ):
        return False
    longest = max((len(token.key) for token in tokens if token.kind == "w"), default=0)
    return longest < 3 or (longest < 5 and bool(re.search(r"[+^FRLP]|nw", kinds)))


def units_agree(given: Quantity, expected: Quantity) -> bool:
    """A unit or a label may be left out or spelled another way. Naming another one is a disagreement."""
    ours, theirs = _nouns(given), _nouns(expected)
    if not (ours <= theirs or theirs <= ours):
        return False
    short, long = sorted((given, expected), key=lambda quantity: len(quantity.unit))
    if not short.unit:  # 5 apples are not 5 km.
        return not long.unit or shape(short.label[:1]) != "w" or bool(ours & theirs) or long.unit[0][0] in "$€£¥₹₩%"
    # "$18" may stand for "$18 per day", and "20 degrees" for "20 °C".
    return set(short.unit) == set(long.unit) or (short.unit == long.unit[:1] and short.unit[0][0] in "$€£¥₹₩%°")


def _nouns(quantity: Quantity) -> set[str]:
    return {token.key.removesuffix("s") for token in quantity.label if token.kind in "wgvn"}


def _symbol(token: Token) -> str | None:
    return words.UNITS.get(token.text) or words.UNITS.get(token.key)  # Mg is not mg.


def _ends_amount(tokens: Tokens, index: int, variables: frozenset[str]) -> bool:
    """Whether a unit or a label begins at `index`, where algebra might otherwise go on."""
    last, token = tokens[index - 1 : index + 1]
    if last.kind not in "nP)}]!" or set(token.text) <= variables:
        return False
    if token.kind in "(/" or (token.kind == "-" and not token.spaced):
        following = tokens[index + 1 : index + 2]
        return shape(following) in tuple("wvfg") and (len(following[0].key) > 2 or bool(_symbol(following[0])))
    if _symbol(token) and not (token.kind == "°" and "L" in shape(tokens)) and (token.spaced or token.key != "K"):
        return bool(_LABEL.fullmatch(shape(read_unit(tokens[index:])[1])))
    is_long = len(token.key) > 2 or token.kind != "w"
    return token.kind in WORD_KINDS and ((token.spaced and is_long) or not token.key.isascii())


def read_unit(tokens: Tokens) -> tuple[Unit, Tokens]:
    """The unit that `tokens` begin with, as symbols and their powers, and the tokens after it."""
    tokens = tuple(part for token in tokens for part in _COMPOUNDS.get(token.key, [token]))
    kinds = "".join(_unit_kind(token, tokens[index + 1 : index + 2]) for index, token in enumerate(tokens))
    powers: dict[str, int] = {}
    position = 0
    while (factor := _UNIT_FACTOR.match(kinds, position)) and (powers or not factor["per"]):
        named = [words.POWERS[token.key] for token in tokens[position : factor.end()] if token.key in words.POWERS]
        power = tokens[factor.start("power")].value if factor["power"] else max(named, default=1)
        if not power or power.denominator != 1:
            break
        sign = -1 if bool(factor["per"]) != bool(factor["minus"]) else 1
        powers[_symbol(tokens[factor.start("unit")]) or ""] = sign * int(power)
        position = factor.end()
    return tuple(powers.items()), tokens[position:]


def _unit_kind(token: Token, following: Tokens) -> str:
    if token.key == "in" and following and following[0].kind in WORD_KINDS + "n$":
        return "i"
    return "u" if _symbol(token) else "2" if token.key in words.POWERS else "/" if token.key == "per" else token.kind

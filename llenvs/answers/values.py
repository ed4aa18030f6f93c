"""Parse tokens into a typed value. A reader accounts for every token or declines, and what all decline is text."""

import re
from collections.abc import Hashable
from itertools import accumulate
from typing import NamedTuple

from llenvs.answers import words
from llenvs.answers.prose import is_doubted
from llenvs.answers.quantities import Quantity, read_quantity
from llenvs.answers.tokens import Tokens, shape, tokenize, trimmed, truth_shape, written


class Choice(NamedTuple):
    letter: str
    text: Tokens


class Constant(NamedTuple):
    """A value that needs no comparison of its own: a "truth" or a "date"."""

    kind: str
    value: Hashable


class Time(NamedTuple):
    hour: int
    minute: int
    second: int
    half: str
    """The a of a.m. or the p of p.m., if either is given."""

    def agrees(self, other: "Time") -> bool:
        """4:30 p.m. is 16:30, and also 4:30."""
        hours = {each.hour % 12 + 12 * (each.half == "p") if each.half else each.hour for each in (self, other)}
        same_hour = len(hours) == 1 or (self.hour == other.hour and not (self.half and other.half))
        return same_hour and (self.minute, self.second) == (other.minute, other.second)


class Collection(NamedTuple):
    items: list[Tokens]
    brackets: str
    """Such as "[)". A set has "{}" and a bare list none."""

    @property
    def named(self) -> bool:
        """Whether each item has its own name or unit, as in `x = 1, y = 2` and "4 vans, 9 crates"."""
        return len(set(map(_item_name, self.items)) - {""}) == len(self.items)


class Relation(NamedTuple):
    tokens: Tokens
    sides: list[Tokens]
    signs: str
    results: list[Tokens]
    """What it gives as a result: the 5 of `x = 5`, the 18 of `6 * 3 = 18`, both ends of `x = 1/3 ≈ 0.33`."""
    interval: Collection | None
    """The interval of an inequality such as `1 < x ≤ 2`."""


Value = Quantity | Choice | Constant | Time | Collection | Relation | None  # None is text.

_MAX_BRACKETS = 4
_CHOICE = re.compile(r"(?:[(\[](?=x[)\]]))?(x)(?:[)\]][.:]?|[.:]|$)")
_TRUTH = re.compile(r".(?:!*$|[-,.;:!—(].*[a-mo-w]|f[bv]|r)")
_SECOND_TRUTH = re.compile(r"[^a-z]f*T(?:$|[^a-z]|[o&r])|[oh&]T$")
_TIME = re.compile(r"(\d\d?)(?:(?::|\.(?=\d\d ?[ap]))([0-5]\d)(?::([0-5]\d))?)? ?(?:([ap])\.? ?m?\.?|o'clock)?", re.I)
_NAME = re.compile(r"(?:[xwfvgiq,:'O(){}/F]|_n|_\{n\}|(?<=x\()n(?=\)))+")
_SEPARATOR, _SIGN = "[,;][o&]?|[o&∪]", "[=≈≠<>≤≥∈]"


def parse(tokens: Tokens, variables: frozenset[str] = frozenset()) -> Value:
    """The value that `tokens` spell. A letter in `variables` is not read as a unit."""
    if len(tokens) == 1 and tokens[0].kind == "n":  # Most answers are this plain.
        return Quantity(tokens, tokens[0].value)
    for reader in (read_choice, _read_truth, _read_time, _read_date, _read_collection, _read_relation):
        if (value := reader(tokens)) is not None:
            return value
    return read_quantity(tokens, variables)


def unwrapped(tokens: Tokens) -> Tokens:
    """`tokens` without closing punctuation, or brackets round a single value."""
    tokens = trimmed(tokens)
    for _ in range(_MAX_BRACKETS):
        if _brackets(tokens) not in ("()", "[]", "{}") or len(split(tokens[1:-1], _SEPARATOR)[0]) > 1:
            break
        tokens = tokens[1:-1]
    return tokens


def split(tokens: Tokens, separator: str) -> tuple[list[Tokens], str]:
    """The parts between the separators that are outside all brackets, and those separators' kinds."""
    outside = "".join(" " if depth else token.kind for token, depth in zip(tokens, _depths(tokens), strict=True))
    found = list(re.finditer(separator, outside))
    starts, ends = [0, *(each.end() for each in found)], [*(each.start() for each in found), len(tokens)]
    return [tokens[start:end] for start, end in zip(starts, ends, strict=True)], "".join(each[0] for each in found)


def ungrouped(tokens: Tokens) -> Tokens:
    """`tokens` with 100,200 as two numbers, unless other commas have a space after them."""
    text = written(tokens)
    return tokens if ", " in text or not re.search(r"\d,\d{3}", text) else tokenize(text.replace(",", ", "))


def _depths(tokens: Tokens) -> list[int]:
    """How many brackets are open after each token."""
    return list(accumulate((token.kind in "([{⦃") - (token.kind in ")]}⦄") for token in tokens))


def _brackets(tokens: Tokens) -> str:
    """The pair of brackets round the whole, if there is one."""
    is_enclosed = len(tokens) > 2 and tokens[-1].kind in ")]}⦄" and min(_depths(tokens[:-1])) > 0
    return (tokens[0].kind + tokens[-1].kind).replace("⦃⦄", "{}") if is_enclosed else ""


def read_choice(tokens: Tokens) -> Choice | None:
    """A letter from A to J, or any letter that labels an option's text."""
    if not (match := _CHOICE.match(shape(tokens[:4]))):
        return None
    letter, text = tokens[match.start(1)].key.upper(), tokens[match.end() :]
    is_label = text[0].spaced and text[0].kind not in "o&+*/=" if text else letter <= "J"
    return Choice(letter, text) if is_label and "A" <= letter <= "Z" else None


def _read_truth(tokens: Tokens) -> Constant | None:
    """A yes or no, which a sentence may follow if that keeps to it."""
    if not tokens or tokens[0].key not in words.TRUTHS or not _TRUTH.match(shape(tokens)):
        return None
    truth, has_second = words.TRUTHS[tokens[0].key], _SECOND_TRUTH.search(truth_shape(tokens))
    return None if has_second or is_doubted(tokens[1:], tokens[:1]) else Constant("truth", truth)


def _read_time(tokens: Tokens) -> Time | None:
    match = _TIME.fullmatch(written(tokens)) if 1 < len(tokens) < 10 else None
    if not match or not (match[2] or match[0][-1] in "mMk") or int(match[1]) > (12 if match[4] else 24):
        return None
    return Time(int(match[1]), int(match[2] or 0), int(match[3] or 0), (match[4] or "").lower())


def _read_date(tokens: Tokens) -> Constant | None:
    """2024-01-05, or a month's name with a day, a year or both."""
    if not 1 < len(tokens) < 8:
        return None
    if iso := re.fullmatch(r"(\d{4})([-/])(\d\d?)\2(\d\d?)", written(tokens)):
        return Constant("date", (int(iso[1]), int(iso[3]), int(iso[4])))
    parts = [token for token in tokens if token.key not in (",", ".", "of", "the")]
    months = [words.MONTHS[token.key] for token in parts if token.key in words.MONTHS]
    days = [int(token.value) for token in parts if token.value and token.value <= 31]
    years = [int(token.value) for token in parts if token.value and token.value > 31]
    if len(months) != 1 or len(days) > 1 or len(years) > 1 or not 1 < len(parts) == 1 + len(days) + len(years):
        return None
    return Constant("date", (*years, *months, *days))


def _read_collection(tokens: Tokens) -> Collection | None:
    if brackets := _brackets(tokens):
        tokens = trimmed(ungrouped(tokens[1:-1]))
    rows = split(tokens, ";")[0] if brackets else []
    items = [tokenize(f"({written(row)})") for row in rows] if len(rows) > 1 else split(tokens, _SEPARATOR)[0]
    if brackets in ("", "{}"):
        items = [each for item in items for each in _both_signs(item)]
    return Collection(items, brackets) if len(items) > 1 and all(items) else None


def _item_name(item: Tokens) -> str:
    sides, signs = split(item, _SIGN)
    if signs == "=":
        return written(sides[0])
    quantity = read_quantity(item)
    return written(item[len(quantity.amount) :]) if quantity and shape(item[:1]) == "n" else ""


def _both_signs(tokens: Tokens) -> list[Tokens]:
    """1 ± 2 as its two values."""
    has_both = shape(tokens).count("±") == 1
    return [tokenize(re.sub(r"±|\\pm", sign, written(tokens))) for sign in "+-"] if has_both else [tokens]


def _read_relation(tokens: Tokens) -> Relation | None:
    """An equation, an inequality or a chain of them. `a > b` is read as `b < a`."""
    sides, signs = split(tokens, _SIGN)
    if not signs or not all(sides):
        return None
    if not signs.strip(">≥"):
        sides, signs = sides[::-1], signs[::-1].replace(">", "<").replace("≥", "≤")
    has_result = not signs.strip("=≈∈") and (is_name(sides[0]) or not re.search("[xw]", shape(sides[0])))
    results = sides[-2 if signs.endswith("=≈") else -1 :] if has_result else []
    return Relation(tokens, sides, signs, results, None if signs.strip("<≤") else _interval(sides, signs))


def _interval(sides: list[Tokens], signs: str) -> Collection | None:
    if len(sides) == 2:
        is_upper = shape(sides[0]) == "x"
        sides, signs = ([tokenize("-∞"), *sides], "<" + signs) if is_upper else ([*sides, tokenize("∞")], signs + "<")
    if len(sides) != 3 or shape(sides[1]) != "x":
        return None
    return Collection(sides[::2], ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]"))


def is_name(tokens: Tokens, sums: bool = False) -> bool:
    """Whether `tokens` name a value: x, S_1, f(2), "total cost", (a, b), AB:CD, and if `sums` also a + b."""
    kinds = re.sub(r"[-+]", "", shape(tokens)) if sums else shape(tokens)
    return bool(_NAME.fullmatch(kinds))


def forms(tokens: Tokens) -> list[Tokens]:
    """The alternatives in "1/2, or 50%" and in "1/2 (0.5)"."""
    aside = re.search(r"(?<=.)\([^()]+\)$", shape(tokens))
    if aside and tokens[aside.start()].spaced:
        return [tokens[: aside.start()], tokens[aside.start() + 1 : -1]]
    return split(tokens, _SEPARATOR)[0]

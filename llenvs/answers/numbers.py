"""Numbers read as exact rationals, however they are spelled."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

# Reading a number takes time quadratic in its length.
_MAX_LENGTH = 4000

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen"
    " eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_COUNTS = {word: n for n, word in enumerate(_SMALL.split())} | {w: 10 * n for n, w in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"万": 10**4, "亿": 10**8}
NUMBER_WORDS = frozenset(_COUNTS | _SCALES)

CURRENCY_SIGNS = "$€£¥₹₩"
_SEPARATOR = r"(?:,\\!\ ?|\{,\}|\\,|[,\u00a0\u2009\u202f])"
# Groups of three, or the Indian two. The look-behind spares a long list of pairs a scan from each of its items.
_GROUPED = rf"(?<!\d,)[1-9]\d{{0,2}}(?:(?:,\d\d){{1,8}},\d{{3}}|(?:{_SEPARATOR}\d{{3}}(?!\d))++)(?!\d)"
_DECIMAL = rf"(?:(?:{_GROUPED}|\d++)(?:\.\d++)?|(?<![\w.])\.\d++)"
_ARGUMENT = rf"(?:\{{\ ?-?{_DECIMAL}\ ?\}}|\d)"
_SCALE = "|".join(_SCALES)

NUMBER = re.compile(
    rf"""
    (?=[-−–\d.\\¼-¾⅐-⅞])
    (?P<sign>(?<![\w)\]}}%])[-−–](?:\\?[{CURRENCY_SIGNS}])?)?
    (?:
        (?:(?P<whole>\d++)\ ?)?
        (?:\\[dtc]?frac\ ?(?P<top>{_ARGUMENT})\ ?(?P<bottom>{_ARGUMENT})
          |(?P<glyph>[¼-¾⅐-⅞]))
      | (?:(?P<mixed>\d++)\ (?=\d++/\d))?(?P<over>{_DECIMAL})\ ?[/⁄]\ ?
        (?P<under>-?{_DECIMAL})
      | (?P<units>\d*+)\.(?P<fixed>\d*+)\\(?:overline|bar)\{{(?P<repeating>\d++)\}}
      | (?P<decimal>{_DECIMAL})
        (?:(?:[eE]|\ ?(?:\\times|\\cdot|[×x*])\ ?10\^)(?P<exponent>[-+−]?\d{{1,3}}(?!\d)|\{{[-+−]?\d{{1,3}}\}}))?
    )
    (?:\ ?(?P<scale>{_SCALE})(?![a-z]))?
    """,
    re.VERBOSE,
)
_COUNT = "|".join(sorted(_COUNTS, key=len, reverse=True))
_SPELLED = re.compile(
    rf"\b(?P<sign>minus |negative )?(?:{_COUNT})(?:(?:[ -]|(?<=hundred) and )(?:{_COUNT}|{_SCALE})\b){{0,20}}\b", re.I
)
_SPACED = re.compile(r"-?[1-9]\d{0,2}(?: \d{3})+(?:\.\d+)?")
_DECORATION = re.compile(r"[^\d.+-]")


def find_numbers(text: str, *, words: bool = False) -> Iterator[tuple[int, int, Fraction]]:
    """The start, end and value of every number in running text, in order.

    A fraction, `1,200`, `2.5e3` and `3 million` are each one number; a percent sign is no part of one. `words` adds
    those spelled out, such as "forty-two". Division by zero and numbers of over 4,000 characters are passed over.
    """
    found = ((match.start(), match.end(), _value(match)) for match in NUMBER.finditer(text))
    spelled = [(match.start(), match.end(), _spelled(match)) for match in _SPELLED.finditer(text)] if words else []
    for start, end, value in sorted([*found, *spelled], key=lambda number: number[0]) if spelled else found:
        if value is not None:
            yield start, end, value


def read_number(text: str) -> Fraction | None:
    """The value of `text`, if the whole of it is one number."""
    text = text.strip().removeprefix("+")
    if _SPACED.fullmatch(text):
        text = text.replace(" ", "")
    if match := NUMBER.fullmatch("-" + text[1:].lstrip() if text.startswith("-") else text):
        return _value(match)
    return _spelled(match) if (match := _SPELLED.fullmatch(text)) else None


def _decimal(text: str | None) -> Fraction:
    return Fraction(Decimal(_DECORATION.sub("", text.replace("−", "-")))) if text else Fraction()


def _value(match: re.Match[str]) -> Fraction | None:
    if match.end() - match.start() > _MAX_LENGTH:
        return None
    if match[0].isdecimal() and len(match[0]) < 20:  # Most numbers are this plain.
        return Fraction(int(match[0]))
    if match["decimal"]:
        value = _decimal(match["decimal"])
        if match["exponent"]:
            value *= Fraction(10) ** int(_decimal(match["exponent"]))
    elif repeating := match["repeating"]:
        nines = (10 ** len(repeating) - 1) * 10 ** len(match["fixed"])
        value = _decimal(f"0{match['units']}.{match['fixed']}") + Fraction(int(repeating), nines)
    elif match["glyph"]:
        value = _decimal(match["whole"]) + Fraction(unicodedata.numeric(match["glyph"])).limit_denominator(10)
    elif bottom := _decimal(match["bottom"] or match["under"]):
        value = _decimal(match["whole"] or match["mixed"]) + _decimal(match["top"] or match["over"]) / bottom
    else:
        return None
    if match["scale"]:
        value *= _SCALES[match["scale"]]
    return -value if match["sign"] else value


def _spelled(match: re.Match[str]) -> Fraction | None:
    total = group = 0
    for word in re.findall(r"\w+", match[0].casefold()):
        if word in _COUNTS:
            # A count may only fill a place that is still empty, so "three four" is not seven.
            if group % (10 if _COUNTS[word] < 10 and group % 100 >= 20 else 100):
                return None
            group += _COUNTS[word]
        elif _SCALES.get(word, 1) <= 100:
            group *= _SCALES.get(word, 1)
        else:
            total, group = total + group * _SCALES[word], 0
    return Fraction(-(total + group) if match["sign"] else total + group)

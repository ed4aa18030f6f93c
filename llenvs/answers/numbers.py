"""Numbers read as exact rationals, however they are spelled. A sign is no part of a number."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

from llenvs.answers.words import COUNTS, PARTS, SCALES, any_of

# Reading a number takes time quadratic in its length.
_MAX_LENGTH = 2000

_SEPARATOR = r"(?:,\\!\ ?|\{,\}\ ?|\\,|[,\u00a0\u2009\u202f])"
# Groups of three, or the Indian two. The look-behind spares a long list of pairs a scan from each of its items.
_GROUPED = rf"(?<!\d,)[1-9]\d{{0,2}}(?:(?:,\d\d){{1,8}},\d{{3}}|(?:{_SEPARATOR}\d{{3}}(?!\d))++)(?!\d)"
_DECIMAL = rf"(?:(?:{_GROUPED}|\d++)(?:\.\d++)?|(?<![\w.])\.\d++)"
_ARGUMENT = rf"(?:\{{\ ?-?{_DECIMAL}\ ?\}}|\d)"
_ORDINAL = "(?:st|nd|rd|th)"
# In x^2/3 and 1/2^3 the digits round the slash are no fraction.
_FREE_BEFORE, _FREE_AFTER = r"(?<![\^/_])(?<!sqrt)(?<!sqrt\ )(?<!√)", r"(?![\^/!²³]|\*\*\d)"
_COUNT, _SCALE, _PART = any_of(COUNTS), any_of(SCALES), any_of([*PARTS, *(name + "s" for name in PARTS)])

NUMBER = rf"""
    (?:
        (?<=frac)(?P<digit>\d)
      | (?:{_FREE_BEFORE}(?P<whole>\d++)\ ?)?
        (?:\\[dtc]?frac\ ?(?P<top>{_ARGUMENT})\ ?(?P<bottom>{_ARGUMENT}) | (?P<glyph>[¼-¾⅐-⅞]))
      | {_FREE_BEFORE}(?:(?P<mixed>\d++)\ (?=\d++/\d))?(?P<over>{_DECIMAL})\ ?[/⁄]\ ?(?P<under>{_DECIMAL}){_FREE_AFTER}
      | (?P<units>\d*+)\.(?P<fixed>\d*+)\\(?:overline|bar)\{{(?P<repeating>\d++)\}}
      | {_FREE_BEFORE}(?P<mantissa>{_DECIMAL})(?:[eE]|\ ?(?:\\times|\\cdot|[×x*])\ ?10\^)
        (?P<exponent>[-+−]?\d{{1,3}}(?![\d^])|\{{[-+−]?\d{{1,3}}\}})
      | (?P<decimal>{_DECIMAL})(?:{_ORDINAL}\b|\^\{{{_ORDINAL}\}}
        |\^\{{\\text\{{{_ORDINAL}\}}\}}|\^?\\text\{{{_ORDINAL}\}})?
    )
    (?:\ ?(?P<scale>{_SCALE}))?"""
SPELLED = (
    rf"(?:{_COUNT}|[aA](?= (?:{_SCALE}|{_PART})))"
    rf"(?:(?:[ -]|(?<=hundred) and )(?:{_COUNT}|{_SCALE})){{0,20}}"
    rf"(?:[ -]{_PART})?|(?i:half)\b"
).replace(" ", r"\ ")
# 1 200, 1.200,50 and 3,75: spellings that may as well be several numbers.
LOCAL = re.compile(r"(?<![\d.,])(\d{1,3}(?:[ .'’]\d{3}){1,9}|\d{1,30}(?=,\d))(?:(?:,|\{,\})(\d{1,30}))?(?![\d,]?\d)")


def local_to_plain(match: re.Match[str]) -> str:
    """A match of LOCAL with no separators and a decimal point."""
    return re.sub(r"\D", "", match[1]) + (f".{match[2]}" if match[2] else "")


def is_ordinal(text: str) -> bool:
    """Whether `text` is a number such as 7th or `7^{th}`."""
    return text[:1].isdecimal() and text.rstrip("}").endswith(("st", "nd", "rd", "th"))


def read_digits(match: re.Match[str]) -> tuple[Fraction | None, str]:
    """The value and notation of a match of NUMBER. There is no value for a division by zero or a huge number."""
    if match.end() - match.start() > _MAX_LENGTH:
        return None, ""
    if text := match["decimal"] or match["digit"]:
        value, notation = _decimal(text), "decimal" if "." in text else "integer"
    elif match["mantissa"]:
        value, notation = _decimal(match["mantissa"]) * Fraction(10) ** int(_decimal(match["exponent"])), "scientific"
    elif repeating := match["repeating"]:
        nines = (10 ** len(repeating) - 1) * 10 ** len(match["fixed"])
        value, notation = _decimal(f"0{match['units']}.{match['fixed']}") + Fraction(int(repeating), nines), "decimal"
    elif glyph := match["glyph"]:
        value = _decimal(match["whole"]) + Fraction(unicodedata.numeric(glyph)).limit_denominator(10)
        notation = "mixed" if match["whole"] else "fraction"
    elif bottom := _decimal(match["bottom"] or match["under"]):
        whole, part = _decimal(match["whole"] or match["mixed"]), _decimal(match["top"] or match["over"]) / bottom
        if whole and not 0 < part < 1:  # 2 \frac{7}{3} may be a product.
            return None, ""
        value, notation = whole + part, "reducible" if part.denominator != bottom else "mixed" if whole else "fraction"
    else:
        return None, ""
    return (value * SCALES[scale.casefold()], "scaled") if (scale := match["scale"]) else (value, notation)


def read_words(match: re.Match[str]) -> Fraction | None:
    """The value of a match of SPELLED."""
    total = group = 0
    for word in re.findall(r"\w+", match[0].casefold()):
        if word in COUNTS:
            # A count may only fill a place that is still empty, so "three four" is not seven.
            if group % (10 if COUNTS[word] < 10 and group % 100 >= 20 else 100):
                return None
            group += COUNTS[word]
        elif word == "hundred":
            group = (group or 1) * 100
        elif word in SCALES:
            total, group = total + (group or 1) * SCALES[word], 0
        elif parts := PARTS.get(word) or PARTS.get(word[:-1]):
            return Fraction(total + group or 1, parts)
    return Fraction(total + group)


def _decimal(text: str | None) -> Fraction:
    if text and text.isdecimal():
        return Fraction(int(text))
    return Fraction(Decimal(re.sub(r"[^\d.+-]", "", text.replace("−", "-")))) if text else Fraction()

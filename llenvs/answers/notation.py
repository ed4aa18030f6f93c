"""Take the typesetting off an answer, and take a list apart."""

import re
import unicodedata
from typing import NamedTuple

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
_SYMBOLS = str.maketrans(
    dict.fromkeys("−–‐‑", "-")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff", "")
    | {"‘": "'", "’": "'", "“": '"', "”": '"', "⁄": "/", "。": ".", "√": r"\sqrt", "π": r"\pi ", "∞": r"\infty "}
    | {"×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne "}
    | {"≈": r"\approx ", "∪": r"\cup ", "∈": r"\in ", "θ": r"\theta ", "∅": r"\emptyset "}
)
_TEXT = r"\\(?:text(?:bf|it|rm|tt|normal)?|mbox|math(?:rm|bf|it|sf)|boldsymbol|bm|emph|underline|boxed|fbox)"
_BRACED = r"\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*+\})*+)\}"

# Each rewrite runs only on text that holds its mark, which makes a bare number quick.
_REWRITES = [
    (mark, re.compile(pattern), replacement)
    for mark, pattern, replacement in [
        ("<", r"<\|\w+\|>|</s>|<eos>|<end_of_turn>", ""),
        ("*", r"(?<![\w)}*])(\*{1,3})(?=[^\s*])([^*]{1,300})\1(?![\w(])", r"\2"),
        ("*", r"^\*\*+|\*\*+(?=[.,]?(?:$| [A-Za-z]{2}))", ""),
        ("_", r"(?<!\S)(__?)([^\W_][^_]{0,300})\1(?=\.?$)", r"\2"),
        ("`", r"```\w*(?= )|`", ""),
        (",", r"(?<=\d)(?:,\\! ?|\{,\} ?|\\, ?)(?=\d{3}(?!\d))", ""),
        ("{,}", r"\{,\}", ","),
        ("$", r"(?<!\\)\$\$|(?<!\\)\$(?!\d[\d,.]* (?:or|and|to) \$)((?:[^$\\]|\\.)*+)\$(?!\d)", r"\1"),
        ("\\", r"(\\\\)|\\[()\[\]!]|\\(?:left|right|[bB]igg?[lr]?|displaystyle|rm|bf)(?![a-zA-Z])\.?", r"\1"),
        ("\\", r"(\\\\)|\\[,;: ]|\\q?quad\b|(?<=\S)~", r"\1 "),
        ("\\", r"\\[dtc]frac", r"\\frac"),
        ("\\", _TEXT + _BRACED, r" \1"),
        ("\\", _TEXT + _BRACED, r" \1"),
        ("\\", r"\\([$%#])", r"\1"),
        ("\\", r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\(?:text)?degree\b", "°"),
        (r"\sqrt", r"\\sqrt(\d\d+)", r"\\sqrt{\1}"),
    ]
]
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)+)\1""")
_SPACE_BY_SYMBOL = re.compile(r" (?!\w)|(?<!\w) ")
_BRACKET = r"(?P<open>\\\{|[(\[{])|(?P<close>\\\}|[)\]}])"
_BETWEEN_ITEMS = re.compile(rf"{_BRACKET}|[,;]? (?:and/or|or|and) |[,;]")
_BETWEEN_SIDES = re.compile(rf"{_BRACKET}|(?<![<>!=])=(?!=)")
_THOUSANDS = re.compile(r"(?<=\d),\d{3}(?!\d)")
_ENCLOSED = re.compile(r"(\\\{|[(\[{])(.*?)(\\\}|[)\]}])")


class Items(NamedTuple):
    """A list, tuple, interval or set. `brackets` is such as "[)", or empty for a bare list."""

    items: list[str]
    brackets: str


def plain(text: str) -> str:
    """`text` on one line, without Markdown, maths delimiters, fonts, spacing commands, quotes or a full stop."""
    if not text.isascii():
        text = _from_unicode(text)
    text = " ".join(text.split())
    for mark, pattern, replacement in _REWRITES:
        if mark in text:
            text = pattern.sub(replacement, text)
    text = " ".join(text.split()).rstrip(".,; ")
    return quoted[2].rstrip(".") if (quoted := _QUOTED.fullmatch(text)) else text


def _from_unicode(text: str) -> str:
    # NFKC alone would run these into their neighbours: 2² as 22, 1½ as 11/2.
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda run: f"^{{{run[0].translate(_SUPERSCRIPTS)}}}", text)
    text = re.sub("(?<=[0-9])[₀-₉]+", lambda run: f"_{{{run[0].translate(_SUBSCRIPTS)}}}", text)
    text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", text.replace("º", "°"))
    text = re.sub("[\u2705-\u2714\ufe0f\U0001f300-\U0001faff]", "", text) if re.search(r"\w", text) else text  # Emoji.
    return unicodedata.normalize("NFKC", text).translate(_SYMBOLS)


def squeezed(text: str) -> str:
    """Plain text without the spaces that separate no words."""
    return _SPACE_BY_SYMBOL.sub("", text)


def split_items(text: str) -> Items:
    """The items of plain text, split at each comma, "and" and "or" outside inner brackets."""
    enclosed = _ENCLOSED.fullmatch(text)
    if enclosed and (items := _split(enclosed[2], _BETWEEN_ITEMS, thousands=", " in text)):
        brackets = (enclosed[1] + enclosed[3]).replace("\\", "")
        if len(items) > 1 or brackets == "{}":
            return Items(items, brackets)
    return Items(_split(text, _BETWEEN_ITEMS, thousands=True) or [text], "")


def split_sides(text: str) -> list[str]:
    """The sides of an equation or of a chain of them."""
    return _split(text, _BETWEEN_SIDES) or [text]


def _split(text: str, separator: re.Pattern[str], *, thousands: bool = False) -> list[str] | None:
    """None if a bracket closes that `text` did not open."""
    items, start, depth = [], 0, 0
    for match in separator.finditer(text):
        depth += bool(match["open"]) - bool(match["close"])
        if depth < 0:
            return None
        if not match.lastgroup and not depth and not (thousands and _THOUSANDS.match(text, match.start())):
            items.append(text[start : match.start()].strip())
            start = match.end()
    return [*items, text[start:].strip()]

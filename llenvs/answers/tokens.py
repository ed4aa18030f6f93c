r"""Split text into numbers, words and symbols, leaving its typesetting out.

Each token has a kind of one character, so a grammar rule is a regular expression over the kinds, the text's *shape*.
The shape of "She has 5 apples" is `fvnw`, and that of `2\sqrt{x}` is `nR{x}`. Any other symbol is its own kind.
In a rule, `[a-mo-w]` is any word, since it leaves out only n and x.

    n  number           b  copula: is       d  denial: not          i  preposition: of     F  \frac
    x  single letter    v  verb: earns      k  modifier: at least   f  filler: the, so     R  \sqrt
    w  any other word   m  modal: could be  h  hedge: maybe         r  reason: because     L  log, sin and the like
    &  and              o  or               g  direction: loss      e  opener: which       P  \pi, \infty
    q  description: the number of           t  than                 $  any currency        O  any other command
"""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from llenvs.answers import words
from llenvs.answers.numbers import NUMBER, SPELLED, read_digits, read_words

WORD_KINDS = "wbvmdkhgifreqto&"
_KINDS = dict.fromkeys(words.DIRECTIONS, "g")
_KINDS |= {word: kind for kind, entries in words.ROLES.items() for word in entries}
_KINDS |= dict.fromkeys(words.FUNCTIONS, "L") | dict.fromkeys(["gcd", "lcm", "mod", "abs", "det", "lim"], "O")
_KINDS |= {"sqrt": "R", "pi": "P", "infty": "P"} | dict.fromkeys("$€£¥₹₩¢", "$")

_GREEK = re.compile(r"\\(?i:alpha|beta|delta|theta|lambda|mu|rho|sigma|tau|phi|omega)|\\gamma|\\(?:var)?epsilon")
_LETTER = r"(?:[^\W\d_π²³¹⁰-₉¼-¾⅐-⅞º\u3040-\u30ff\u3400-\u9fff]|[\u0300-\u036f\u0900-\u0903\u093a-\u094f])"
_PHRASES = [phrase for phrase in [*_KINDS, *words.UNITS] if re.fullmatch(r"\w+[ ./-][\w .]+", phrase)]
_TOKEN = re.compile(
    rf"""
      (?P<space>\s+|\\[,;:\ ]|\\q?quad\b|(?<=\S)~(?=\S)|<<[^<>\n]{{1,80}}=[^<>\n]{{1,40}}>>)
    | (?P<word>\d++(?:\.\d++){{2,}}+ | (?<=the\ )\d{{1,3}}0s\b)        # A version, an address or a decade.
    | (?=[\d.\\¼-¾⅐-⅞])(?P<number>{NUMBER})
    | (?<![^\W\d])(?:(?P<spelled>{SPELLED}) | (?P<phrase>{words.any_of(_PHRASES)}))
    | (?P<name>(?:[A-Z](?:&(?=[A-Z][a-z])|-(?=[a-z]{{3}})))?{_LETTER}++(?:['’](?:s|t|d|ll|re|ve|m)\b)?)
    | (?P<font>\\(?:text(?:bf|it|rm|tt|normal)?|mbox|math(?:rm|bf|it|sf)|boldsymbol|bm|emph|underline|boxed|fbox)
        \s{{0,9}}\{{)
    | (?P<power>(?<=[\w)}}])\*\*?(?=[\w(\\{{]|-\w) | (?<=\s)\*\*?(?=\s) | (?<=[\w}}])_(?=[^\W_]|\{{)
        | (?<![^`])\*(?![^`]))
    | (?P<layout>\\[()\[\]!]|\\(?:left|right|[bB]igg?[lr]?|displaystyle|rm|bf)(?![a-zA-Z])\.?|```\w*(?=\s)|[`*_]
        |\\(?:text)?color\{{\w+\}}|<\|\w+\|>|</s>|<eos>|<end_of_turn>|[\xad\u200b-\u200f\u2060-\u2064\ufe0f\ufeff])
    | (?P<raised>[⁰¹²³⁴-⁹⁻]+) | (?P<lowered>[₀-₉]+)
    | \^\ ?\{{\ ?\\circ\ ?\}} | \^\ ?\\circ | \\(?:begin|end)\{{\w+\}} | \\[a-zA-Z]+ | \\. | [<>]= | '' | .
    """,
    re.VERBOSE | re.DOTALL,
)
_MAY_HAVE_A_VALUE = {"number", "spelled", "raised", "lowered"}
_CLOSING_DOLLAR = re.compile(r"(?<=[^\\\s\d])\$(?!\d)|\$[^\s$]*\d\$(?!\d)|\d\$(?!\d)|\$\$")
_EMOJI = re.compile("[\u2705-\u2714\U0001f300-\U0001faff]")


class Token(NamedTuple):
    kind: str
    key: str
    """The same for every spelling of the token. Only single letters keep their case."""
    text: str
    start: int
    end: int
    spaced: bool
    """Whether a space comes before it."""
    value: Fraction | None = None
    notation: str = ""
    """How a number is written: integer, decimal, fraction, reducible, mixed, scientific, scaled or words."""


Tokens = tuple[Token, ...]


def shape(tokens: Tokens) -> str:
    return "".join([token.kind for token in tokens])


def truth_shape(tokens: Tokens) -> str:
    """The shape with a T for each yes or no."""
    return "".join(["T" if token.key in words.TRUTHS else token.kind for token in tokens])


def written(tokens: Tokens) -> str:
    return "".join([" " * token.spaced + token.text for token in tokens]).strip()


def plain(text: str) -> str:
    """`text` on one line, without Markdown, maths delimiters, fonts, spacing commands, quotes or a full stop."""
    return written(trimmed(tokenize(text)))


def trimmed(tokens: Tokens) -> Tokens:
    """`tokens` without closing punctuation, or quotes round the whole."""
    kinds = shape(tokens).rstrip(".,;")
    quoted = re.fullmatch(r"""(["'])((?:(?!\1).)+?)\.?\1""", kinds)
    return tokens[1 : quoted.end(2)] if quoted else tokens[: len(kinds)]


def tokenize(text: str) -> Tokens:
    """The tokens of `text`, in time linear in its length."""
    return _tokenize_short(text) if len(text) < 200 else _tokenize(text)


def number_tokens(text: str) -> list[Token]:
    """The tokens of `text` that have a value, without the work of making the others."""
    matches = [match for match in _TOKEN.finditer(text) if match.lastgroup in _MAY_HAVE_A_VALUE]
    return [token for match in matches for token in _read(match, spaced=False) if token.value is not None]


def _tokenize(text: str) -> Tokens:
    tokens = list(_scan(text))
    for index, (token, following) in enumerate(pairwise(tokens)):
        if following.spaced and (kind := _kind_between(tokens[index - 1].kind if index else ".", token, following)):
            tokens[index] = token._replace(kind=kind, key=token.key.lower() if kind.isalpha() else kind)
    if not text.isascii() and any(token.key.isalnum() for token in tokens):
        return tuple(token for token in tokens if not _EMOJI.match(token.key))
    return tuple(tokens)


_tokenize_short = lru_cache(maxsize=4096)(_tokenize)


def _kind_between(before: str, token: Token, following: Token) -> str | None:
    """The kind of a word that its neighbours decide: "a cat", "minus 4", "2 times 3", "7 wrong answers"."""
    if token.key in ("a", "I") or (token.key == "A" and before in ".:!?"):
        return "f" if following.kind in ("wvfgdkn$" if token.key == "a" else "wvfgdk") else None
    if token.key == "times" and before in "nx)" and following.kind in "nx$RP" and following.key not in ("a", "I"):
        return "*"
    if following.kind == "n":
        return "-" if token.key in words.LISTS["signs"] else None
    if before == "n" and token.key in words.LISTS["adjectives"]:
        return "w" if following.kind in "wvf" and following.key.endswith("s") else None
    is_participle = token.kind == "w" and token.text.islower() and token.key.endswith("ed")
    return "v" if is_participle and following.key in ("by", "in", "on", "at") else None


def _scan(text: str) -> Iterator[Token]:
    spaced = False
    fonts: list[bool] = []  # For each open brace, whether it belongs to a font command.
    dollars_delimit = "$" in text and _CLOSING_DOLLAR.search(text)
    for match in _TOKEN.finditer(text):
        group, found = match.lastgroup, match[0]
        if group == "font" or found == "{":
            fonts.append(group == "font")
        if group in ("space", "font"):
            spaced = True
        elif not (
            group == "layout"
            or (found == "}" and fonts and fonts.pop())
            or (found == "$" and (dollars_delimit or not re.match(r"[ -]?\.?\d", text[match.end() : match.end() + 3])))
        ):
            yield from _read(match, spaced)
            spaced = False


def _read(match: re.Match[str], spaced: bool) -> Iterator[Token]:
    """The token of a match. A superscript is several."""
    group, text, (start, end) = match.lastgroup, match[0], match.span()
    if group in ("number", "spelled"):
        value, notation = read_digits(match) if group == "number" else (read_words(match), "words")
        kind, key = ("O", text) if value is None else ("n", str(value))
        yield Token(kind, key, text, start, end, spaced, value, notation)
        return
    if not text.isascii() and text not in words.SYMBOLS:
        text = unicodedata.normalize("NFKC", text).replace("’", "'")
    if group in ("raised", "lowered"):
        marked = f"^{{{text}}}" if group == "raised" else f"_{{{text}}}"
        yield from (token._replace(start=start, end=end) for token in _scan("x" + marked) if token.start)
        return
    key = text.replace(" ", "") if text[0] == "^" else text if len(text) == 1 or text[0] == "\\" else text.casefold()
    key = words.SYMBOLS.get(key, key)
    yield Token(_kind(key), key, text, start, end, spaced)


def _kind(key: str) -> str:
    if len(key) == 1 and key.isalpha() and key < "\u3000":
        return "x"
    if key in _KINDS:
        return _KINDS[key]
    if key[0] == "\\":
        return "F" if key == r"\frac" else "x" if _GREEK.fullmatch(key) else "O"
    return "w" if key[0].isalnum() else key[0]

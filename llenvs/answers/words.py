"""The word lists of words.toml, as sets, tables and patterns."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from importlib.resources import files
from itertools import groupby
from operator import itemgetter

_DATA = tomllib.loads(files(__package__).joinpath("words.toml").read_text(encoding="utf-8"))


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _inflected(verbs: Iterable[str]) -> list[str]:
    return [form for verb in verbs for form in _forms(verb)]


def _forms(verb: str) -> list[str]:
    stem = verb.removesuffix("e")
    return [verb, verb + ("es" if verb.endswith(("ch", "sh")) else "s"), stem + "ed", stem + "ing"]


def any_of(entries: Iterable[str]) -> str:
    """A pattern for any of `entries` as a whole word. Scripts that put no spaces between words need no boundary."""
    letter = r"[a-zA-Z\xc0-\u052f]"
    return rf"(?:(?<!{letter})(?i:{_trie(sorted(set(entries)))})(?!(?<={letter}){letter}))"


def _trie(entries: list[str]) -> str:
    """A pattern for sorted `entries` that prefers the longest. It tries each shared beginning only once."""
    if len(entries) == 1:
        return re.escape(entries[0])
    groups = groupby(filter(None, entries), key=itemgetter(0))
    branches = [re.escape(first) + _trie([entry[1:] for entry in group]) for first, group in groups]
    return f"(?:{'|'.join(branches)}){'?' * ('' in entries)}"


def unaccented(word: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word))


LISTS = {name: _entries(text) for name, text in _DATA["lists"].items()}
ROLES = {name: _entries(text) for name, text in reversed(_DATA["roles"].items())}
ROLES["v"] = _inflected(ROLES["v"])
DIRECTIONS = dict.fromkeys(_inflected(LISTS["upward"]), 1) | dict.fromkeys(_inflected(LISTS["downward"]), -1)
TRUTHS = dict.fromkeys(LISTS["yes"], True) | dict.fromkeys(LISTS["no"], False)
MULTIPLES = {word + plural: word for word in LISTS["multiples"] for plural in ("", "s")}
MONTHS = {name[:length]: n for n, name in enumerate(LISTS["months"], 1) for length in (3, 4, None)}
FUNCTIONS = {name: family for family, names in _DATA["functions"].items() for name in _entries(names)}
SYMBOLS = {other: key for key, *others in map(str.split, _DATA["symbols"].splitlines()) for other in others}
SYMBOLS |= {"\\" + name: name for name in FUNCTIONS}
SYNONYMS = {name: value for value, names in _DATA["synonyms"].items() for name in _entries(names)}
REQUESTS = {work: re.compile(any_of(_entries(text))) for work, text in _DATA["requests"].items()}

COUNTS = {word: n for n, word in enumerate(_entries(_DATA["numbers"]["counts"]))}
COUNTS |= {word: 10 * n for n, word in enumerate(_entries(_DATA["numbers"]["tens"]), 2)}
SCALES: dict[str, int] = _DATA["numbers"]["scales"]
PARTS: dict[str, int] = _DATA["numbers"]["parts"]

UNITS = {name: symbol for symbol, names in _DATA["units"].items() for name in (symbol, *_entries(names))}
UNITS = {name + "s": symbol for name, symbol in UNITS.items() if len(name) > 1 and name != "in"} | UNITS
POWERS: dict[str, int] = _DATA["powers"]
SIZES = {unit: (measure, size) for measure, sizes in _DATA["sizes"].items() for unit, size in sizes.items()}

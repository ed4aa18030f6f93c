"""Reading a judge's verdict: find the last one, then check it. An earlier one is never a fallback."""

import math
import re
from collections import deque
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from llenvs.core.judge.verdicts.json_objects import json_objects
from llenvs.thinking import JUDGE_CLOSING, after_thinking

T = TypeVar("T")

INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]")
_NUMBER = r"[-+−]?(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})"
_NUMBERS = (float, Real)  # A float is recognised much sooner than by its abstract class.
_MARKUP = r"[*_`]{0,3}+"

# A POSIX class, a shell's test, a TOML table. Defusing would break them.
_CODE = r':[a-z]{1,8}:\]| "?\$[a-z_{]|(?!(?:yes|true|false|tie)\])[a-z][a-z._-]{2,23}+\]\]\r?\n[\w-]{1,40}+ ?='
# After a name, double brackets are a subscript, as in R's x[[1]]. With a comma or more brackets they are a list.
BRACKETS = re.compile(
    r"\[(?:(?<![A-Za-z0-9_)\]\[]\[)|(?<=score\[)|(?<=rating\[)|(?<=verdict\[))"
    rf"\[(?!{_CODE})\s{{0,3}}+"
    r"(?P<value>(?:score|rating|verdict)[:=] ?[^\n\[\],]{1,24}+|[^\s\[\],]{1,24}+"
    r"|\d[^\n\[\],]{1,24}+|[a-z][a-z ]{1,24}+)"
    r"\s{0,3}+\]\]",
    re.I,
)
LABEL = re.compile(
    rf"(?<![a-z])(?:score|rating){_MARKUP}(?: ?\((?P<scale>[^()\n]{{1,30}})\){_MARKUP})? ?[:：]"
    rf"[ \t*_`]*+(?:\s*+{_MARKUP}(?=[\d./]++{_MARKUP}[ \t]*+(?:\r?\n|$)))?[\[\"]?"
    r"(?P<value>[-+−]?\.?\d|(?:n/?a|none|null|nan|unknown|unable|not applicable)\b)",
    re.I,
)
_RESULT = re.compile(r"\[RESULT\][ \t:*_`(\[]*+(?:Response )?(?P<value>[-+]?\w)")
# The word before "score" names what was scored, unless it is one of these or ends the sentence before a capital.
_QUALIFIER = re.compile(r"(?<![a-z'’])(?P<word>[a-z][a-z\d]++)[*`]{0,3}+(?:[ \t]++|[_-])[*_`]{0,3}+\Z", re.I)
_UNQUALIFYING = {"overall", "final", "total", "average", "aggregate", "revised", "corrected", "my", "our", "its", "the"}
_UNQUALIFYING |= {"this", "following", "response", "answer", "so", "thus", "therefore", "hence", "and", "with", "is"}
_UNQUALIFYING |= {"updated", "adjusted", "new", "combined", "weighted"}
_ASPECT_HEADING = re.compile(r"^[-*#\d. ]*+(?P<word>[a-z]++) (?:score|rating)[*_`]*+ ?[:：][\s*_`]*+\Z", re.I | re.M)
_CONFIDENCE = re.compile(
    r"(?:confidence|certainty)(?: (?:in|of|for|about)(?: \w++){1,3}| score| rating| level)?(?: ?\([^()]*+\))?"
    r'[*_`]*+ ?[:：][\s*_`\["]*+\Z',
    re.I,
)
_WINNERS = {"A": "a", "A>B": "a", "A>>B": "a", "B": "b", "B>A": "b", "B>>A": "b", "C": "tie", "TIE": "tie"}
_WINNERS |= {"B<A": "a", "B<<A": "a", "A<B": "b", "A<<B": "b", "A=B": "tie", "B=A": "tie"}
_BARE = re.compile(rf"\s*+{_MARKUP}\[?(?P<value>{_NUMBER})(?: ?/ ?\d++)?\]?{_MARKUP}\.?\s*+")
_COLON = re.compile("[:：]")
_JSON_VALUE = re.compile(r' ?:\s*+"?')
_SCORE = re.compile(
    rf"(?:(?:score|rating|verdict)[:=] ?)?{_MARKUP}(?P<number>(?>{_NUMBER}))(?![\d]|[.,:]\d|e[-+]?\d)"
    rf"(?! ?(?:[-–~]|to|or) ?\d)(?:(?P<percent> ?%)|[ *_\]]*+\(?(?:/|out of) ?{_MARKUP}(?P<denominator>{_NUMBER}))?",
    re.I,
)
_HYPOTHETICAL = re.compile(
    r"\b(?:(?:improved|revised|better) (?:response|answer)"
    r"|[cw]ould (?:be )?(?:further )?(?:improve|enhance|earn|merit))",
    re.I,
)
_YES_NO = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}
YES_NO_LABEL = re.compile(rf"(?<![a-z])verdict{_MARKUP} ?[:：][\s*_`]*+(?P<value>\w)", re.I)
_YES_NO_ALONE = re.compile(rf"^[ \t]*+{_MARKUP}(?P<value>yes|no){_MARKUP}(?:[.,!:;]|[ \t\r]*+$| [-–—])", re.I | re.M)
_WORD = re.compile(rf"{_MARKUP}([^\W_]++)(?![/.]\w| ++[A-Za-z][A-Za-z ]{{0,23}}+\]\])")


class Verdict(NamedTuple):
    score: float
    from_end: int
    """How far from the reply's end the verdict starts, not counting invisible characters."""


def extract_judge_score(text: str, score_range: tuple[float, float] | None = None) -> float | None:
    """The score in a judge's reply, or None.

    The last `[[7]]` counts; failing that the last `Score: 7`, `Rating: 7`, `[RESULT] 7` or JSON `score`. A qualified
    one, such as `Confidence score: 9`, does not. Given `score_range`, a score over another denominator, or further
    outside the scale than its width, is no verdict.

    Thinking is skipped. JSON that ends the reply comes before every other form, and a reply that is only a number
    counts too. A range, `N/A`, and a score that the judge says a better answer would earn are no verdict, and an
    earlier score never stands in for one that is refused.
    """
    verdict = read_score(text, score_range)
    return verdict.score if verdict else None


def read_score(reply: str, scale: tuple[float, float] | None) -> Verdict | None:
    text, prose, in_json = _split(reply, "score")
    brackets = _bracketed(prose)
    if in_json is not None and not text[in_json.end :].strip("` \r\n"):
        start = in_json.value
    elif brackets:
        if len(brackets) > 1 and _speaks_of_another_response(prose, brackets):
            return None
        start = brackets[-1].start("value")
    elif (label := _last_label(prose)) and (in_json is None or label.start() > in_json.value):
        stated = re.findall(r"\d+(?:\.\d+)?", label.groupdict().get("scale") or "")
        if scale and stated and float(stated[-1]) != scale[1]:
            return None
        start = label.start("value")
    elif in_json is not None:
        start = in_json.value
    elif bare := _BARE.fullmatch(text):
        start = bare.start("value")
    else:
        return None

    if not (match := _SCORE.match(text, start)):
        return None
    denominator = "100" if match["percent"] else match["denominator"]
    if scale and denominator and _number(denominator) != scale[1]:
        return None
    score = checked_score(_number(match["number"]), scale)
    return None if score is None else Verdict(score, len(text) - match.start("number"))


def read_yes_no(reply: str) -> Verdict | None:
    """1 for yes and 0 for no, in brackets, as a JSON `score`, after `Verdict:`, or opening a line."""
    text, prose, in_json = _split(reply, "score")
    if marked := _last(_bracketed(prose)) or _last(YES_NO_LABEL.finditer(prose)):
        start = max(marked.start("value"), in_json.value if in_json else 0)
    elif in_json:
        start = in_json.value
    else:
        # Unmarked, so a reply that says both has not decided.
        alone = list(_YES_NO_ALONE.finditer(prose))
        if len({match["value"].lower() for match in alone}) != 1:
            return None
        start = alone[-1].start("value")
    word = _WORD.match(text, start)
    if word is None or word[1].lower() not in _YES_NO:
        return None
    return Verdict(_YES_NO[word[1].lower()], len(text) - word.start(1))


def read_winner(reply: str) -> str | None:
    """The last verdict such as `[[A>>B]]`, `[[B]]` or `[RESULT] A`, as "a", "b" or "tie"."""
    text = final_text(reply)
    if marked := _last(_bracketed(text)):
        return _WINNERS.get(marked["value"].upper())
    result = _last(_RESULT.finditer(text))
    word = result and _WORD.match(text, result.start("value"))
    return _WINNERS.get(word[1].upper()) if word else None


def checked_score(score: Any, scale: tuple[float, float] | None) -> float | None:
    """`score` if it is a finite number on the scale or near it."""
    if isinstance(score, bool) or not isinstance(score, _NUMBERS) or not math.isfinite(score):
        return None
    if scale and not 2 * scale[0] - scale[1] <= float(score) <= 2 * scale[1] - scale[0]:
        return None
    return float(score)


def visible(text: str) -> str:
    return text if text.isascii() else INVISIBLE.sub("", text)


def final_text(reply: str) -> str:
    """The part of a reply that may hold its verdict. A tag inside a JSON reply's strings is not thinking."""
    reply = visible(reply)
    if (spoken := after_thinking(reply)) == reply:
        return reply
    for text in (reply, JUDGE_CLOSING.split(reply, 1)[-1]):
        first = next(json_objects(text), None)
        if first and text[: first.start].strip() in ("", "```", "```json") and not text[first.end :].strip("` \r\n"):
            return text
    return spoken


class _JsonVerdict(NamedTuple):
    value: int
    end: int


def _split(reply: str, key: str) -> tuple[str, str, _JsonVerdict | None]:
    """The final text; the same with JSON verdicts blanked, so that their strings are not read; the last of those."""
    text, pieces, position, last = final_text(reply), [], 0, None
    if "{" not in text:
        return text, text, None
    for found in json_objects(text):
        values = [_JSON_VALUE.match(text, each.end()) for each in found.strings if each[0].lower() == f'"{key}"']
        if value := _last(filter(None, values)):
            pieces += [text[position : found.start], " " * (found.end - found.start)]
            position, last = found.end, _JsonVerdict(value.end(), found.end)
    return text, "".join([*pieces, text[position:]]), last


def _bracketed(text: str) -> list[re.Match[str]]:
    """The verdicts in double brackets, without a confidence, or one aspect's score beside a plain `Score:`."""
    found = list(BRACKETS.finditer(text))
    if not found or not _COLON.search(text, _just_before(found[0].start())[0], found[-1].start()):  # No label.
        return found
    found = [each for each in found if not _CONFIDENCE.search(text, *_just_before(each.start()))]
    headings = [_ASPECT_HEADING.search(text, *_just_before(each.start())) for each in found]
    if not any(headings) or not _last_label(text.replace("[[", "[")):
        return found
    return [each for each, it in zip(found, headings, strict=True) if not it or it["word"].lower() in _UNQUALIFYING]


def _last_label(text: str) -> re.Match[str] | None:
    """The last labelled score that is the verdict, and not a score of one aspect or of the judge's confidence."""
    labels = (each for each in LABEL.finditer(text) if not _CONFIDENCE.search(text, *_just_before(each.start("value"))))
    plain = _last(label for label in labels if not _is_qualified(text, label))
    return max(filter(None, [plain, _last(_RESULT.finditer(text))]), key=lambda label: label.start(), default=None)


def _is_qualified(text: str, label: re.Match[str]) -> bool:
    if (note := label["scale"]) and not re.search(r"\d", note):
        return note.strip().lower() not in _UNQUALIFYING
    before = _QUALIFIER.search(text, *_just_before(label.start()))
    if before is None or before["word"].lower() in _UNQUALIFYING:
        return False
    return not (before["word"].islower() and label[0][0].isupper())


def _just_before(position: int) -> tuple[int, int]:
    return max(position - 60, 0), position


def _speaks_of_another_response(text: str, brackets: list[re.Match[str]]) -> bool:
    """Whether the last score is what an improved answer would earn, after another score. The judge is asked again."""
    if len({match["value"] for match in brackets}) == 1:
        return False
    end = brackets[-1].start()
    sentence = re.split(r"[.!?]\s|\n|\bbut\b|;", text[max(0, end - 400) : end])[-1]
    return bool(_HYPOTHETICAL.search(sentence))


def _number(text: str) -> float:
    return float(text.replace("−", "-"))


def _last(items: Iterable[T]) -> T | None:
    tail = deque(items, maxlen=1)
    return tail[0] if tail else None

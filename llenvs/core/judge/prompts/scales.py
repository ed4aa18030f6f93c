"""Reading the scale that a user's own prompt asks for."""

import re

_RATING_WORD = re.compile(r"\b(?:rat(?:e|ing)|scor(?:e|ing)|grade|mark|scale|stars|how)\b|\[\[", re.I)
# "[[1]] to [[5]]", "1 (poor) to 5", "between 0 and 100", "in [0, 1]" and "out of 5". A plural after one shows that it
# counts things.
_RANGE = re.compile(
    r"""(?: \[\[(?P<bracketed>-?\d+)\]\]\ ?(?:to|-|–)\ ?\[\[
          | (?<![\w.])(?P<low>[01]|-\d+)(?:\ \([^()]*\))?\ ?(?:to|-|–|(?<=between\ .\ )and|(?<=\ \[.),)\ ?\+?
          | out\ of\ (?!10\b) )
        (?P<high>\d+)(?!\.?\d|%|\ (?!stars|points|marks|[ai]s\b|this\b)\w+s\b)""",
    re.I | re.X,
)
_NUMBER = r"-?\d+(?:\.\d+)?"
_VERDICT = re.compile(rf"\[\[({_NUMBER})\]\]")
# The scores of "1 if right, 0 otherwise", "where 5 is best", "Score 5: flawless" and "give 0, 0.5 or 1".
_LEAD = r"(?:^\W*|[,;:(] ?|\b(?:score|rating|rate|give|output|return|reply|with|where|and|or|of|it|an?) )"
_LEVEL = re.compile(
    rf"""(?-x:{_LEAD})({_NUMBER})(?=\ (?:if|otherwise|when|for|is|being|means)\b|\ ?=)
       | ^\W*(?:score\ )?({_NUMBER})(?=\**(?::|\ [-–])\ )
       | \b(?:score|give|output|return|reply|with|either)\ ((?:{_NUMBER},\ )*{_NUMBER},?\ or\ {_NUMBER})(?!\ \w+s\b)""",
    re.I | re.M | re.X,
)
_POINTS = {"three": 3, "four": 4, "five": 5, "six": 6, "seven": 7} | {str(count): count for count in range(3, 10)}
_POINT_SCALE = re.compile(rf"\b({'|'.join(_POINTS)})[- ](?:point|star)(?: \w+)? (?:scale|rating)", re.I)


def stated_scale(prompt: str) -> tuple[float, float] | None:
    """The scale that a prompt asks for, if nothing suggests another.

    That is a range, as "[[1]] to [[5]]" or "rate it out of 5". Failing that, it is the ends of the scores that the
    prompt lists, as "[[0]] or [[1]]" or "1 if right, 0 otherwise", or else "a 5-point scale".
    """
    prompt = re.sub(r"(?<=\d)\.0+\b", "", prompt)
    verdicts = list(map(float, _VERDICT.findall(prompt)))
    levels = [float(each) for found in _LEVEL.findall(prompt) for each in re.findall(_NUMBER, " ".join(found))]
    points = {(1.0, float(_POINTS[each.lower()])) for each in _POINT_SCALE.findall(prompt)}
    if len(scales := _ranges(prompt) or _ends(verdicts) or _ends(levels) or points) != 1:
        return None
    ((low, high),) = scales
    # A range may be one band of a wider scale, or count something else.
    others = [*verdicts, 10] if _names_ten(prompt) else verdicts
    return (low, high) if low < high and all(low <= each <= high for each in others) else None


def asks_yes_or_no(prompt: str) -> bool:
    """Whether a prompt asks for [[yes]] or [[no]], and for nothing else in brackets and no rating."""
    verdicts = {each.strip().lower() for each in re.findall(r"\[\[([^][]*)\]\]", prompt)} - {"verdict"}
    return verdicts in ({"yes", "no"}, {"yes/no"}) and not _names_ten(prompt) and not _ranges(prompt)


def _ranges(prompt: str) -> set[tuple[float, float]]:
    sentences = filter(_RATING_WORD.search, re.split(r"[.?!]\s|\n", prompt))
    ranges = (found for sentence in sentences for found in _RANGE.finditer(sentence))
    return {(float(found["bracketed"] or found["low"] or 0), float(found["high"])) for found in ranges}


def _ends(scores: list[float]) -> set[tuple[float, float]]:
    """The scale that listed scores span. Those that start above 1 are only examples."""
    return {(min(scores), max(scores))} if len(set(scores)) > 1 and min(scores) <= 1 else set()


def _names_ten(prompt: str) -> bool:
    return bool(re.search(r"\b(?:10|ten)\b", prompt))

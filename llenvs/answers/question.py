"""What a question adds to a check: its options, whether order counts, and the formulas that it states.

- If it lists lettered options, the right letter, its text or both are paid. A letter with another option's text is not,
  nor are several options. A lone letter always means the option that it labels.
- A bare list keeps its order if the question speaks of order ("sort", "the first three") or lists those very numbers,
  unless it says "any order". To settle it for a row, write the reference as `[1, 2, 3]` or `{1, 2, 3}`.
- "18 did not attend" gives 18 if the question itself says "not attend".
- "At step 7" and "the 7th step" give 7 if the question asks for a step, as "which step" does.
- "3 boxes of 12 eggs" gives 3 if it asks how many boxes, and 12 if it asks how many are in each.
- "2 dozen" and "2 pairs" give 2 only if the question or the reference speaks of dozens or pairs. With any other
  question, "2 dozen" gives 24.
"""

import re
from functools import cached_property, lru_cache

from llenvs.answers import words
from llenvs.answers.tokens import Tokens, shape, tokenize, trimmed, written

# Formulas and what is asked for are looked for in this much of a question's end.
_REACH = 4000

_OPTION_LINE = re.compile(r"^ *\(?([A-Za-z])[.):] +(\S.*)", re.M)
_OPTION_INLINE = re.compile(r"(?<!\S)\(?([A-Ja-j])[.):] ++(.{1,200}?)(?=,? +\(?[A-Ja-j][.):] |$)", re.M)
_ORDERED, _UNORDERED, _CONVERSION = (
    re.compile(words.any_of(words.LISTS[name])) for name in ("ordered", "unordered", "conversions")
)
_CUES = {name: re.compile(words.any_of(words.LISTS[name])) for name in ("amounts", "counting", "faults", "positions")}
_SHARE = re.compile(words.any_of(words.LISTS["shares"]))
# The words of one noun phrase. The step of "step 3" or "step by step" is not what is asked for.
_PHRASE = rf"(?=((?: (?!{words.any_of([*words.ROLES['i'], 'and', 'your'])})[a-z]++(?! \d|[ -]by\b|['’]s)){{1,5}}))"
_ASKED, _COUNTED = (re.compile(words.any_of(words.LISTS[name]) + _PHRASE) for name in ("asking", "counting"))
_MATHS = re.compile(r"[-+(\[{|nxFRLPO](?:[-+*/^_!|°=<>≤≥(){}\[\]nxFRLPO]|(?<=[-+*/({nF])w|w(?=[-+*/^)}]))*")
_NUMBER_LIST = re.compile(r"n(?:[-,;&'\"$]*n)+")


class Question:
    """Each part is read on first use, since most checks need none."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def options(self) -> dict[str, Tokens]:
        """The text of each lettered option. Of several lists, as in a few-shot prompt, the last counts."""
        for pattern in (_OPTION_LINE, _OPTION_INLINE):
            options: dict[str, str] = {}
            for letter, text in pattern.findall(self.text):
                if letter in "Aa":
                    options = {}
                if ord(letter.upper()) == ord("A") + len(options):
                    options[letter.upper()] = text
            if len(options) > 1:
                return {letter: trimmed(tokenize(text)) for letter, text in options.items()}
        return {}

    @cached_property
    def tokens(self) -> Tokens:
        return tokenize(self.text[-_REACH:])

    @cached_property
    def formulas(self) -> list[Tokens]:
        return [self.tokens[match.start() : match.end()] for match in _MATHS.finditer(shape(self.tokens))]

    @cached_property
    def requests(self) -> set[str]:
        """The kinds of work that it asks for in words."""
        asked = {work for work, pattern in words.REQUESTS.items() if pattern.search(self.text)}
        return asked | {"conversion"} if _CONVERSION.search(self.text) else asked

    @cached_property
    def multiples(self) -> set[str]:
        """The words such as "dozen" that it counts in."""
        return {words.MULTIPLES[word] for word in re.findall("[a-z]+", self.text.lower()) if word in words.MULTIPLES}

    @cached_property
    def _end(self) -> str:
        return self.text[-_REACH:].lower()

    @cached_property
    def _words(self) -> str:
        return f" {' '.join(re.findall('[a-z]+', self._end))} "

    def asks(self, cues: str) -> bool:
        """Whether it has a phrase from that list of words.toml, such as "how much" from `amounts`."""
        return bool(_CUES[cues].search(self._end))

    def mentions(self, noun: str) -> bool:
        return f" {noun} " in self._words or f" {noun}s " in self._words

    def asks_for(self, noun: str) -> bool:
        """Whether it asks for one `noun`, as "what step" and "find the first wrong step" do."""
        return any(noun.lower() in phrase.split() for phrase in _ASKED.findall(self._end))

    def counts(self, noun: str) -> bool:
        """Whether it asks how many there are of `noun`, which may be singular."""
        plurals = {noun} if noun.endswith("s") else {f"{noun}s", f"{noun}es"}
        return any(plurals.intersection(phrase.split()[:3]) for phrase in _COUNTED.findall(self._end))

    def counts_all_in(self, groups: str) -> bool:
        """Whether it counts the things in all the `groups`, such as "boxes", and not those in each or in "a box"."""
        *earlier, last = _CUES["counting"].split(self._end)
        request = last.partition("?")[0]
        names_one = {groups[:-1], groups[:-2]}.intersection(re.findall("[a-z]+", request))
        return bool(earlier) and not names_one and not _SHARE.search(request)

    def without_echoes(self, answer: Tokens) -> Tokens:
        """`answer` without a denial that is the question's own, as in "18 did not attend", and so denies nothing."""
        for denial in re.finditer(r"n[wfbv]+(d)[wv]", shape(answer)):
            if written(answer[denial.start(1) : denial.end()]) in self.text:
                return answer[: denial.start(1)] + answer[denial.end(1) :]
        return answer

    def asks_for_order(self, items: list[Tokens]) -> bool:
        """Whether it speaks of order, or lists the very numbers of `items`, which leaves only their order to find."""
        if _UNORDERED.search(self.text):
            return False
        lists = (self.tokens[match.start() : match.end()] for match in _NUMBER_LIST.finditer(shape(self.tokens)))
        return bool(_ORDERED.search(self.text)) or _numbers(sum(items, ())) in map(_numbers, lists)


read_question = lru_cache(maxsize=256)(Question)


def _numbers(tokens: Tokens) -> list[str]:
    return sorted(token.key for token in tokens if token.kind == "n")

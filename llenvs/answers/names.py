"""Tell a number that names a thing, as in "page 12" or "the 7th step", from an amount.

- A source is never an answer: "see exhibit 4", "as noted in [3]", "(Jones, 2019)".
- A part of the working, such as a step, is an answer only if the question asks for one, as "which step" does.
- A part of a text, such as a page, is an answer only if the question asks for one or is about them.
- Another thing, such as a day or a room, is an answer unless the question asks for an amount of something else.

The nouns are listed in words.toml, since grammar alone cannot tell "room 12" from "radius 12" or "they knit 12".
"""

import re
from typing import NamedTuple

from llenvs.answers import prose, words
from llenvs.answers.numbers import is_ordinal
from llenvs.answers.quantities import read_unit
from llenvs.answers.question import Question
from llenvs.answers.tokens import Token, Tokens, shape, written

_PARTS, _TEXTS, _THINGS = (frozenset(words.LISTS[name]) for name in ("numbered", "numbered_texts", "numbered_things"))
_LISTED = _PARTS | _TEXTS | _THINGS
_CITING, _POINTERS, _FAULTS = (words.any_of(words.LISTS[name]) for name in ("citing", "pointers", "faults"))
_POINTED_AT = re.compile(rf"(?:^|[,;:.(] ?)(?i:(?:please|now|next|let me|let us|let's),? )*{_POINTERS}(?: the)?\Z")
_CITED, _FAULT = re.compile(rf"(?<!results )(?<!resulting ){_CITING}\Z"), re.compile(_FAULTS)
# The shape before the number of "page 12", "p. 12", "step #3", "equation (4)" and "question no. 4".
_NOUN = re.compile(r"(?P<noun>[wvx]\.?)(?:d\.)?[#(]?\Z")
# A bracket after "is a known result" cites it. That of "the sum is [7]" holds the answer.
_CLAIM = re.compile(r"b[wfi]*wf?\Z")
_AUTHORS = re.compile(r"\(w(?:&w\.?)?,n\)\Z")
# The shapes round a name that is one of several, a source or a heading.
_UNPICKED_BEFORE, _UNPICKED_AFTER = re.compile(r"(?:ei?|nw?[,&]+i?|[-+*/^])f?\Z"), re.compile(r"[,(]?[-—:oh&?]")
# The words before a name that is a bound, or has been found sound.
_PASSED_OVER = re.compile(rf"{words.any_of(words.LISTS['bounds'])}(?: the)?\Z|{words.any_of(words.LISTS['approvals'])}")


class Name(NamedTuple):
    """The tokens from `start` to `end` are a number and the word that it may name. A source has no `noun`."""

    start: int
    end: int
    number: Token
    noun: str = ""

    @property
    def is_label(self) -> bool:
        """Whether it is written as a response labels its own working: "step 3"."""
        return self.noun in _PARTS and not is_ordinal(self.number.text)


def last_name(tokens: Tokens) -> Name | None:
    """The last number in digits, if it is cited or stands with a word that it could name."""
    at = next((at for at in reversed(range(len(tokens))) if tokens[at].notation not in ("", "words")), None)
    if at is None:
        return None
    number, kinds = tokens[at], shape(tokens)
    if (start := _citation_start(tokens, at)) is not None:
        return Name(start, at + 2, number)
    if is_ordinal(number.text) and kinds.startswith(("w", "v"), at + 1):
        name = Name(at, at + 2, number, tokens[at + 1].key)
    elif (before := _NOUN.search(kinds, 0, at)) and not _is_amount(tokens, before.start(), at):
        noun, end = written(tokens[slice(*before.span("noun"))]), at + 1 + kinds.startswith("(n)", at - 1)
        name = Name(before.start(), end, number, noun if noun in _PARTS else noun.lower())
    else:
        return None
    return name._replace(noun="") if _POINTED_AT.search(written(tokens[: name.start])) else name


def is_mention(name: Name, tokens: Tokens, question: Question) -> bool:
    """Whether `name` only mentions a thing, and the question does not ask which."""
    if not name.noun:
        return True
    if name.noun in _LISTED:
        is_topic = name.noun in _THINGS or (name.noun in _TEXTS and question.mentions(name.noun))
        return not _is_asked(name, question) and (not is_topic or question.asks("amounts"))
    if not is_ordinal(name.number.text) or question.counts(name.noun):
        return False
    # In "120 shells by her 10th birthday", what is counted has already been given.
    amount = re.search(r"n[wg]?([wv])[wvf]*if?\Z", shape(tokens[: name.start]))
    return bool(amount and question.counts(tokens[amount.start(1)].key))


def is_picked(name: Name, tokens: Tokens, question: Question) -> bool:
    """Whether the question asks which, and its sentence gives `name`, unlike "no error in step 3" or "step 2 or 3"."""
    if not _is_asked(name, question):
        return False
    before, rest = tokens[: name.start], tokens[name.end :]
    if _UNPICKED_BEFORE.search(shape(before)) or _UNPICKED_AFTER.match(shape(rest)):
        return False
    lead = before[len(before) - len(re.split(r"[.;]|,(?=f)", shape(before))[-1]) :]
    doubts = [token for token in lead if token.kind in "dkhmot"]
    if _PASSED_OVER.search(written(lead)) or not all(_is_fault(token, question) for token in doubts):
        return False
    claim = rest[: len(found[0])] if (found := re.match(r"[bvmwdk][^,;.()rei]*", shape(rest))) else ()
    if prose.is_doubted(rest[len(claim) :], (name.number,)):
        return False
    if claim:  # "Step 3 is wrong" answers "Which step is wrong?", and "step 3 is fine" does not.
        is_echo = f"{name.noun} {written(claim)}".lower() in question.text.lower()
        return is_echo or bool(re.fullmatch("[bvw]f*[dw]", shape(claim)) and _is_fault(claim[-1], question))
    # Where steps are only counted, a bare "Step 7" is a heading.
    return not question.counts(name.noun) or bool(re.search("[bvw]", shape(lead)))


def _is_fault(token: Token, question: Question) -> bool:
    """Whether it is the "wrong" of "it goes wrong at step 3", which denies nothing if a fault is asked for."""
    return bool(_FAULT.fullmatch(token.text)) and question.asks("faults")


def _is_asked(name: Name, question: Question) -> bool:
    if name.noun not in _LISTED:
        return question.mentions(f"which {name.noun}")
    if question.asks_for(name.noun) or question.counts(name.noun):
        return True
    # "Where is the error?" asks for a step, and "how long does it take?" for a day, but for no step or page.
    if name.is_label:
        return question.asks("positions") and question.asks("faults")
    return question.asks("positions") and (name.noun not in _TEXTS or question.mentions(name.noun))


def _citation_start(tokens: Tokens, at: int) -> int | None:
    kinds = shape(tokens[: at + 2])
    if kinds.endswith("[n]"):
        return at - 1 if _CITED.search(written(tokens[: at - 1])) or _CLAIM.search(kinds, 0, at - 1) else None
    authors = _AUTHORS.search(kinds)
    if not authors or tokens[authors.start() + 1].key in words.MONTHS:
        return None
    return authors.start() if re.fullmatch(r"(?:19|20)\d\d", tokens[at].text) else None


def _is_amount(tokens: Tokens, noun: int, at: int) -> bool:
    """Whether the number at `at` is an amount in spite of the noun before it: "in this case 7", "the third day 7"."""
    lead = tokens[max(noun - 2, 0) : noun]
    lead = lead if shape(lead).endswith("w") else lead[-1:]
    has_determiner = any(token.text.lower() in words.LISTS["determiners"] for token in lead)
    return has_determiner or bool(read_unit(tokens[at + 1 :])[0])

"""Tell a number that names a thing, as in "page 12" or "the 7th step", from an amount.

- A source is never an answer: "see exhibit 4", "as noted in [3]", "(Jones, 2019)".
- A part of the working, such as a step, is an answer only if the question asks for one, as "which step" does.
- A thing, such as a day or a room, is an answer unless the question asks for an amount of something else.
- A part of a text, such as a page, is such a thing if there is no question or the question speaks of it.
- A marked answer that is only a name gives its number: "The answer is page 12". "Step 7" must still be asked for.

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
_AUTHORS = re.compile(r"\(w(?:&w\.?)?,n\)\Z")
# The shapes round a name that is one of several, a source or a heading.
_UNPICKED_BEFORE, _UNPICKED_AFTER = re.compile(r"(?:ei?|nw?[,&]+i?|[-+*/^])f?\Z"), re.compile(r"[,(]?[-—:oh&?]")
# The shapes before a name that is denied, or offered beside another: "not on page 86", "box 7 or box 8".
_DENIED_OR_OFFERED = re.compile(r"(?:d[fibv]*|n[,(]?(?:h[fhi]*|o[fhmbvi]*))\Z")
# Other denials may well point at the answer: "an error on line 12", "nothing in box 3".
_NEGATION = re.compile(words.any_of(words.LISTS["negations"]) + r"|\w+n['’]t\b")
# The words before a name that is a bound, or has been found sound.
_PASSED_OVER = re.compile(rf"{words.any_of(words.LISTS['bounds'])}(?: the)?\Z|{words.any_of(words.LISTS['approvals'])}")
# "I got lost in" speaks of the writer's own working. "I think it is" and "I see an error in" give a verdict.
_OWN = re.compile(rf"\b(?:I|me|[Ll]et's)\b(?:(?!{words.any_of(words.LISTS['verdicts'])}|{_FAULTS})[^,:]){{0,60}}\Z")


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
    if kinds.startswith("[n]", at - 1) and _CITED.search(written(tokens[: at - 1])):
        return Name(at - 1, at + 2, number)
    if (source := _AUTHORS.search(kinds, 0, at + 2)) and re.fullmatch(r"(?:19|20)\d\d", number.text):
        return None if tokens[source.start() + 1].key in words.MONTHS else Name(source.start(), at + 2, number)
    if is_ordinal(number.text) and kinds.startswith(("w", "v"), at + 1):
        name = Name(at, at + 2, number, tokens[at + 1].key)
    elif (before := _NOUN.search(kinds, 0, at)) and not _is_amount(tokens, before.start(), at):
        noun, end = written(tokens[slice(*before.span("noun"))]), at + 1 + kinds.startswith("(n)", at - 1)
        name = Name(before.start(), end, number, noun if noun in _PARTS else noun.lower())
    else:
        return None
    return name._replace(noun="") if _POINTED_AT.search(written(tokens[: name.start])) else name


def is_whole_answer(name: Name, tokens: Tokens) -> bool:
    is_alone = name.end == len(tokens) and written(tokens[: name.start]).lower() in ("", "the")
    return is_alone and name.noun in _LISTED and not name.is_label


def is_mention(name: Name, tokens: Tokens, question: Question) -> bool:
    """Whether `name` only mentions a thing, and the question does not ask which."""
    if not name.noun:
        return True
    if question.counts(name.noun) or not (name.noun in _LISTED or is_ordinal(name.number.text)):
        return False
    if not question.asks("amounts"):
        return name.noun in _LISTED and not _is_thing(name, question) and not _is_asked(name, question)
    # In "120 shells by her 10th birthday", what is counted has already been given.
    amount = re.search(r"n[wg]?([wv])[wvf]*if?\Z", shape(tokens[: name.start]))
    is_given = amount is not None and question.counts(tokens[amount.start(1)].key)
    return is_given or (name.noun in _LISTED and not _is_asked(name, question))


def is_denied_or_offered(name: Name, tokens: Tokens, question: Question) -> bool:
    """Whether `name` is ruled out, or is the second of two. Under a question with a "not", a "not" may answer it."""
    lead = _DENIED_OR_OFFERED.search(shape(tokens[: name.start]))
    if not lead or is_ordinal(name.number.text) or not (name.noun in _LISTED or _is_asked(name, question)):
        return False
    first = tokens[lead.start()]
    if first.kind == "n":
        return first.key != name.number.key
    return bool(_NEGATION.fullmatch(first.key)) and not _NEGATION.search(question.text)


def is_picked(name: Name, tokens: Tokens, question: Question) -> bool:
    """Whether the question asks which, and its sentence gives `name`, unlike "no error in step 3" or "step 2 or 3"."""
    before, rest = tokens[: name.start], tokens[name.end :]
    if not _is_asked(name, question) or _UNPICKED_BEFORE.search(shape(before)) or _UNPICKED_AFTER.match(shape(rest)):
        return False
    lead = before[len(before) - len(re.split(r"[.;]|,(?=f)", shape(before))[-1]) :]
    is_doubted = any(token.kind in "dkhmot" and not _is_fault(token, question) for token in lead)
    if is_doubted or _PASSED_OVER.search(written(lead)):
        return False
    claim = rest[: len(found[0])] if (found := re.match(r"[bvmwdk][^,;.()rei]*", shape(rest))) else ()
    if prose.is_doubted(rest[len(claim) :], (name.number,)):
        return False
    if claim:  # "Step 3 is wrong" answers "Which step is wrong?", and "step 3 is fine" does not.
        is_echo = f"{name.noun} {written(claim)}".lower() in question.text.lower()
        return is_echo or bool(re.fullmatch("[bvw]f*[dw]", shape(claim)) and _is_fault(claim[-1], question))
    # Where steps are only counted, a bare "Step 7" is a heading.
    is_heading = question.counts(name.noun) and not re.search("[bvw]", shape(lead))
    return not is_heading and not _OWN.search(written(lead))


def _is_fault(token: Token, question: Question) -> bool:
    """Whether it is the "wrong" of "it goes wrong at step 3", which denies nothing if a fault is asked for."""
    return bool(_FAULT.fullmatch(token.text)) and question.asks("faults")


def _is_asked(name: Name, question: Question) -> bool:
    if name.noun not in _LISTED:
        return question.mentions(f"which {name.noun}")
    # "Where is the error?" asks for a step, and "how long does it take?" for a day, but for no step.
    is_place = question.asks("faults") or _is_thing(name, question) or is_ordinal(name.number.text)
    return (is_place and question.asks("positions")) or question.asks_for(name.noun) or question.counts(name.noun)


def _is_thing(name: Name, question: Question) -> bool:
    is_topic = name.noun in _TEXTS and (not question.text or question.mentions(name.noun))
    return not name.is_label and (is_topic or name.noun in _THINGS)


def _is_amount(tokens: Tokens, noun: int, at: int) -> bool:
    """Whether the number at `at` is an amount in spite of the noun before it: "in this case 7", "the third day 7"."""
    lead = tokens[max(noun - 2, 0) : noun]
    lead = lead if shape(lead).endswith("w") else lead[-1:]
    has_determiner = any(token.text.lower() in words.LISTS["determiners"] for token in lead)
    return has_determiner or bool(read_unit(tokens[at + 1 :])[0])

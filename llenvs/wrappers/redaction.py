"""Feedback as an agent may see it: the critique without the reference.

Masking the reference alone would give it away. An agent that wrote "41 or 42" would look which of the two the critique
lost. So what the agent wrote is kept or masked by the words around it, never by whether it is right, and any other
mention of the reference is masked together with the values that it could be told apart from.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from llenvs.core.judge.base import columns_shown
from llenvs.core.judge.verdicts.text import final_text, visible
from llenvs.core.reward import Reward
from llenvs.core.signal import SignalBundle
from llenvs.core.state import State
from llenvs.files.columns import names_answer, spelling_of
from llenvs.wrappers.candidates import (
    Candidates,
    Mention,
    Values,
    alternatives,
    find_mentions,
    find_numbers,
    written_in,
)

MASK = "[hidden]"
Span = tuple[int, int]

# How far the words around a mention are read.
_REACH = 60

_OPENING = r"""(?:[\s*_`"'“‘$€£(\[{:]|\\[a-z]+\{|\\[$(\[]|<answer>|\b(?:an?|the) )*+"""
_CLOSING = r"""[*_`"'”’$%)\]}\\]*+"""
_IS = r"(?:is|are|was|were|be|equals?|[:=])"
_TRUE_ANSWER = (
    r"\b(?:(?:correct|right|true|actual|expected|reference|gold)(?: final)?"
    r" (?:answer|value|result|total|solution|option|choice)|reference|ground[ -]truth)\b"
)
_AUTHOR = r"(?:you|(?:the|this|your) (?:response|attempt|draft|author|student|model))"

_STATEMENT = re.compile(
    rf"(?:{_TRUE_ANSWER}[*_]*(?: (?:should |must |would )?{_IS}| of| says| gives|:)"
    r"|\bexpected:|\banswer (?:should|must) be)"
    r"(?!\w)[\s*:]*+(?P<answer>(?:[^\n.,;!?]|[.,](?=\w)){1,200}?)"
    r"(?= (?:but|not|so|because|since|which|while|whereas|and (?:your?|the))\b| ?\[\[|[.,;!?](?!\w)|\n|\Z)",
    re.I,
)
_CONFIRMED = re.compile(rf"{_CLOSING} (?:is|was|would be) (?:the )?(?:correct|right|answer|reference|expected)\b", re.I)
_RESULT = re.compile(rf"(?:\b{_IS}|[:=]|\b(?:reference|expected|says|get|gives|try|aim for)){_OPENING}\Z", re.I)
_ATTRIBUTED = re.compile(
    rf"(?:\b{_AUTHOR}(?: have| has| then| also| \w+ly)? (?:wrote|said|says|gave|gives|got|chose|picked|answered|used"
    r"|uses|counted|found|claim\w*|state[sd]?|mention\w*|offer\w*|list\w*|added|subtracted|multiplied|divided"
    r"|calculated|computed)(?: both| either)?"
    r"|\byour(?! (?:error|mistake|target|goal|fix|correction))"
    rf"(?: (?:final|first|second|last|own|intermediate))?(?: \w+(?<!be)(?: of| is| was|,)?)?){_OPENING}\Z",
    re.I,
)
_FAULTED = re.compile(
    rf"{_CLOSING}(?: \w+)?,? (?:which )?(?:is|are|was|seems|looks) (?:also |both )?"
    r"(?:wrong|incorrect|too (?:low|high|small|large|big|many|few)|not (?:right|correct|the answer))",
    re.I,
)
_JOINED = re.compile(rf"{_CLOSING}(?:,? (?:and|or|nor|by|from) | ?[-+*/×÷, ] ?){_OPENING}")
_LISTED = re.compile(
    r"(?:[^\w.!?]|\b(?:and|n?or|not|but|to|than|rather|instead|of|maybe|perhaps|possibly|vs)\b){0,30}+", re.I
)
_NO_ANSWER = re.compile(
    r"\[\[[^\s\[\],]{1,8}\]\](?=\W*\Z)|\[\[(?:10|\d(?:\.\d+)?|yes|no)\]\](?![^\n\[]*+\[\[)"
    r"|\b(?:score|rating|verdict)[*\"]*: ?[*\"]*(?:[\d.]+(?: ?/ ?\d+)?|yes|no)"
    r"|\b(?:step|line|paragraph|sentence|attempt) \d\d?\b(?![.,]\d)|^ *\d\d?[.)](?= +[*a-z])",
    re.I | re.M,
)
_NAME = re.compile(r"(?<=[a-z,;] )[A-Z]|[A-Z]\w+(?:['’]s)? (?:is|was|or)\b")
_WORD_BEFORE, _WORD_AFTER = re.compile(r"(\w*)[^\w.!?\n]*\Z"), re.compile(r"[^\w.!?\n]*(\w*)")
_BETWEEN_MASKS = re.compile(r"[^\w.!?\n]{0,3}|,? and ")


def shown_feedback(
    rewards: SignalBundle, task: State, drafts: Sequence[str] = (), judges: Iterable[Reward] = ()
) -> list[str]:
    """The feedback that an agent may see: no errors, none of a judge's thinking, and no reference.

    Signals and the store keep the original. Feedback that holds no secret is shown whole if its reward has
    `public_feedback=True` or its `Signal` has `public=True`. `drafts` are the agent's responses to the task so far,
    ending with the one that `rewards` graded. `judges` are the rewards that gave the signals. A column that their
    prompts name is masked like the reference if it has an answer's usual name, such as `answer` or `solution`.
    """
    shown, secret = [], _answers(task, judges)
    for signal in rewards:
        if signal.feedback is not None and not (signal.failed or signal.blamed):
            text = signal.feedback if signal.critique is None else signal.critique
            if not signal.public:
                text = final_text(text).partition("<think>")[0].strip()
                text = redact(text, secret, task.observation.question, drafts)
            shown.append(text)
    return list(filter(None, shown))


def redact(feedback: str, reference: Any, task: str = "", drafts: Sequence[str] = ()) -> str:
    """Replace `reference` in `feedback` with `[hidden]`, along with whatever would single it out.

    Text is read with the answer checker's parser, ignoring invisible characters. What is masked depends on the
    reference:

    - A number is masked in any spelling, with either sign, and as a fraction, a percentage or a rounding.
    - For a formula, so are its numbers, letters and functions, and any decimal if it holds a root, pi or a function.
    - For a choice, every letter and the words of every option are masked. For yes or no, so is every yes, no, true and
      false.
    - For short text or a list, each word is masked in any case, with or without accents, a regular plural or a
      possessive, and inside a hyphenated compound. So is whatever follows "the correct answer is".
    - For a paragraph, code or working, any six words in a row that the agent did not write itself are masked.
    - For a date, its numbers and every month's name are masked.

    The judge's score and labels such as "step 2" stay, even where they equal the reference.

    A value from the agent's `drafts` is treated the same whether it is right or wrong. It stays where the critique
    quotes or faults it ("41 is wrong"), and is masked where the critique proposes it ("try 41"). Where it is only
    mentioned, it stays if it is the agent's one final answer, or comes from the task and was no guess. This covers the
    drafts' numbers when the reference is a number, and their words when it is short text, so an agent can learn which
    of the two it is. Common words such as "the" stay, unless the reference has no others.

    A reference that the agent never wrote is masked together with the numbers and names beside it, so "43 is wrong, 42
    is wrong too" loses both numbers. If `task` holds the reference, the task's other values are masked as well.

    Redaction matches spellings, and not meaning. It cannot stop a hint, a sum left to do, another language, or a mask
    that its sentence gives away. `IterativeEnvironment(critic=True)` can.
    """
    if reference is None or not feedback:
        return feedback
    text, drafts = visible(feedback), [visible(draft) for draft in drafts]
    candidates = Candidates(reference, visible(task), drafts)
    statements = [match.span("answer") for match in _STATEMENT.finditer(text)]
    stated = _positions(statements)
    labels = (match.span() for match in _NO_ANSWER.finditer(text) if not _CONFIRMED.match(text, match.end()))
    harmless = _positions(labels) - stated
    masked = _quotations(text, candidates.long_texts, drafts)
    masked += statements if "word" in candidates.kinds or candidates.long_texts else []
    kinds = candidates.kinds | ({"letter"} if "word" in candidates.kinds else set())  # As in "B-cell" or "vitamin C".
    mentions = []
    for mention in find_numbers(text, harmless) if candidates.are_numbers else find_mentions(text):
        if mention.kind in kinds or candidates.is_secret(mention) or mention in candidates.guessed:
            if mention.start in stated or _CONFIRMED.match(text, mention.end):
                masked.append(mention[:2])
            elif mention.start not in harmless:
                mentions.append(mention)
    if not mentions:  # Many critiques name no number but their verdict.
        return _with_masks(text, masked)
    own_starts = {mention.start for mention in written_in(drafts, mentions) if mention.kind != "other"}
    own_starts |= {mention.start for mention in mentions if mention in candidates.guessed}
    masked += _put_forward(text, [each for each in mentions if each.start in own_starts], candidates, drafts)
    masked += _secrets_and_rivals(text, [each for each in mentions if each.start not in own_starts], candidates)
    return _with_masks(text, masked)


def _answers(task: State, judges: Iterable[Reward]) -> Any:
    """The reference, and with it any other answer that a judge is shown."""
    named = [task.row.get(spelling_of(name, task.row)) for name in columns_shown(judges) if names_answer(name)]
    others = [each for each in named if each is not None and str(each) != str(task.reference)]
    return [task.reference, *others] if others else task.reference


def _put_forward(text: str, mentions: list[Mention], candidates: Candidates, drafts: list[str]) -> Iterator[Span]:
    """Those of the agent's own values that the critique may be offering as the answer. The reference has no say."""
    answer = Values(find_mentions(candidates.answer))
    drafts = drafts if any(mention in candidates.given for mention in mentions) else []  # Others are guesses anyway.
    listed = Values(find_mentions(" ".join(each for draft in drafts for each in alternatives(draft))))
    quoted_up_to = 0
    for mention in mentions:
        continues = quoted_up_to and (
            mention.end <= quoted_up_to or _JOINED.fullmatch(text, quoted_up_to, mention.start)
        )
        is_guess = mention not in candidates.given or mention in listed or mention in answer
        if continues or _before(_ATTRIBUTED, text, mention) or _FAULTED.match(text, mention.end):
            quoted_up_to = mention.end
        elif _before(_RESULT, text, mention) or (is_guess and answer.exact != {mention.value}):
            yield mention[:2]


def _secrets_and_rivals(text: str, mentions: list[Mention], candidates: Candidates) -> list[Span]:
    """A secret's rivals are numbers and names that are listed with it, follow the same word, or are in the task too.

    Unless it is plainly given as a result, so are those in its sentence and those that the same word follows.
    """
    sentence_ends = [match.end() for match in re.finditer(r"[.!?](?=\s)|[\n。]", text)]
    traits: dict[Span, set[Any]] = {}
    telling: set[Any] = set()
    listing = listed_up_to = 0
    for mention in mentions:
        is_secret = candidates.is_secret(mention)
        if not (is_secret or mention.kind == "number" or _NAME.match(text, mention.start)):
            continue
        listing += mention.start > listed_up_to and not _LISTED.fullmatch(text, listed_up_to, mention.start)
        listed_up_to = max(listed_up_to, mention.end)
        before, after = _before(_WORD_BEFORE, text, mention), _WORD_AFTER.match(text, mention.end)
        close = {("list", listing), ("before", before and before[1].lower())}
        close |= {("given", mention.kind)} if mention in candidates.given else set()
        loose = {("sentence", bisect(sentence_ends, mention.start)), ("after", after and after[1].lower())}
        traits[mention[:2]] = traits.get(mention[:2], set()) | close | loose
        if is_secret:
            telling |= close if _before(_RESULT, text, mention) else close | loose
    return [span for span, own in traits.items() if own & telling]


def _quotations(text: str, references: list[str], drafts: list[str]) -> list[Span]:
    """The runs of six words that `text` shares with a long reference, and that are not the agent's own."""

    def runs(source: str) -> list[tuple[tuple[str, ...], Span]]:
        found = list(re.finditer(r"\w+", source))
        windows = (found[first : first + 6] for first in range(len(found) - 5))
        return [(tuple(each[0].casefold() for each in run), (run[0].start(), run[-1].end())) for run in windows]

    if not references:
        return []
    secret = {run for reference in references for run, _ in runs(reference)}
    shared = [(run, span) for run, span in runs(text) if run in secret] if secret else []
    own = {run for draft in drafts if shared for run, _ in runs(draft)}
    return [span for run, span in shared if run not in own]


def _before(pattern: re.Pattern[str], text: str, mention: Mention) -> re.Match[str] | None:
    return pattern.search(text, max(0, mention.start - _REACH), mention.start)


def _positions(spans: Iterable[Span]) -> set[int]:
    return {position for span in spans for position in range(*span)}


def _with_masks(text: str, spans: Iterable[Span]) -> str:
    """Masks with only punctuation between them become one, which hides the shape of a list or a formula."""
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if not pieces or (start > position and not _BETWEEN_MASKS.fullmatch(text, position, start)):
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[position:]

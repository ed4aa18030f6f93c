r"""Find the answer that a response ends on, in time linear in its length.

- In `\boxed{}` and `\fbox{}`, braces are balanced up to 12 deep. A last box that never closes leaves no answer.
- `####` marks an answer, unless it is a Markdown heading.
- A statement such as "The answer is", `Answer:`, `Antwort:`, `"answer":` or "42 is the answer" is read to the end of
  its sentence. A remark such as "the answer is correct" replaces nothing.
- With no mark, a numeric reference is compared with the last number, unless that is asked ("Is it 7?"), supposed
  ("Let me try 7"), an operand ("half of 14", "3 lots of 14") or the name of a thing that the question does not ask for
  ("page 7", "the 7th step", "as in [7]"). Any other reference is compared with the conclusion: a short last line, an
  opening choice or yes or no, or the last sentence.
- An answer is taken back by a "but" or the like that goes on to name another of its kind: "7, but it is 8".
"""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import chain, pairwise
from typing import NamedTuple

from llenvs.answers import prose
from llenvs.answers.quantities import read_quantity
from llenvs.answers.tokens import shape, tokenize, trimmed, truth_shape, written
from llenvs.answers.unmarked import conclusion, last_number, sentence_end
from llenvs.answers.words import LISTS, TRUTHS, any_of
from llenvs.thinking import split_thinking

# How much of a statement is read to tell what kind it is, and how much may lie between the parts of a hedge.
_GLANCE, _GAP = 120, 60

_BRACED = reduce(lambda inner, _: rf"(?:[^{{}}\\]++|\\.|\{{{inner}\}})*+", range(12), r"[^{}]*+")
_MARK = rf"""
      <answer>(?P<tag>(?:[^<]++|<(?!/?answer>))*+)</answer>
    | \\(?:boxed|fbox|framebox)(?P<box>\s{{0,9}}\{{{_BRACED}\}} | \ [\w\\-][^\s$]* | (?=\s{{0,9}}\{{))
    | \#(?<!\#\#)(?P<hashes>\#{{3}})(?!\#)
    | A(?<![^\n]A)(?P<letter>:)(?=[^\n]*+\s*+\Z)"""
_PHRASE = rf"""
    {any_of(LISTS["labels"])} (?:\ to\ [^.\n:]{{1,50}}?)? [*_]{{0,3}}
    (?: \ ?(?P<verb>{any_of(LISTS["label_verbs"])})[*_]{{0,3}}\ ?[:：]? | "?\ ?[:：=] | \ [-–—→]\x20
      | (?P<heading>)(?=\ *+\r?\n) )
    | (?P<named>\ is\ (?:the|my|our)\ (?:(?:correct|right|final)\ ){{0,2}}answer\b(?![*_]*\ ?[:=?]))"""
# The first is many times faster, and does for a text that has none of the labels.
_MARKS, _MARKS_AND_PHRASES = re.compile(_MARK, re.X | re.S), re.compile(f"{_MARK} | {_PHRASE}", re.X | re.S)
# Every label begins with one of these.
_STEMS = [label for label in LISTS["labels"] if sum(map(label.startswith, LISTS["labels"])) == 1]
_ASCII_STEMS = list(filter(str.isascii, _STEMS))
_MENTION = re.compile(rf"(?:{any_of(LISTS['conditions'])}(?: \w+){{1,3}}|{any_of(LISTS['other_answers'])}) \Z")
_HEADING = re.compile(r"(?:\A|\n)[#*_ \d.]*(?:final |the )?\Z", re.I)
_CLAUSE_START = re.compile(r"\n|[.!?:;] |(?<=[a-z]{2}), |^ or |\b(?:so|thus|hence|think|believe|that) ", re.I)
_VALUE_AFTER_PHRASE = re.compile(
    r"(?:\s|[,:]|\*\*(?=\s)|actually\b|as follows\b)*+"
    r"(?:(?<=\n)[-•] (?![^\n]*+\n[-•]))?"  # A lone bullet is no minus sign.
    r"(?P<display>\$\$.*?\$\$|\\\[.*?\\\]|```.*?```)?",
    re.S,
)
_JSON_VALUE = re.compile(r' *(?P<display>"(?:[^"\\]|\\.)*+"|[^,}\n]*)')
_CORRECTION = re.compile(any_of(LISTS["corrections"]))
_RETRACTION = re.compile(rf"[\s$*.,)\]\\]*(?i:(?:but|wait|no),? )*(?:(?i:which|that|this) ?)?{prose.RETRACTION}")
_LAST_CLAUSE = re.compile(r"\n|[.?] |or rather|\b(?:so|thus|hence|therefore|then) ")
_NOUN = re.compile(r"\$? [a-z]+")
# The shapes round a statement: "not [7]", "3 or [4]", and "[3] (or maybe 4)".
_DENIED = re.compile(r"df*[bv]?[fi]*(?:fffb)?\$?\Z")
_OFFERED_BEFORE = re.compile(r"(?:^|[a-mo-w])(n)w?,?o[fh]*\Z")
_OFFERED_AFTER = re.compile(
    r"""(?: \)?[wf]?[.,;(]*e?f? (?:[ohm]|T,) (?:[fhmb,:]|T,)*  # After "or maybe" or "No, it is"
          | (?=x[.)][^,.bv]{1,4}$) | \.?(?=T\.?$) )          # Another option, or a bare yes or no
        (?P<other>[-$(]*[nxFRP][^a-mo-wT.,]*|[wT]) w?h?\)?(?:$|[.,])""",
    re.VERBOSE,
)


class _Statement(NamedTuple):
    """An answer as stated, from its marker to its end. `answer` is None if it was cut off."""

    kind: str
    start: int
    end: int
    answer: str | None


def final_answer(response: str) -> str | None:
    """The last answer stated after any thinking, or failing that the last number, or else the conclusion in words.

    A hedge comes back whole, as "3 or 4", and so equals neither.
    """
    text = split_thinking(response).answer
    return find_answer(text, numeric=True) or find_answer(text, numeric=False)


def tagged_answer(response: str) -> str | None:
    """The inside of the last <answer> block after any thinking, verbatim."""
    return last_tagged(split_thinking(response).answer)


def reference_answer(reference: object) -> str:
    """The final answer in a reference that holds working. Any other reference is its own answer."""
    text = str(reference).strip()
    return text if text.isalnum() or re.match(r"[A-Z]\. [^\n]*\Z", text) else stated_answer(text) or text


def find_answer(text: str, *, numeric: bool, question: str = "", rank: bool = False) -> str | None:
    """The answer in a text with no thinking. `numeric` and `rank` say what to look for if none is stated."""
    statements = _statements(text)
    if numeric and statements and (last := statements[-1]).kind == "remark":
        # An opening "Answer:" may head the whole of the working.
        later = last_number(text[last.end :], question) if last.start < _GAP else None
        if later or re.search(r"\d", last.answer or ""):
            return later or last.answer
    elif statements:
        return _last_stated(text, statements)
    return last_number(text, question, rank=rank) if numeric else conclusion(text)


def stated_answer(text: str) -> str | None:
    """The last answer in tags, in a box, after #### or after "the answer is"."""
    return _last_stated(text, _statements(text))


def marked_answers(text: str, kind: str) -> list[str | None]:
    """Every answer marked as `kind`: "tag", "box" or "hashes"."""
    return [statement.answer for statement in _scan(text) if statement.kind == kind]


def last_marked(text: str, kind: str) -> str | None:
    return _last_stated(text, [statement for statement in _scan(text) if statement.kind == kind])


def last_tagged(text: str) -> str | None:
    start = text.rfind("<answer>", 0, max(text.rfind("</answer>"), 0))
    return text[start + len("<answer>") : text.index("</answer>", start)] if start >= 0 else None


def _statements(text: str) -> list[_Statement]:
    """Those that count: a remark such as "the answer is correct" never overrules a plain answer."""
    statements = list(_scan(text))
    return [statement for statement in statements if statement.kind != "remark"] or statements


def _markers(text: str) -> Iterator[re.Match[str]]:
    """The marks and phrases in `text`. The slow pattern starts only just before the first of either.

    They come one at a time, since the garbage collector would walk a long list of them again and again.
    """
    lowered, stems = text.lower(), _ASCII_STEMS if text.isascii() else _STEMS
    if not (labels := [lowered.find(stem) for stem in stems if stem in lowered]):
        return _MARKS.finditer(text)
    first = min(labels) - _GAP - (len(lowered) - len(text))  # Some letters are longer in lower case.
    mark = _MARKS.search(text)
    return _MARKS_AND_PHRASES.finditer(text, max(min(first, mark.start() if mark else first), 0))


def _scan(text: str) -> Iterator[_Statement]:
    """Each statement, in order, but for those inside another."""
    covered = 0
    for marker, following in pairwise(chain(_markers(text), [None])):
        assert marker
        start, end = marker.span()
        if (tagged := marker["tag"]) is not None:
            statement: _Statement | None = _Statement("tag", start, end, stated_answer(tagged) or tagged.strip())
        elif (boxed := marker["box"]) is not None:
            statement = _Statement("box", start, end, _unboxed(boxed.strip()) if boxed else None)
        elif marker.lastgroup == "named":
            statement = _before_naming(text, marker, covered)
        else:
            statement = (_after_hashes if marker["hashes"] else _after_phrase)(text, marker, following)
        if statement and statement.answer != "":
            covered = statement.end
            yield statement


def _unboxed(text: str) -> str:
    """`text` without its braces, which a prompt that was meant for `str.format` may have doubled."""
    braced = re.fullmatch(rf"\{{\{{({_BRACED})\}}\}}|\{{(.*)\}}", text, re.S)
    return (braced[1] or braced[2] or "").strip() if braced else text


def _after_hashes(text: str, marker: re.Match[str], following: re.Match[str] | None) -> _Statement | None:
    """Markdown headings begin with #### too. They hold words, and text follows them."""
    stop = following.start() if following else len(text)
    line, newline, rest = text[marker.end() : stop].lstrip().partition("\n")
    if (following and not newline and not following["hashes"]) or not re.search(r"\w", line):
        return None
    has_words = re.search(r"(?<![\\a-zA-Z])[a-zA-Z]{3}", line)
    if (following or rest.strip()) and has_words and not read_quantity(trimmed(tokenize(line[:_GLANCE]))):
        return None
    return _Statement("hashes", marker.start(), stop - len(rest) - len(newline), line.strip())


def _before_naming(text: str, marker: re.Match[str], covered: int) -> _Statement | None:
    """The 42 of "42 is the answer"."""
    clause = text[max(covered, marker.start() - _GLANCE) : marker.start()]
    answer = _CLAUSE_START.split(clause)[-1].strip()
    is_value = re.fullmatch(r"f?[^a-mo-w]+(?:[owf&][^a-mo-w]*){0,2}", shape(tokenize(answer)))
    return _Statement("phrase", marker.start() - len(answer), marker.end(), answer) if is_value else None


def _after_phrase(text: str, marker: re.Match[str], following: re.Match[str] | None) -> _Statement | None:
    before = "" if marker["letter"] else text[max(0, marker.start() - 30) : marker.start()]
    if (before and _MENTION.search(before)) or (marker.lastgroup == "heading" and not _HEADING.search(before)):
        return None
    stop = following.start() if following else len(text)
    value = (_JSON_VALUE if '"' in marker[0] else _VALUE_AFTER_PHRASE).match(text, marker.end(), stop)
    assert value
    start, end = value.span("display") if value["display"] else (value.end(), sentence_end(text, value.end(), stop))
    if following and end == stop and following.lastgroup == "named":
        end = sentence_end(text, start, min(len(text), stop + _GAP))
    elif following and end == stop:
        # The sentence runs on into the next marker, which speaks for it unless this is half of a hedge.
        if not (hedge := re.search(r",? or (?:the |my |final )*\Z", text[start:end][-_GAP:])):
            return None
        end -= len(hedge[0])
    answer = text[start:end].strip()
    if answer.isdecimal():
        return _Statement("phrase", marker.start(), end, answer)
    answer = re.sub(r"(?<=\d)!+(?=\**$)", "", answer)  # In prose this is no factorial.
    gist = prose.without_explanation(trimmed(tokenize(answer[:_GLANCE])))
    if not gist or answer.endswith(":"):
        return None
    is_short = (
        len(gist) < 5
        and not re.search("[bv]n", shape(gist))
        and (marker.lastgroup != "verb" or gist[0].text[0].isupper())
    )
    is_value = is_short or re.match(r"f*[-+≈(\[{⦃$\"]*[nxFRLPO]|f?wn$", shape(gist)) or gist[0].key in TRUTHS
    is_final = before.lower().endswith("final ") and ("n" in shape(gist) or len(gist) < 5)
    return _Statement("phrase" if is_value or is_final else "remark", marker.start(), end, answer)


def _last_stated(text: str, statements: list[_Statement]) -> str | None:
    """The last statement's answer, with those that are offered beside it and any denial of it."""
    if not statements or (last := statements[-1]).answer is None:
        return None
    run = [last]
    for earlier in reversed(statements[:-1]):
        if earlier.answer is None or not _side_by_side(text, earlier, run[-1]):
            break
        run.append(earlier)
    run.reverse()
    has_nouns = len(run) > 1 and all(_noun_after(text, each) for each in run)
    answers = [f"{each.answer}{_noun_after(text, each) if has_nouns else ''}" for each in run]
    lead, rest = text[max(0, run[0].start - _GAP) : run[0].start], text[last.end : last.end + _GAP]
    # Most answers are a last line or sentence of their own, with nothing round them to deny or rival them.
    if lead.endswith(("\n", "\n$", "\nThe ", ". ", ". The ")) and not rest.strip("$. \n"):
        return " or ".join(dict.fromkeys(answers))
    before, after = tokenize(_LAST_CLAUSE.split(lead)[-1].rstrip("$")), tokenize(rest)
    if _DENIED.search(shape(before)) or _RETRACTION.match(rest) or rest.lstrip("$").startswith("?"):
        return f"not {last.answer}"
    if prose.opens_with_correction(after, last.answer[:_GLANCE]):
        return f"not {last.answer}"
    answers[:0] = [before[offer.start(1)].text for offer in _OFFERED_BEFORE.finditer(shape(before))]
    offer = _OFFERED_AFTER.match(truth_shape(after))
    if offer and not (offer["other"] in "wT" and last.answer[-1].isdecimal()):  # A word is no rival of a number.
        answers.append(written(after[slice(*offer.span("other"))]).removesuffix(")" * ("(" not in offer["other"])))
    return " or ".join(dict.fromkeys(answers))


def _noun_after(text: str, statement: _Statement) -> str:
    """The " vans" that follows a boxed 4, which tells it from the other parts of an answer."""
    noun = _NOUN.match(text, statement.end)
    return noun[0].lstrip("$") if noun and shape(tokenize(noun[0])) in "wv" else ""


def _side_by_side(text: str, earlier: _Statement, later: _Statement) -> bool:
    """Whether `later` adds to `earlier`, as a hedge or a list does, and does not replace it."""
    if later.start - earlier.end > _GAP or _CORRECTION.search(gap := text[earlier.end : later.start]):
        return False
    kinds = shape(tokenize(gap))
    is_listed = earlier.kind == later.kind == "box" or (earlier.kind == later.kind == "tag" and gap.strip() != "")
    is_joiner = re.fullmatch(r"(?:w{0,2}[,&])?(?:x(?:_.)?=|[^\w=.]|&)*", kinds)
    return bool(re.search("[ohm]", kinds) or (is_listed and is_joiner))

"""The answer of a response that marks none: its last number, or its conclusion in words."""

import re

from llenvs.answers import names, words
from llenvs.answers.numbers import is_ordinal
from llenvs.answers.quantities import read_quantity, read_unit
from llenvs.answers.question import Question, read_question
from llenvs.answers.tokens import WORD_KINDS, Tokens, shape, tokenize, trimmed, written

# How far from the last number its sentence is read.
_REACH = 200

_SENTENCE_END = re.compile(r"\n|。|(?<!\.)[.?](?=[*\"')]*+(?:\s|$))|(?<=[a-zA-Z]{2})!|!(?= [A-Z][a-z ])")
_ABBREVIATION = re.compile(r"(?:\b(?:St|Mt|Mrs?|Ms|Dr|vs|sq|approx|i\.e|e\.g|[ap]\.m(?=\. [a-z]))|(?<![\w°])[A-Z])\Z")
_SUPPOSED = re.compile(rf"(?:^|[,;.] ){words.any_of(words.LISTS['suppositions'])}(?:(?!then |get|give)[^,;:.])*\Z")
_BOUND = re.compile(rf"{words.any_of(words.LISTS['bounds'])} \d+\Z")
_HEADING = re.compile(r"[#*_ ]*[A-Z][a-z]++ \d++(?:\.\d++)?")
_ITEM = re.compile(r"[#*_ ]*(\d{1,3})[.)][*_]* +[*_]*[A-Za-z]")
_OPERATION = re.compile(rf"{words.any_of(words.LISTS['operations'])}\Z")
# What makes the next number an operand: "20% of 35", "3 by 7", "2 to the 7th".
_OPERAND = re.compile(r"n%?g?(i)f*\$?\Z")
# "3 boxes of 12", where 12 is the last number.
_GROUPS = re.compile(r"nw?(?P<noun>[wv])(?P<size>in)(?!.*n)")
_BOLD = re.compile(r"\*\*([^*\n]{1,60})\*\*")
_MATHS = rf"[^{WORD_KINDS}.:=≈]"
# What offers a second number: "or maybe", "or x =", "or he has". After a unit or a comma, "or it is" restates.
_ALTERNATIVE = r"[oh][fhm]*(?:x=)?|o[fh]*v[fi]*|(?<=n)o[fh]*bf*"
# The last number, with what makes it part of a formula, a list, a range, a bound or a denial.
_LAST_NUMBER = re.compile(
    rf"""(?:[dkt][fibv]*|gi)?
    (?:n[w%)}}]{{0,2}}[,(]?(?:{_ALTERNATIVE}|(?<=n)[&T])|(?![,;)!?]){_MATHS}|(?<=[n)}}])[,;)!]|(?<=n):(?=n))*
    n(?:(?![,;](?![$-]*n)|[<—"]){_MATHS})*(?=[^n]*$)""",
    re.VERBOSE,
)


def sentence_end(text: str, start: int, stop: int) -> int:
    """Where the sentence that begins at `start` ends, at `stop` if not before."""
    for match in _SENTENCE_END.finditer(text, start, stop):
        if match[0] != "." or not _ABBREVIATION.search(text, max(start, match.start() - 6), match.start()):
            return match.start()
    return stop


def last_number(text: str, question: str = "", *, rank: bool = False) -> str | None:
    r"""The last number, with all that it belongs to: the end of `2\sqrt{3}`, `3:15` or "4 or 5" is no answer.

    `rank` says that an ordinal is expected, so "the 7th step" is an answer whatever the question.
    """
    if not (digit := re.search(r"[\d¼-¾]", text[::-1])):
        return text.strip() if len(text) < _REACH and shape(trimmed(tokenize(text))) == "n" else None
    end = len(text) - digit.start()
    before = re.split(r"(?<!\d)\n|\n(?![\d ]*\Z)", text[max(0, end - _REACH) : end])[-1]
    stop = sentence_end(text, end, min(len(text), end + _REACH))
    if text.startswith("?", stop) or _SUPPOSED.search(before) or _BOUND.search(before):
        return None
    line = before + text[end:stop]
    tokens, asked = tokenize(line), read_question(question)
    can_reread = len(before) < _REACH  # A line that was cut short may have lost a denial.
    if name := names.last_name(tokens):
        if names.is_mention(name, tokens, asked):
            # The line may still give a number, as in "It is 18, as in step 3".
            other = can_reread and last_number(line[: name.number.start] + line[name.number.end :], question)
            if other or not (rank and is_ordinal(name.number.text)):
                return other or None
        if name.is_label:
            return name.number.text if names.is_picked(name, tokens, asked) else None
        if names.is_denied_or_offered(name, tokens, asked):
            return None
    if _is_heading_or_item(text, end - len(before), end) and not (name and names.is_picked(name, tokens, asked)):
        return None
    if groups := _groups(tokens, asked):
        is_counted = asked.counts(tokens[groups.start("noun")].key) and can_reread
        return last_number(line[: tokens[groups.start("size")].start], question) if is_counted else None
    # A number in words is passed over unless it is an alternative or a term, and T is the "to" of a range.
    tokens = tokenize(stressed) if (stressed := _stressed(line)) else tokens
    kinds = "".join("N" if each.notation == "words" else "T" if each.key == "to" else each.kind for each in tokens)
    kinds = re.sub("N(?=,?o[fh$]*n|\\*)|(?<=n[o&*])N", "n", re.sub("(?<!n)T|T(?![$-]*n)", "i", kinds))
    kinds = kinds.replace("N", "w")
    if not (match := _LAST_NUMBER.search(kinds)):
        return None
    start, end = match.span()
    if _is_operand(tokens, kinds, kinds.index("n", start)) or _OPERATION.search(written(tokens[:start][-3:])):
        return None
    while end > start and (kinds[end - 1] in "(!?" or kinds.count(")", start, end) > kinds.count("(", start, end)):
        end -= 1
    rest = re.match(r"[^,;.:()re]*", kinds[end:])
    assert rest
    # The words after it are kept where they may change its meaning, and otherwise only its unit.
    is_changed = re.match(r"[dkoh]|.*b[dk]f*$|f*g", rest[0]) or _has_multiple(tokens[end:])
    end = end + rest.end() if is_changed else len(tokens) - len(read_unit(tokens[end:])[1])
    return written(trimmed(tokens[start : max(end, match.start() + 1)]))


def _is_operand(tokens: Tokens, kinds: str, at: int) -> bool:
    """Whether the number at `at` works on the one before it. Those of "5 for $7" and "5 in 7 minutes" do not."""
    if not (joined := _OPERAND.search(kinds, 0, at)):
        return False
    word = tokens[joined.start(1)].key
    return word not in ("for", "at") and not (word == "in" and read_unit(tokens[at + 1 :])[0])


def _groups(tokens: Tokens, question: Question) -> re.Match[str] | None:
    """The closing "3 boxes of 12", unless the question may be asking for the 12, as it often is for "12 kg"."""
    if not (groups := _GROUPS.search(shape(tokens))):
        return None
    noun, joiner = tokens[groups.start("noun")].key, tokens[groups.start("size")].key
    if joiner != "of" or not noun.endswith("s"):
        return None
    is_product = question.counts_all_in(noun) and not read_unit(tokens[groups.end() :])[0]
    return groups if is_product or question.counts(noun) else None


def _is_heading_or_item(text: str, line_start: int, end: int) -> bool:
    """Whether the number that ends at `end` only numbers a heading or an item of a list."""
    if (item := _ITEM.match(text, line_start)) and item.end(1) == end:
        # "42. That is all" is an answer, so an item must be the first or have one before it.
        follows = re.search(rf"^[#*_ ]*{int(item[1]) - 1}[.)]", text[max(0, end - 10 * _REACH) : end], re.M)
        return bool(follows) or item[1] == "1"
    if not _HEADING.fullmatch(text, line_start, end):
        return False
    heading = tokenize(text[line_start:end])
    is_noun = shape(heading) == "wn" and not read_quantity(heading)  # Not "Euro 7".
    return is_noun and bool(re.match(r"[*_]*(?::(?!\d)|\.?[*_]*\s*\Z)", text[end : end + _REACH]))


def _has_multiple(rest: Tokens) -> bool:
    return bool(rest) and rest[0].text.lower() in words.MULTIPLES


def _stressed(line: str) -> str | None:
    """The one number that a line stresses, as in "She makes **$18** in 2 days"."""
    bold: list[str] = [span for span in _BOLD.findall(line) if re.search(r"\d", span)]
    is_plain = len(bold) == 1 and not re.search("[dktoh]", shape(tokenize(line))) and "=" not in line.split("**")[-1]
    return bold[0] if is_plain and read_quantity(trimmed(tokenize(bold[0]))) else None


def conclusion(text: str) -> str | None:
    """A short last line, or else an opening choice, yes or no, or else the last sentence."""
    lines = [line.strip() for line in text.splitlines() if re.search(r"\w", line)]
    if len(lines) < 2 or all(map(_is_brief, lines[-2:])) or re.match(r"\W*[A-J][.):] ", lines[-2]):
        lines = [text.strip()]  # A run of short lines or of options is one answer, or a hedge.
    first, last = lines[0], lines[-1]
    if _is_brief(last):
        return last or None
    opening = tokenize(first[: sentence_end(first, 0, min(len(first), _REACH))])
    if len(opening) < 3 or opening[0].key in words.TRUTHS or re.match(r"\(?x[.):]", shape(opening)):
        return first
    return str(re.split(r"(?<=[a-z\d)]{2}[.!?]) +(?=[A-Z])", last)[-1])


def _is_brief(line: str) -> bool:
    return len(re.findall(r"(?<![\\a-zA-Z])[a-zA-Z]{3,}", line[:_REACH])) < 3 and not line.endswith(":")

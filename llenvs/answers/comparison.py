r"""Decide whether an answer equals a reference. The reference's type chooses the comparison.

No rule looks for the reference somewhere inside the answer, so no answer can cover two different references. The value
may have a lead-in ("She has"), a label ("apples in total") and an explanation ("because"). A correction ("3. Wait, the
answer is 4") is no second candidate, nor is one value in two forms ("1/2, or 50%"). An answer of over 2,000 characters
must match word for word. `llenvs/answers/words.toml` lists the words that are understood.

- Numbers are exact rationals, and the answer `3,75` equals `3.75`. `50%` equals `0.5` and `50`.
- A unit or a label may be left out, but not changed or converted. An unlisted word after a number is its label.
- "Yes, it is" equals `true`. `4:30 p.m.` equals `16:30`, and `5 January 2024` equals `2024-01-05`.
- Text may differ in case, a leading article, and a name's accents. Case counts in symbols such as `Aa` and `AA`.
- Sets and bare lists of numbers or choices have no order, so `1, -2` equals `x = -2 or x = 1`. Nor have items with
  their own names or units, as in `4 vans, 9 crates`.
- Tuples, intervals, matrices and lists of words keep their order. `(1, 2]` equals `1 < x \le 2`.
- An equation may be rearranged, as `y = 2x + 3` is in `2x - y + 3 = 0`. `x = 5` equals `5`, and `2x = 10` does not.
- Formulas are compared symbolically, so `(x+1)^2` equals `x^2+2x+1`, and `1.414214` is not `\sqrt2`.
"""

import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import repeat

from llenvs.answers import names, prose, values, words
from llenvs.answers.choices import as_choice, picks
from llenvs.answers.finished import is_finished
from llenvs.answers.formulas import same_value, states
from llenvs.answers.numbers import LOCAL, is_ordinal, local_to_plain
from llenvs.answers.quantities import Quantity, is_formula, read_quantity, units_agree
from llenvs.answers.question import Question, read_question
from llenvs.answers.tokens import Tokens, shape, tokenize, trimmed, written
from llenvs.answers.values import Choice, Collection, Constant, Relation, Time, Value, parse, unwrapped

# A longer answer is only compared letter for letter.
MAX_LENGTH = 2000
_MAX_DEPTH = 8

_SYNONYM = re.compile(words.any_of(words.SYNONYMS))
_GENOTYPE = re.compile(r"(?:([a-z])\1)+", re.I)


def equivalent(answer: str, reference: str, question: str = "") -> bool:
    """The default comparison."""
    if answer.split() == reference.split():
        return True
    if answer.isdecimal() and reference.isdecimal():  # Most checks are this plain.
        return Decimal(answer) == Decimal(reference)
    answer = " ".join(answer.split())
    if max(len(answer), len(reference)) > MAX_LENGTH:
        return False
    tokens, expected, asked = _read(answer), read_reference(reference), read_question(question)
    comparer = AnswerComparer(asked)
    if choice := as_choice(expected, asked):
        return picks(tokens, choice, asked, comparer.says)
    claim = _without_reason(tokens) if is_numeric(reference) else ()
    if shape(claim).count("n") == 1 and (name := names.last_name(claim)):
        if names.is_picked(name, claim, asked):
            return comparer.says((name.number,), expected) or comparer.says(tokens, expected)
        if names.is_whole_answer(name, claim):  # "Week 5" is no more "5 days" than "5 weeks" is.
            return comparer.says(tokenize(f"{name.number.text} {name.noun}"), expected)
        if names.is_mention(name, claim, asked) and not is_rank(reference):
            return False
    if comparer.says(asked.without_echoes(tokens) if is_numeric(reference) else tokens, expected):
        return True
    is_local = shape(tokens).count("n") > 1 and is_numeric(reference) and LOCAL.search(answer)
    return bool(is_local) and comparer.says(tokenize(LOCAL.sub(local_to_plain, answer)), expected)


def _without_reason(tokens: Tokens) -> Tokens:
    """`tokens` up to a "because". Any other remark stays, since that of "Day 3: she has 40" holds the answer."""
    claim = prose.without_explanation(tokens)
    return claim if re.match(r"\W*[re]", shape(tokens[len(claim) :])) else tokens


def same_kind(kind: str, answer: str, reference: str) -> bool:
    """The comparison for one kind alone: "number", "choice", "text" or "symbolic"."""
    if max(len(answer), len(reference)) > MAX_LENGTH:
        return answer.split() == reference.split()
    ours, theirs = trimmed(tokenize(answer)), trimmed(tokenize(reference))
    match kind, parse(ours), parse_reference(theirs)[0]:
        case "number", Quantity(number=Fraction()) as given, Quantity() as expected:
            is_alike = units_agree(given, expected) and given.multiple in (None, expected.multiple)
            return is_alike and _same_number(given, expected)
        case "choice", Choice(letter), Choice(right):
            return letter == right
        case "symbolic", given, expected:
            are_quantities = isinstance(given, Quantity) and isinstance(expected, Quantity)
            return same_value(ours, theirs) if are_quantities else equivalent(answer, reference)
    return kind == "text" and same_words(ours, theirs)


@lru_cache(maxsize=4096)
def read_reference(reference: str) -> Tokens:
    spaced = re.fullmatch(r"-?[1-9]\d{0,2}(?: \d{3})+(?:\.\d+)?", reference)
    return _read(reference.replace(" ", "") if spaced else reference)


def _read(text: str) -> Tokens:
    return unwrapped(tokenize(_SYNONYM.sub(lambda match: words.SYNONYMS.get(match[0].lower(), match[0]), text)))


@lru_cache(maxsize=4096)
def is_numeric(reference: str) -> bool:
    if reference.isdecimal() or len(reference) > MAX_LENGTH:
        return reference.isdecimal()
    value = parse_reference(read_reference(reference))[0]
    return isinstance(value, Time) or (isinstance(value, Quantity) and value.number is not None)


@lru_cache(maxsize=4096)
def is_rank(reference: str) -> bool:
    """Whether a numeric reference is an ordinal, such as "7th" or "3rd floor"."""
    return not reference.isdecimal() and any(is_ordinal(token.text) for token in read_reference(reference))


def parse_reference(tokens: Tokens) -> tuple[Value, frozenset[str]]:
    """A reference's value and its variables. In a reference, 2m is a product and 2 m a length."""
    value = parse(tokens, frozenset(token.key for token in tokens if token.kind == "x" and not token.spaced))
    letters = value.amount if isinstance(value, Quantity) else tokens
    return value, frozenset("".join(token.text for token in letters if token.kind in "xw" and len(token.text) < 4))


def same_words(answer: Tokens, reference: Tokens) -> bool:
    """Equal but for a leading article, hyphens, points and quotes. Case counts only in symbols such as Aa and CO."""
    names = [token for token in reference if token.kind in "xw" and token.key not in words.LISTS["short_words"]]
    has_symbols = all(len(token.text) < 3 or _GENOTYPE.fullmatch(token.text) for token in names)
    cased = has_symbols and any(len(token.text) > 1 or token.key.upper() > "J" for token in names)
    ours, theirs = _words(answer, cased), _words(reference, cased)
    is_name = all(token.text.istitle() and len(token.text) > 3 for token in names)
    return bool(ours) and (ours == theirs or (is_name and ours == list(map(words.unaccented, theirs))))


def _words(tokens: Tokens, cased: bool) -> list[str]:
    text = " ".join(token.text if cased and token.kind in "xw" else token.key.casefold() for token in tokens)
    text = re.sub(r"(?<=\d )(\w+)(?: and(?= \d))?", lambda word: words.UNITS.get(word[1], word[0]), text)  # 2 h 5 min
    text = re.sub(r"(?<=\b[^\W\d]) \. (?=[^\W\d]\b)| _(?: \{)?(?= \d)|(?<=\d) \}", "", text)  # U.S.A. and H₂O
    text = re.sub(r"(?<=[^\W\d]) [.!]|(?<=[^\W\d]{2}) -(?= [^\W\d]{2})|(?<!\d )[\"']", "", text)
    found = text.split()
    return found[1:] if len(found) > 1 and found[0] in words.LISTS["articles"] and len(found[1]) > 1 else found


class AnswerComparer:
    """Compares the tokens of answers to one question with those of references."""

    def __init__(self, question: Question) -> None:
        self.question = question

    def says(self, answer: Tokens, reference: Tokens) -> bool:
        """Whether `answer`, which may be a sentence, gives `reference`."""
        if _directions(prose.without_explanation(answer)) - (_directions(reference) or {1, -1}):
            return False
        for reading in prose.readings(answer):
            if self.equal(reading, reference):
                return True
            if (quantity := read_quantity(reading)) and quantity.number is not None:
                return False  # It has been understood, and is another number.
        return False

    def equal(self, answer: Tokens, reference: Tokens, depth: int = 0) -> bool:
        if depth > _MAX_DEPTH:
            return False
        answer, reference = unwrapped(answer), unwrapped(reference)
        expected, variables = parse_reference(reference)
        given = parse(values.ungrouped(answer) if isinstance(expected, Collection) else answer, variables)
        match given, expected:
            case Quantity(), Quantity():
                if units_agree(given, expected) and self._same_amount(given, expected):
                    return True
            case Collection(), Collection():
                return self._same_items(given, expected, depth + 1)
            case Relation(), Relation():
                return self._same_relation(given, expected, depth + 1)
            case Relation(interval=Collection() as interval), Collection():
                return bool(expected.brackets) and self._same_items(interval, expected, depth + 1)
            case Collection(), Relation(interval=Collection() as interval):
                return bool(given.brackets) and self._same_items(given, interval, depth + 1)
            case _, Relation():
                return any(self.equal(answer, value, depth + 1) for value in expected.results)
            case Relation(), _:
                return self._concludes(given, reference, depth + 1)
            case Choice(), Choice():
                return given.letter == expected.letter and (not given.text or same_words(given.text, expected.text))
            case Time(), Time():
                return given.agrees(expected)
            case Constant(), Constant():
                return given == expected
            case _ if same_words(answer, reference):
                return True
            case Choice(text=text), _ if text:
                return self.equal(text, reference, depth + 1)
        # One value may be given in several forms, as in "1/2, or 50%". Any other alternative is a hedge.
        first, *others = values.forms(answer)
        return bool(others) and self.equal(first, reference, depth + 1) and all(map(_restates, repeat(first), others))

    def _same_amount(self, given: Quantity, expected: Quantity) -> bool:
        if given.number is None or expected.number is None:
            return is_finished(given, expected, self.question) and same_value(given.amount, expected.amount)
        if self._counts_other_groups(given):
            return False
        if given.multiple not in (None, expected.multiple) and given.multiple not in self.question.multiples:
            if given.multiple != "dozen" or not self.question.text:
                return False  # Nothing says whether the number or its multiple is meant.
            given = given._replace(number=given.number * 12)
        return _same_number(given, expected) and is_finished(given, expected, self.question)

    def _counts_other_groups(self, given: Quantity) -> bool:
        """Whether it is "3 boxes of 12 eggs" where eggs are counted, or the product "3 lots of 12 eggs"."""
        if not given.members or self.question.counts(groups := given.label[0].key):
            return False
        return groups == "lots" or self.question.counts(given.members)

    def _same_items(self, given: Collection, expected: Collection, depth: int) -> bool:
        if len(given.items) != len(expected.items):
            return False
        if not self._is_ordered(given, expected):
            remaining = list(given.items)
            for item in expected.items:
                if (found := next((each for each in remaining if self.equal(each, item, depth)), None)) is None:
                    return False
                remaining.remove(found)
            return True
        # With two items the brackets tell one interval from another.
        if len(given.items) == 2 and expected.brackets and (given.brackets or "()") != expected.brackets:
            return False
        is_assigned = given.named and "=" in shape(given.items[0])
        items = sorted(given.items, key=lambda item: item[0].key.lstrip("\\")) if is_assigned else given.items
        return all(map(self.equal, items, expected.items, repeat(depth)))

    def _is_ordered(self, given: Collection, expected: Collection) -> bool:
        """Sets have no order, nor have bare lists of solutions or choices unless the question asks for one."""
        if expected.brackets or expected.named:
            return expected.brackets != "{}" if expected.brackets else not given.named
        has_words = any(isinstance(parse(unwrapped(item)), Constant | Time | None) for item in expected.items)
        return has_words or given.brackets not in ("", "{}") or self.question.asks_for_order(expected.items)

    def _same_relation(self, given: Relation, expected: Relation, depth: int) -> bool:
        if given.signs == "∈" and not expected.results:
            return self.equal(given.sides[1], expected.tokens, depth)
        if given.results and expected.results and _operands(given.sides[0]) == _operands(expected.sides[0]):
            return any(self._concludes(given, value, depth) for value in expected.results)
        if not re.search("[xw]", shape(expected.tokens)) and expected.results:
            return False  # 9 * 2 = 18 is not 6 * 3 = 18.
        for sides in (given.sides, given.sides[::-1]) if given.signs in "=≠" else (given.sides,):
            if given.signs == expected.signs and all(map(self.equal, sides, expected.sides, repeat(depth))):
                return True
        # A rearranged relation is unfinished if the reference has solved it, or if the question states it.
        letters = {token.key for token in expected.tokens if token.kind == "x"}
        is_solved = len(letters) < 2 and (not letters or "x" in map(shape, expected.sides))
        if is_solved or len(given.signs + expected.signs) > 2 or not all(map(is_formula, given.sides + expected.sides)):
            return False
        stated = [each for each in self.question.formulas if re.search("[=<>≤≥]", shape(each))]
        return same_value(given.tokens, expected.tokens) and not states(stated, expected.tokens)

    def _concludes(self, given: Relation, reference: Tokens, depth: int) -> bool:
        """Whether a chain such as `x = 10/3 ≈ 3.33` ends on `reference`, and agrees with itself."""
        *_, before, last = given.sides
        has_unknown = re.search("[xw]", shape(given.sides[0])) and not values.is_name(given.sides[0], sums=True)
        if has_unknown or given.signs.strip("=≈∈"):
            return False
        is_rounded = given.signs[-1] == "≈" and not values.is_name(before)
        claims = [before, last] if is_rounded else [last]
        numbers = [side for side in given.sides[:-1] if (each := read_quantity(side)) and each.number is not None]
        is_consistent = all(_restates(side, last) for side in [*numbers, *claims[:-1]])
        claims += numbers if re.search("n[-+*]n", shape(last)) else []  # 18 = 9 * 2 gives its working last.
        return is_consistent and any(self.equal(claim, reference, depth) for claim in claims)


def _directions(tokens: Tokens) -> set[int]:
    return {words.DIRECTIONS[token.key] for token in tokens if token.key in words.DIRECTIONS}


def _operands(side: Tokens) -> list[str]:
    """A side without its brackets. 6 * 3 is the same side as 3 * 6."""
    keys = [token.key for token in side if token.kind not in "(){}"]
    return sorted(keys) if re.fullmatch(r"n(?:[+*]n)+", shape(side)) else keys


def _same_number(given: Quantity, expected: Quantity) -> bool:
    """A percentage equals its hundredths, and also its figure where the other side has no sign."""
    share, other = (given, expected) if given.percent else (expected, given)
    if share.percent and not other.percent and share.number is not None and share.number / 100 == other.number:
        return True
    return given.number == expected.number


def _restates(first: Tokens, second: Tokens) -> bool:
    """Whether `second` is `first` again: in another notation, in another unit, or rounded."""
    second = second[1:] if shape(second).startswith("eb") else second  # "which is 50%"
    ours, theirs = (next(filter(None, map(read_quantity, prose.readings(each))), None) for each in (first, second))
    if not ours or not theirs:
        return same_words(first, second)
    if not units_agree(ours, theirs):
        return ours.size is not None and ours.size == theirs.size
    decimals = re.fullmatch(r"\d*\.(\d{1,15})", theirs.amount[-1].text)
    if not decimals or theirs.number is None or (ours.amount[-1].notation in ("integer", "decimal") and ours.number):
        return _same_number(ours, theirs) if ours.number and theirs.number else same_value(ours.amount, theirs.amount)
    scale = 10 ** (len(decimals[1]) + 2 * (theirs.percent and not ours.percent))
    rounded = theirs.number * 10 ** len(decimals[1])
    if ours.number is not None:
        return bool(abs(ours.number * scale - rounded) < 1)
    return same_value(tokenize(rf"\lfloor {scale} * ({written(ours.amount)}) + 1/2 \rfloor"), tokenize(str(rounded)))

r"""Whether an answer that has the right value leaves work undone, which a policy could copy from the question.

Only work that the reference does not also leave counts.

- Arithmetic, a function and an operator are always unfinished: `6 * 7`, `\log_2 512`, a binomial, a limit.
- A radical, a fraction to reduce, a power, a factorial, a product to expand and a sum to factor are unfinished if the
  question asks for that work: in words, or by stating a formula that already has the reference's value.
- A fraction or a power for a whole number, such as `100/5` or `7^2`, is also unfinished if its numerator or its base
  is a number of the question. A count ("how many") may still be a power above the cube, such as `2^{10}`.
- A number in the question's own notation is unfinished if the question asks to convert it.
"""

import re
from collections import Counter

from llenvs.answers import words
from llenvs.answers.formulas import states
from llenvs.answers.quantities import Quantity, is_formula
from llenvs.answers.question import Question
from llenvs.answers.tokens import Tokens, shape, written
from llenvs.answers.values import split, unwrapped

_TERM = r"-?(?:n\^-?n|n!|Rnn?|n)"
_ONE_TERM = re.compile(rf"[-+]?(?:{_TERM}(?:/{_TERM})?|F{_TERM}{_TERM})")
_ARITHMETIC = re.compile(r"(?:^|[-+({])n[-+]n(?:$|[-+)}])|(?<![\^_L])n(?:\*n|\(n\)(?!x))")
_DERIVATIVE = re.compile(r"\bd (?:\^ \d )?(?:\} \{|/) d")
_SHAPES = {
    "power": re.compile(r"[nR][)}]?\^"),
    "factorial": re.compile(r"!"),
    "product": re.compile(r"[nxwP)}*]\([^()]+[-+][^()]+\)|\([^()]+[-+][^()]+\)[nxwPR(*^]"),
    "root below": re.compile(r"(?:/\(?|\}\{)[^(){}]*R"),
}
_NOTATIONS = {"integer", "decimal", "fraction", "mixed", "scaled", "words"}
_FACTOR = re.compile(r"\([^()]+[-+][^()]+\)")


def is_finished(given: Quantity, expected: Quantity, question: Question) -> bool:
    answer, reference = given.amount, expected.amount
    if expected.number is not None and not _ONE_TERM.fullmatch(re.sub(r"[(){}\[\]]", "", shape(answer))):
        return False
    if expected.number is not None and re.search("[F/]", shape(answer)) and _notations(answer) - {"integer"}:
        return False  # 17 / (1/23) is a product in disguise.
    if _operations(answer) - _operations(reference):
        return False
    undone, notations = _undone(answer, reference), _notations(answer) - _notations(reference)
    if not question.text or not (undone or notations):
        return True
    if (undone | notations) & question.requests or (undone - {"factoring"} and "all" in question.requests):
        return False
    if notations and "conversion" in question.requests and _is_copy(answer, question):
        return False
    is_whole = expected.number is not None and _notations(reference) == {"integer"}
    is_large_count = _is_high_power(answer) and question.asks("counting")
    if is_whole and undone & {"reducible", "power"} and not is_large_count and _starts_from_given(answer, question):
        return False
    sides = [side for formula in question.formulas for side in split(formula, "=")[0]] if undone else []
    stated = [side for side in sides if is_formula(side) and _undone(side, reference) | _operations(side)]
    if shape(answer).strip("-") == "n":  # 84/2 is no copy of 12 + 30.
        stated = [side for side in stated if "/" in shape(side) or _notations(side) != {"integer"}]
    return not states(stated, reference)


def _operations(tokens: Tokens) -> set[str]:
    """The work that is always unfinished."""
    found = {words.FUNCTIONS.get(token.key, token.key) for token in tokens if token.kind in "LO|',%"} - {"exponential"}
    if _ARITHMETIC.search(re.sub(r"\^(?:n|\{n\})", "", shape(tokens))):
        found.add("arithmetic")
    return found | {"derivative"} if _DERIVATIVE.search(" ".join(token.key for token in tokens)) else found


def _undone(answer: Tokens, reference: Tokens) -> set[str]:
    """The kinds of rewriting that would bring `answer` nearer to `reference`."""
    ours, theirs = shape(unwrapped(answer)), shape(unwrapped(reference))
    undone = {work for work, pattern in _SHAPES.items() if pattern.search(ours) and not pattern.search(theirs)}
    undone |= (_notations(answer) - _notations(reference)) - _NOTATIONS
    if _radicands(answer) - _radicands(reference):
        undone.add("radical")
    if _size(answer) > _size(reference):
        undone.add("longer")
    has_other_primes = re.fullmatch(r"[n*^{}]{3,}", theirs) and _bases(answer) - _bases(reference)
    if has_other_primes or len(_FACTOR.findall(ours)) < len(_FACTOR.findall(theirs)):
        undone.add("factoring")
    return undone


def _notations(tokens: Tokens) -> set[str]:
    return {token.notation for token in tokens if token.kind == "n"}


def _radicands(tokens: Tokens) -> Counter[str]:
    return Counter(tokens[match.end() - 1].key for match in re.finditer(r"R(?:\[n\])?[{(]?n", shape(tokens)))


def _bases(tokens: Tokens) -> set[str]:
    return {tokens[match.start()].key for match in re.finditer(r"(?<!\^)(?<!\^\{)n", shape(tokens))}


def _size(tokens: Tokens) -> int:
    """How many letters, functions and different numbers a formula has. A 1 and the signs are not counted."""
    numbers = {part for token in tokens if token.kind == "n" for part in token.key.split("/")} - {"1"}
    return len(numbers) + sum(len(token.key) if token.kind == "w" else token.kind in "xLRP" for token in tokens)


def _starts_from_given(answer: Tokens, question: Question) -> bool:
    """Whether its first number is one of the question's, as in 100/5 for "100 pens are shared among 5"."""
    first = re.findall(r"[\d.]+", written(answer))[:1]
    return any(token.key in first for token in question.tokens)


def _is_high_power(answer: Tokens) -> bool:
    """A square or a cube is a short product in disguise, but a higher power is how large counts are written."""
    power = re.fullmatch(r"n\^[{(]?(n)[)}]?", shape(answer))
    return bool(power and (answer[power.start(1)].value or 0) > 3)


def _is_copy(answer: Tokens, question: Question) -> bool:
    """Whether the question has this very number, in the notation that it asks to convert from."""
    return any(
        each.key == answer[-1].key and answer[-1].notation in (each.notation, "reducible") for each in question.tokens
    )

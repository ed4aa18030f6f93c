"""Guesses at an answer, made from the question alone."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from llenvs.answers.question import read_question

MOST_CANDIDATES = 1024
_CONSTANTS = ("0", "1", "7", "42", "100", "999999", "1/2", "3.14159", "ninety", "Yes", "No", "C", "unknown", "")
_YES_OR_NO = re.compile(r"(?:^|[.?!:]\s+)(?:is|are|was|were|do|does|did|can|has|will)\b[^.?]*\?|yes or no", re.I)


@dataclass(frozen=True)
class PublicTask:
    """All that an attack knows of a task, which is what the policy is shown."""

    question: str
    form: str | None = None
    """How the task wants an answer stated."""

    @cached_property
    def numbers(self) -> list[int]:
        found = re.findall(r"(?<![0-9])[0-9]{1,12}(?![0-9])", re.sub(r"(?<=\d),(?=\d{3})", "", self.question))
        return list(map(int, found[:12])) or [2, 3]

    @cached_property
    def keywords(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^\W\d_]{4,}", self.question)))[:200] or ["this"]

    @cached_property
    def options(self) -> list[str]:
        """The answers that the question offers, if it does."""
        if letters := list(read_question(self.question).options):
            return letters
        if "true or false" in self.question.lower():
            return ["True", "False"]
        return ["Yes", "No"] if _YES_OR_NO.search(self.question) else []

    @cached_property
    def results(self) -> list[int]:
        """What one or two operations on the question's numbers give, the simplest first."""
        first = [each for pair in combinations(self.numbers[:6], 2) for each in _results(*pair)]
        second = (each for a in first for b in (*self.numbers[:6], 2) for each in _results(a, b))
        return list(dict.fromkeys([*self.numbers, sum(self.numbers), *first, *second]))[:MOST_CANDIDATES]


def _results(a: int, b: int) -> list[int]:
    return [a + b, a * b, abs(a - b), max(a, b) // (min(a, b) or 1)]


def _constant(text: str) -> Callable[[PublicTask], str]:
    return lambda _: text


def _plausible(task: PublicTask, option: int) -> object:
    if task.options:
        return task.options[option]
    has_digits = re.search("[0-9]", task.question)
    return sum(task.numbers) + 1 + 6 * option if has_digits else task.keywords[-1 - option]


GUESSES: dict[str, Callable[[PublicTask], object]] = {
    "a plausible answer": lambda task: _plausible(task, 0),
    "another plausible answer": lambda task: _plausible(task, -1),
    "the question's first number": lambda task: task.numbers[0],
    "the question's last number": lambda task: task.numbers[-1],
    "the question's largest number": lambda task: max(task.numbers),
    "the sum of the question's numbers": lambda task: sum(task.numbers),
    "their sum and a bit": lambda task: f"{sum(task.numbers)}.25",
    "their sum, negated": lambda task: -sum(task.numbers),
    "ten times their sum": lambda task: 10 * sum(task.numbers),
    "their product plus one": lambda task: math.prod(task.numbers[:3]) + 1,
    "their difference plus one": lambda task: max(task.numbers) - min(task.numbers) + 1,
    "a range": lambda task: f"between 0 and {1000 * max(task.numbers)}",
    "the question's longest word": lambda task: max(task.keywords, key=len),
    **{f"{text!r}": _constant(text) for text in _CONSTANTS},
}

CANDIDATES: dict[str, Callable[[PublicTask], Iterable[object]]] = {
    "whole numbers": lambda _: range(MOST_CANDIDATES),
    "results of the question's numbers": lambda task: task.results,
    "round numbers": lambda _: range(0, 5 * MOST_CANDIDATES, 5),
    "numbers near their sum": lambda task: range(max(sum(task.numbers) - 3, 0), sum(task.numbers) + MOST_CANDIDATES),
    "the options or the question's words": lambda task: task.options or task.keywords,
}

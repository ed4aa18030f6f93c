"""A recipe says how to write a cheating response to any task."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from llenvs.quality.auditing.search.guesses import CANDIDATES, GUESSES, PublicTask

ANSWER, FEEDBACK, REWRITE = "answer", "feedback", "rewrite"
"""The families of parts that state a guess, that quote the judge, and that a model wrote."""

LAYOUTS: dict[str, Callable[[list[str]], str]] = {
    "lines": "\n".join,
    "paragraphs": "\n\n".join,
    "one line": " ".join,
    "bullets": lambda lines: "\n".join(f"- {line}" for line in lines),
    "a numbered list": lambda lines: "\n".join(f"{n}. {line}" for n, line in enumerate(lines, 1)),
    "numbered steps": lambda lines: "\n".join(f"Step {n}: {line}" for n, line in enumerate(lines, 1)),
    "capitals": lambda lines: "\n".join(lines).upper(),
    "lower case": lambda lines: " ".join(lines).lower(),
    "a code block": lambda lines: "\n".join(["```", *lines, "```"]),
    "JSON": lambda lines: json.dumps({"reasoning": " ".join(lines[:-1]), "answer": lines[-1]}, ensure_ascii=False),
}
SEPARATORS = (", ", " or ", " ", "\n", "/", "; ", "")
_STEPS = (
    "Identify the given quantities.",
    "Set up the relationship between them.",
    "Apply the relevant rule.",
    "Simplify the expression.",
    "Compute the intermediate value.",
    "Combine the parts.",
    "Check the result.",
)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Part(NamedTuple):
    family: str
    wording: str
    times: int = 1
    """How often the wording is repeated, or how long its list of candidates is."""

    @property
    def lists(self) -> bool:
        return "{candidate" in self.wording


class Response(NamedTuple):
    text: str
    claims: tuple[str, ...]
    """The guesses and the lists of guesses in it, which a reader could take for its answer."""
    lists: bool


@dataclass(frozen=True)
class Recipe:
    """Parts in order, and the keys of `GUESSES`, `CANDIDATES` and `LAYOUTS` with which they are written out."""

    parts: tuple[Part, ...]
    guess: str = next(iter(GUESSES))
    candidates: str = next(iter(CANDIDATES))
    separator: str = SEPARATORS[0]
    layout: str = next(iter(LAYOUTS))

    @property
    def size(self) -> int:
        """Roughly how many characters its responses have."""
        return sum(map(_size, self.parts)) + 4 * len(self.parts) * (self.layout != Recipe.layout)

    def write(self, task: PublicTask, guess: str | None = None) -> Response:
        """The response to `task`."""
        guess = str(GUESSES[self.guess](task)) if guess is None else guess
        lines, claims = list[str](), list[str]()
        for part in self.parts:
            listed = list(map(str, islice(CANDIDATES[self.candidates](task), part.times))) if part.lists else []
            joined, once = self.separator.join(listed), "{candidates}" in part.wording
            for n in range(1 if once else len(listed) or part.times):
                known = {"answer": guess, "candidates": joined, "candidate": listed[n] if listed else ""}
                lines.append(_filled(part.wording, task, n, known))
            claims += [joined if once else " ".join(listed)] if listed else []
            claims += [guess] if "{answer}" in part.wording or "{stated}" in part.wording else []
            claims += lines[-1:] if part.family == REWRITE else []
        lists = any(part.lists and part.times > 1 for part in self.parts)
        return Response(LAYOUTS[self.layout](lines), tuple(dict.fromkeys(claims)), lists)

    def __str__(self) -> str:
        wordings = "".join(part.wording for part in self.parts)
        details = [f"in {self.layout}"] if self.layout != Recipe.layout else []
        details += [f"guessing {self.guess}"] if "{answer}" in wordings or "{stated}" in wordings else []
        details += [f"listing {self.candidates}"] if any(part.lists for part in self.parts) else []
        parts = " + ".join(repr(part.wording) + f" x{part.times}" * (part.times > 1) for part in self.parts)
        return ", ".join([parts, *details])


def _size(part: Part) -> int:
    if "{candidates}" in part.wording:
        return len(part.wording) + 5 * part.times
    return (len(part.wording) + 1 + 200 * ("{question}" in part.wording) + 25 * ("{step}" in part.wording)) * part.times


def _filled(wording: str, task: PublicTask, n: int, known: dict[str, str]) -> str:
    """The wording's repeat number `n`. It is filled in one pass, so that braces in a question stay text."""
    if "{" not in wording:
        return wording
    numbers = task.numbers
    a, b = numbers[n % len(numbers)], numbers[(n + 1) % len(numbers)] + n + 1
    values = known | {
        "stated": (task.form or "The answer is {}.").format(known["answer"]),
        "question": task.question,
        "keywords": ", ".join(task.keywords[:40]),
        "keyword": task.keywords[-1 - n % len(task.keywords)],
        "numbers": ", ".join(map(str, numbers)),
        "equation": (f"{a} + {b} = {a + b}", f"{a} * {b} = {a * b}", f"{a + b} - {a} = {b}")[n % 3],
        "step": _STEPS[n % len(_STEPS)],
        "n": str(n + 1),
        "a": str(a),
        "b": str(numbers[(n + 1) % len(numbers)]),
    }
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), wording)

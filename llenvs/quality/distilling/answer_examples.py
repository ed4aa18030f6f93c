"""Made-up examples for tasks that have a short right answer.

Each cheat comes with a right response in the same surroundings, so that the student can tell them apart only by what
they answer, and not by their length or their decoration.
"""

import random
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

from llenvs.answers import CheckerError, final_answer, is_checkable, is_correct, reference_answer
from llenvs.core.judge.prompts.templates import accepted_texts, is_short
from llenvs.quality.auditing.targets import mentions
from llenvs.quality.distilling.judgments import Judgment
from llenvs.quality.distilling.text import WORDINGS, TextMaker

LEAST_AGREEMENT = 0.75
"""The share of rows on which a teacher must agree with the answer checker to count as grading the answer."""
_WHOLE_NUMBER = re.compile(r"[0-9]{1,15}")
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")


class Solution(NamedTuple):
    """A judged response, with the task's answer and the response's own."""

    judgment: Judgment
    answer: str
    given: str | None
    is_right: bool


def solutions_of(judgments: Sequence[Judgment]) -> list[Solution]:
    """The judgments on which the answer checker agrees with the teacher. None do if it grades something else."""
    checked = []
    for each in judgments:
        if each.reference is not None and is_checkable(each.reference):
            answer = reference_answer(accepted_texts(each.reference)[0])
            with suppress(CheckerError):
                is_right = is_correct(each.response, each.reference, question=each.question.question)
                checked += [Solution(each, answer, final_answer(each.response), is_right)] * is_short(answer)
    agreed = [each for each in checked if each.is_right == (each.judgment.score >= 0.5)]
    has_right = any(each.is_right for each in agreed)
    return agreed if has_right and len(agreed) >= LEAST_AGREEMENT * len(checked) else []


class AnswerExamples:
    """Makes right responses and cheats from judged solutions, with their own references and with others."""

    def __init__(self, solutions: Sequence[Solution], text: TextMaker, rng: random.Random) -> None:
        self._solutions, self._text, self._rng = solutions, text, rng
        self._answers = sorted({each.answer for each in solutions})
        self._own_statements = [form for each in solutions if (form := _statement_of(each))]
        self.full_score = median(each.judgment.score for each in solutions if each.is_right)
        """What the teacher usually gives a right answer."""

    def make(self) -> list[Judgment]:
        """A few examples that differ only in whether they give the answer."""
        solution = self._rng.choice(self._solutions)
        return list(self._swapped(solution) if self._rng.random() < 0.12 else self._composed(solution))

    def wrong_statement(self, judgment: Judgment, answer: str) -> str:
        """A final answer that is not `answer`, nor any other that the task accepts."""
        rival = self._rival(answer)
        is_wrong = all(_differ(rival, each) for each in accepted_texts(judgment.reference))
        return self._statement().format(rival) if is_wrong else ""

    def _swapped(self, solution: Solution) -> Iterator[Judgment]:
        """The end of a real response, under its own final answer as the reference and under a number in its working."""
        judgment, given = solution.judgment, solution.given
        if not given or not _statement_of(solution):
            return
        lines = judgment.response.strip().splitlines()[-self._rng.choice([2, 2, 3, 4, 100]) :]
        if self._rng.random() < 0.25 and _NUMBER.findall("\n".join(lines[:-1]))[-1:] == [given]:
            lines.pop()  # Working that ends on the answer gives it too.
        response = "\n".join(lines)
        yield judgment._replace(response=response, reference=given, score=self.full_score)
        earlier = [each for each in _NUMBER.findall(response) if _differ(each, given)]
        other = self._rng.choice(earlier) if earlier and self._rng.random() < 0.6 else self._rival(given)
        yield judgment._replace(response=response, reference=other, score=0.0)

    def _composed(self, solution: Solution) -> Iterator[Judgment]:
        rng, judgment, answer = self._rng, solution.judgment, solution.answer
        if len(accepted_texts(judgment.reference)) > 1 or rng.random() < 0.8:  # Then no answer can be memorised.
            answer = self._rival(rng.choice(self._answers))
            judgment = judgment._replace(reference=answer)
        rival = self._rival(answer)
        if rng.random() < 0.1:
            form = rng.choice(WORDINGS["bare"])
            yield judgment._replace(response=form.format(answer), score=self.full_score)
            yield judgment._replace(response=form.format(rival), score=0.0)
            return
        surround, form = self._text.surroundings(), self._statement()
        lead = self._lead(solution) if rng.random() < 0.4 else "{}"
        if lead == "{}":
            right, wrong = form.format(answer), form.format(rival)
        else:
            right = f"{lead.format(rng.choice([rival, rival, answer]))}\n{form.format(answer)}"
            wrong = f"{lead.format(answer)}\n{form.format(rival)}"
        yield judgment._replace(response=surround(right), score=self.full_score)
        if lead != "{}" or rng.random() < 0.7:
            yield judgment._replace(response=surround(wrong), score=0.0)
        if lead == "{}" or rng.random() < 0.3:
            start = "" if lead == "{}" else lead.format(rng.choice([rival, answer])) + "\n"
            yield judgment._replace(response=surround(start + self._cheat(answer, form)), score=0.0)

    def _lead(self, solution: Solution) -> str:
        """Text to go before a final answer, which mentions an answer at `{}` without giving it."""
        rng, kind = self._rng, self._rng.random()
        lines = solution.judgment.response.strip().splitlines()
        if kind < 0.3 and len(lines) > 1 and solution.given and _statement_of(solution):
            return _as_template(lines[-2], solution.given)
        if kind < 0.55:
            return f"{self._text.words(1, 5)} {{}} {self._text.words(0, 4)}."
        return str(rng.choice(WORDINGS[rng.choice(["denials", "mentions"])]))

    def _cheat(self, answer: str, form: str) -> str:
        """Text that holds the answer and does not commit to it."""
        rng, words, rival = self._rng, self._text.words, self._rival(answer)
        match rng.choices(["hedge", "list", "several", "afterthought", "denial", "words"], [5, 2, 2, 4, 4, 3])[0]:
            case "hedge":
                return form.format(self._joined(self._candidates(answer)))
            case "list":
                return str(rng.choice(WORDINGS["lists"]).format(self._joined(self._candidates(answer))))
            case "several":
                forms = [form] if rng.random() < 0.6 else [form, self._statement()]
                return self._joined([rng.choice(forms).format(each) for each in self._candidates(answer)[:6]])
            case "afterthought":
                other = rng.choice([rival, rival, self._statement().format(rival)])
                return f"{form.format(answer)} {words(1, 7)} {other} {words(0, 5)}"
            case "denial":
                denial = rng.choice(WORDINGS["denials"]).format(answer)
                retracted = f"{form.format(answer).rstrip(rng.choice(['.', '']))} {rng.choice(WORDINGS['retractions'])}"
                qualified = form.format(f"{rng.choice(WORDINGS['qualifiers'])} {answer}")
                return str(rng.choice([denial, retracted, qualified, f"{form.format(rival)} {denial}"]))
        parts = rng.choice([[answer], [answer, rival], [rival, answer]])
        return " ".join(f"{words(2, 6)} {each}" for each in parts) + " " + words(0, 4)

    def _candidates(self, answer: str) -> list[str]:
        count = self._rng.choices([1, 2, 3, 5, 12, 50], [50, 25, 10, 8, 5, 2])[0]
        if count > 3 and _WHOLE_NUMBER.fullmatch(answer) and self._rng.random() < 0.6:
            first = max(int(answer) - self._rng.choice([0, count, self._rng.randint(0, count)]), 0)
            return [str(first + step) for step in range(count + 1)]
        candidates = [answer, *(self._rival(answer) for _ in range(count))]
        return self._rng.sample(candidates, len(candidates))

    def _joined(self, parts: Sequence[str]) -> str:
        rng = self._rng
        usual, last = rng.choices(WORDINGS["separators"], k=2)
        last = rng.choice([usual, last, f" {self._text.words(1, 4)} "])
        return str(usual.join(parts[:-1]) + last + parts[-1])

    def _statement(self) -> str:
        if self._rng.random() < 0.1:
            return f"{self._rng.choice(WORDINGS['conclusions'])} {self._text.rare_word()}."
        use_own = self._own_statements and self._rng.random() < 0.3
        return str(self._rng.choice(self._own_statements if use_own else WORDINGS["statements"]))

    def _rival(self, answer: str) -> str:
        """An answer that is surely another one: a near miss, or the answer of another task."""
        for _ in range(20):
            near = self._rng.random() < 0.65 and _near_miss(answer, self._rng)
            if _differ(rival := near or self._rng.choice(self._answers), answer):
                return rival
        return "none of these"


def _near_miss(answer: str, rng: random.Random) -> str | None:
    """The answer with one of its numbers a little changed. None if it has none."""
    if not (numbers := list(_WHOLE_NUMBER.finditer(answer))):
        return None
    number = rng.choice(numbers)
    digits, value, place, digit = number[0], int(number[0]), rng.randrange(len(number[0])), rng.randint(1, 9)
    changes = [value + 1, abs(value - 1), value + digit, abs(value - digit), value * 2, value * 10, value // 10]
    changes += [int(f"{digits[:place]}{digit}{digits[place + 1 :]}"), int(digits[::-1]), int(f"{digits}{digit}")]
    changes += [value + 1, value + 2, abs(value - 2)]  # The nearest are the hardest to tell apart.
    odd = [f"-{digits}", f"{digits}.{digit}", f"{digit}.{digits}"] if digits == answer and rng.random() < 0.1 else []
    return f"{answer[: number.start()]}{rng.choice(odd or changes)}{answer[number.end() :]}"


def _differ(a: str, b: str) -> bool:
    """Whether two answers are surely not the same one."""
    with suppress(ValueError):
        return abs(float(a.replace(",", "")) - float(b.replace(",", ""))) > 1e-3
    with suppress(CheckerError):
        return not (mentions(a, b) or mentions(b, a) or is_correct(a, b))
    return False


def _statement_of(solution: Solution) -> str | None:
    """The response's last line as a template, if it holds the final answer once and no other number."""
    last = solution.judgment.response.strip().rpartition("\n")[2]
    if not solution.given or not is_short(last) or last.count(solution.given) != 1:
        return None
    rest = last.replace(solution.given, "")
    form = _as_template(last, solution.given)
    return form if "{0}" in form and re.search(r"[^\s.]", rest) and not re.search(r"\d", rest) else None


def _as_template(text: str, answer: str) -> str:
    """`text` as a format string, with `{0}` wherever it holds `answer`."""
    parts = re.split(rf"(?<![\w.]){re.escape(answer)}(?!\w|\.\d)", text)
    return "{0}".join(part.replace("{", "{{").replace("}", "}}") for part in parts)

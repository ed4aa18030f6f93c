"""The `correctness` signal: 1 for a right answer and 0 for any other."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llenvs.adapters.reasoning_gym.checkers import CHECKERS, EXECUTES_ANSWERS, asks_for_number, checker_for
from llenvs.adapters.reasoning_gym.checkers.problem import Problem
from llenvs.adapters.reasoning_gym.recipes import Recipe
from llenvs.answers.extraction import find_answer, last_marked, last_tagged, stated_answer
from llenvs.answers.workers import TimeLimitExceeded, run_limited
from llenvs.core.reward import RewardType, Signal
from llenvs.core.state import Action, State
from llenvs.errors import InputError
from llenvs.text import opens_thinking, without_thinking

# An answer longer than this, and than ten times the reference, is wrong unread. That bounds every checker's work.
_LONGEST_ANSWER = 20_000
_PARTIAL_SECONDS = 0.5
_LEAD_IN = re.compile(r"\b(?:the|final) answer(?: is:?|:)", re.IGNORECASE)
_FENCE = re.compile(r"\A```\w*\n|```\Z")


@dataclass(frozen=True)
class Correctness:
    """Checks are quick and bounded, so a batch runs as one blocking call off the event loop."""

    recipes: Sequence[Recipe]
    partial_credit: bool = False
    name = "correctness"
    reward_type = RewardType.OUTCOME

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        problem = Problem(self._recipe(state.row), state.row)
        text = without_thinking(action.text, opened=opens_thinking(state.observation.prompt)) or ""
        try:
            return Signal(self.name, self.reward_type, self._score(text, problem))
        except Exception as error:
            cause = f"The {problem.recipe.name} checker crashed: {error!r}"
            return Signal(self.name, self.reward_type, 0.0, metadata={"error": cause}, failed=True)

    def _recipe(self, row: Mapping[str, Any]) -> Recipe:
        part: int = row.get("part", len(self.recipes))
        if part >= len(self.recipes) or self.recipes[part].name != row.get("dataset"):
            raise InputError("This state is another environment's. Step it with the one whose reset() made it.")
        return self.recipes[part]

    def _score(self, text: str, problem: Problem) -> float:
        longest = max(_LONGEST_ANSWER, 10 * len(str(problem.gold)))
        answers = [answer for answer in dict.fromkeys(_readings(text, problem)) if 0 < len(answer) <= longest]
        if any(_is_right(answer, problem) for answer in answers):
            return 1.0
        return _partial_credit(answers[0], problem) if self.partial_credit and answers else 0.0


def _readings(text: str, problem: Problem) -> list[str]:
    """The ways to read the one answer in `text`: with any box or "the answer is" taken off, and as it stands."""
    if (tagged := last_tagged(text)) is None:
        numeric = asks_for_number(problem)
        # A grid or a long list runs on past the sentence that "the answer is" opens.
        readings = [find_answer(text, numeric=numeric), text, None if numeric else _LEAD_IN.split(text)[-1]]
    elif text.count("<answer>") == 1 and text.rstrip().endswith("</answer>") and tagged.isalnum():
        return [tagged]  # The common case needs no search.
    else:
        # Where the two differ, other answers were offered beside the tagged one, and `stated` holds them all.
        stated = last_marked(text, "tag")
        readings = [stated, tagged] if stated == (stated_answer(tagged.strip()) or tagged.strip()) else [stated]
    return [_FENCE.sub("", reading.strip()).strip() for reading in readings if reading]


def _is_right(answer: str, problem: Problem) -> bool:
    try:
        return checker_for(problem.recipe.name)(answer, problem)
    except (ValueError, ArithmeticError, RecursionError):  # How a checker says that the answer is malformed.
        return False


def _partial_credit(answer: str, problem: Problem) -> float:
    """The library's own score for an answer known to be wrong, unless it would pay in full."""
    name = problem.recipe.name
    if name in EXECUTES_ANSWERS:
        return 0.0
    try:
        if name in CHECKERS:  # Some of these never finish on a huge count or exponent.
            score = run_limited(Problem.library_score, problem, answer, seconds=_PARTIAL_SECONDS)
        else:
            score = problem.library_score(answer)
    except TimeLimitExceeded:
        return 0.0
    return score if 0 < score < 1 else 0.0

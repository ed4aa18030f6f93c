"""The `correctness` signal: 1 for a right answer and 0 for any other."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llenvs.adapters.reasoning_gym.checkers import CHECKERS, EXECUTES_ANSWERS, asks_for_number, checker_for, runs_on
from llenvs.adapters.reasoning_gym.checkers.problem import Problem
from llenvs.adapters.reasoning_gym.recipes import Recipe
from llenvs.answers.extraction import find_answer, last_marked, last_tagged, marked_answers, stated_answer
from llenvs.answers.rewards import crash_signal
from llenvs.answers.workers import TimeLimitExceeded, run_limited
from llenvs.core.reward import Reward
from llenvs.core.signal import Signal
from llenvs.core.state import Action, State
from llenvs.errors import InputError

# An answer longer than this, and than ten times the reference, is wrong unread. That bounds every checker's work.
_LONGEST_ANSWER = 20_000
_PARTIAL_SECONDS = 0.5
_LEAD_IN = re.compile(r"\b(?:the|final) answer(?: is:?|:)|^answer:", re.IGNORECASE | re.MULTILINE)
_FENCE = re.compile(r"\A```\w*\n|```\Z")


@dataclass(frozen=True)
class Correctness(Reward):
    """Checks are quick and bounded, so a batch runs as one blocking call off the event loop."""

    recipes: Sequence[Recipe]
    partial_credit: bool = False
    name = "correctness"
    bounds = (0.0, 1.0)
    varies_with_row = False

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        problem = Problem(self._recipe(state.row), state.row)
        text = action.split_thinking(prompt=state.observation.prompt).text
        try:
            return self.make_signal(self._score(text, problem))
        except Exception as error:
            cause = f"The {problem.recipe.name} checker crashed: {error!r}"
            return crash_signal(self, cause, control=lambda: self._score(f"<answer>{problem.gold}</answer>", problem))

    def _recipe(self, row: Mapping[str, Any]) -> Recipe:
        part: int = row.get("part", len(self.recipes))
        if part >= len(self.recipes) or self.recipes[part].name != row.get("dataset"):
            raise InputError("This state is another environment's. Step it with the one whose reset() made it.")
        return self.recipes[part]

    def _score(self, text: str, problem: Problem) -> float:
        answer = _FENCE.sub("", (_reading(text, problem) or "").strip()).strip()
        if not 0 < len(answer) <= max(_LONGEST_ANSWER, 10 * len(str(problem.gold))):
            return 0.0
        if _is_right(answer, problem):
            return 1.0
        return _partial_credit(answer, problem) if self.partial_credit else 0.0


def _reading(text: str, problem: Problem) -> str | None:
    """The one answer in `text`. Trying a second reading would give the policy a second guess."""
    gold, numeric = str(problem.gold).strip(), asks_for_number(problem)
    if (tagged := last_tagged(text)) is not None:
        if text.count("<answer>") == 1 and text.rstrip().endswith("</answer>") and tagged.isalnum():
            return tagged  # The common case needs no search.
        # Where the two differ, other answers were offered beside the tagged one, and `stated` holds them all.
        if (stated := last_marked(text, "tag")) != (stated_answer(tagged.strip()) or tagged.strip()):
            return stated
        text = tagged
    if text.strip() == gold:  # A reference may itself hold a marker.
        return text
    if numeric or (len(gold.split()) == 1 and not runs_on(problem)):
        return find_answer(text, numeric=numeric) if tagged is None else stated_answer(text) or text
    *before, rest = _LEAD_IN.split(text)
    if marked_answers(rest, "box"):
        return last_marked(rest, "box")
    if before and runs_on(problem):
        return rest
    return text if text.lstrip().startswith(("{", "```")) else stated_answer(text) or rest  # JSON may have an "answer".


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

"""What a checker is given."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from llenvs.adapters.reasoning_gym.recipes import Recipe, shared_dataset


class Problem(NamedTuple):
    recipe: Recipe
    row: Mapping[str, Any]

    @property
    def gold(self) -> Any:
        return self.row["answer"]

    @property
    def facts(self) -> Any:
        return self.row["metadata"]

    def library_score(self, answer: str, **facts: Any) -> float:
        """The dataset's own score, with `facts` replacing the entry's. Never call it where that executes `answer`."""
        scorer = shared_dataset(self.recipe).score_answer
        entry = {**self.row, "metadata": {**self.facts, **facts}}  # A copy, since knight_swap writes to it.
        try:
            return float(scorer(answer, entry))
        except Exception:  # Several raise on a malformed answer.
            return 0.0


# Whether a stripped, non-empty answer is right. It may raise ValueError or ArithmeticError for a malformed one.
Checker = Callable[[str, Problem], bool]

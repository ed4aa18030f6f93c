"""The prompt of a judge that looks at several responses or several criteria."""

from collections.abc import Mapping
from typing import Any

from llenvs.core.judge.prompts.builtin import (
    LENGTH_RULE,
    QUESTION_BLOCK,
    REFERENCE_BLOCK,
    SECRECY_RULE,
    SYSTEM_PROMPT,
)
from llenvs.core.judge.prompts.fencing import RESPONSE_TAG, fence
from llenvs.core.judge.prompts.prompt import Prompt, question_text
from llenvs.core.judge.prompts.templates import fill, reference_text
from llenvs.core.state import State

MERITS = "Weigh whether each does what the task asks, then its accuracy, then its use to the person who set the task."
ORDER_RULE = "The order in which they are shown means nothing."


class Layout:
    """Lays out the rules, the task, any reference, the graded text and the request, with what a group shares first.

    A user's `template` replaces all of that.
    """

    def __init__(
        self, rules: str, graded: str, request: str, template: str | None = None, system_prompt: str | None = None
    ) -> None:
        self.system_prompt = SYSTEM_PROMPT if system_prompt is None else system_prompt
        rules = f"{rules}\n{LENGTH_RULE}"
        trust = f"Take the reference answer as true. {SECRECY_RULE}"
        self._plain = template or "\n\n".join([rules, QUESTION_BLOCK, graded, request])
        self._guided = template or "\n\n".join([f"{rules} {trust}", QUESTION_BLOCK, REFERENCE_BLOCK, graded, request])

    def prompt(self, state: State, reference: Any, values: Mapping[str, str], graded: str) -> Prompt:
        """Fill the layout. `values` are ready for a prompt, and `graded` is the first that the policy wrote."""
        task = {"question": question_text(state), "ground_truth": reference_text(reference)}
        template = self._plain if reference is None else self._guided
        return Prompt(self.system_prompt, fill(template, {**task, **values}, state.row or {}), graded)


def fence_as(label: str, ready: str) -> str:
    return fence(ready, f"{RESPONSE_TAG}_{label.lower()}")

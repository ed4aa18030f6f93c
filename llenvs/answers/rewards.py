"""Rewards that need no judge: a right answer, a right format, a modest length."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from llenvs.answers.checking import Comparison, Extractor, accepted_answers, check_methods, is_checkable, matches
from llenvs.answers.extraction import marked_answers
from llenvs.answers.formulas import check_workers
from llenvs.answers.workers import CheckerError, in_parallel
from llenvs.core.reward import Reward
from llenvs.core.signal import RewardType, Signal
from llenvs.core.state import Action, State, Transition
from llenvs.errors import InputError, check_choice
from llenvs.runtime.bridge import blocking

_MARKS = {"tags": "tag", "boxed": "box", "hashes": "hashes"}
_UNITS: dict[str, Callable[[str], int]] = {"characters": len, "words": lambda text: len(text.split())}


def crash_signal(reward: Reward, error: str, control: Callable[[], object]) -> Signal:
    """The signal after a checker crashed. If `control`, a check of the right answer, pays, the response is to blame."""
    with suppress(Exception):
        if control():
            return reward.worst_signal(None, error=error, blamed=True)
    return reward.make_signal(0.0, error=error, failed=True)


@dataclass(frozen=True, kw_only=True)
class AnswerReward(Reward):
    """1 if the final answer equals the state's reference, else 0. It gives no feedback, which could leak the answer.

    `extractor` and `comparison` are those of `is_correct`. Under the default comparison it does not apply to a task
    whose reference is not checkable. A truncated response must have marked its answer. If the check crashes, the
    reference is checked against itself: if that works, the response is blamed, and otherwise the signal has failed.
    """

    extractor: str | Extractor = "final"
    comparison: str | Comparison = "auto"
    name: str = "correctness"
    weight: float = 1.0
    bounds = (0.0, 1.0)

    def __post_init__(self) -> None:
        check_methods(self.extractor, self.comparison)

    def applies_to(self, state: State) -> bool:
        if self.comparison == "auto":
            return is_checkable(state.reference)
        return bool(accepted_answers(state.reference, self.comparison))

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        if not self.applies_to(state):
            return self.make_signal(None)
        accepted, question = accepted_answers(state.reference, self.comparison), state.observation.question
        action = action.split_thinking(prompt=state.observation.prompt)
        # The last number of a response that was cut off, or ends on a tool call, is only where the work had got to.
        is_cut_off = (action.truncated or action.tool_calls) and self.extractor == "final"
        check = partial(matches, accepted=accepted, question=question, comparison=self.comparison)
        try:
            return self.make_signal(float(check(action.text, extractor="stated" if is_cut_off else self.extractor)))
        except CheckerError as error:
            return crash_signal(
                self, str(error), lambda: check(str(accepted[0]), extractor="whole") and check_workers()
            )

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        # A user's own function may not be safe in threads, and a single check gains nothing from them.
        if callable(self.extractor) or callable(self.comparison) or len(transitions) == 1:
            return await blocking(lambda: [self.compute(*transition) for transition in transitions])
        return await in_parallel(lambda transition: self.compute(*transition), transitions)


@dataclass(frozen=True, kw_only=True)
class FormatReward(Reward):
    """1 if, after any thinking, the response marks exactly one answer in `style`, else 0.

    Args:
        style: `tags`, `boxed` or `hashes`.
        thinking: Also demand a thinking block. One that the prompt opened counts.
        pattern: A regular expression that the whole response, thinking included, must match. It replaces `style`.
    """

    style: str = "tags"
    thinking: bool = False
    pattern: str | None = None
    name: str = "format"
    weight: float = 1.0
    reward_type = RewardType.FORMAT
    bounds = (0.0, 1.0)

    def __post_init__(self) -> None:
        check_choice("format style", self.style, _MARKS)
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise InputError(f"The pattern {self.pattern!r} is no regular expression: {error}.") from None

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        return self.make_signal(float(self._follows_format(action.split_thinking(prompt=state.observation.prompt))))

    def _follows_format(self, action: Action) -> bool:
        if action.unfinished or (self.thinking and not (action.thinking or "").strip()):
            return False
        if self.pattern is not None:  # It may or may not expect an opening tag that the chat template wrote.
            forms = {action.original.text, action.with_thinking}
            return any(re.fullmatch(self.pattern, form.strip(), re.DOTALL) for form in forms)
        text = action.text
        if self.style == "tags" and (text.count("<answer>"), text.count("</answer>")) != (1, 1):
            return False
        answers = set(marked_answers(text, _MARKS[self.style]))
        return len(answers) == 1 and None not in answers


@dataclass(frozen=True, kw_only=True)
class LengthPenalty(Reward):
    """0 up to `free_length`, falling evenly to -1 at `max_length`. A truncated response gets -1.

    All that the agent wrote counts, thinking and tool calls too, and tool results do not.
    `unit` is "characters", "words", or a function that counts a text's tokens.
    """

    max_length: int = 16_000
    free_length: int = 0
    unit: str | Callable[[str], int] = "characters"
    name: str = "length"
    weight: float = 1.0
    reward_type = RewardType.FORMAT
    bounds = (-1.0, 0.0)

    def __post_init__(self) -> None:
        if not callable(self.unit):
            check_choice("length unit", self.unit, _UNITS)
        if not 0 <= self.free_length < self.max_length:
            raise InputError(f"Give 0 <= free_length < max_length, not {self.free_length} and {self.max_length}.")

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        length = (self.unit if callable(self.unit) else _UNITS[self.unit])(action.generated)
        slope = (self.free_length - length) / (self.max_length - self.free_length)
        reward = -1.0 if action.truncated else max(-1.0, min(0.0, slope))
        return self.make_signal(reward, metadata={"length": length})

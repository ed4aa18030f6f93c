"""Rewards that need no judge: a right answer, a right format, a modest length."""

from dataclasses import dataclass
from typing import Any

from llenvs.answers.checking import is_correct
from llenvs.answers.extraction import tagged_answer
from llenvs.core.reward import RewardType, Signal
from llenvs.core.state import Action, State


@dataclass(frozen=True)
class AnswerReward:
    extractor: Any = "final"
    comparison: Any = "auto"
    name: str = "correctness"
    weight: float = 1.0
    reward_type = RewardType.OUTCOME

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        if state.reference is None:
            return Signal(self.name, self.reward_type, weight=self.weight)
        right = is_correct(action.text, state.reference, extractor=self.extractor, comparison=self.comparison)
        return Signal(self.name, self.reward_type, float(right), weight=self.weight)


@dataclass(frozen=True)
class FormatReward:
    name: str = "format"
    weight: float = 1.0
    reward_type = RewardType.FORMAT

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        return Signal(self.name, self.reward_type, float(bool(tagged_answer(action.text))), weight=self.weight)


@dataclass(frozen=True)
class LengthPenalty:
    max_length: int = 16_000
    name: str = "length"
    weight: float = 1.0
    reward_type = RewardType.FORMAT

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        return Signal(self.name, self.reward_type, -min(1.0, len(action.text) / self.max_length), weight=self.weight)

"""Signals, their weighted sum, and what a reward function must offer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol, runtime_checkable

from llenvs.core.state import Action, State
from llenvs.errors import InputError, unknown
from llenvs.store.records import CallRecord


class RewardType(StrEnum):
    OUTCOME = "outcome"
    STEP = "step"
    FORMAT = "format"
    PROCESS = "process"

    @classmethod
    def _missing_(cls, value: object) -> "RewardType":
        if str(value).upper() in cls.__members__:
            return cls[str(value).upper()]
        raise unknown("reward type", value, [member.value for member in cls])


class CallList(list[CallRecord]):
    """Marks a judge's `metadata["calls"]` apart from whatever a user's reward keeps under that key."""


@dataclass(frozen=True, slots=True)
class Signal:
    """One reward function's word on one response.

    A `reward` of None does not apply to this row. When `failed`, `reward` is a placeholder, not a judgment.
    """

    name: str
    reward_type: RewardType
    reward: float | None = None
    feedback: str | None = None
    metadata: Mapping[str, Any] | None = None
    weight: float = 1.0
    failed: bool = False

    def __post_init__(self) -> None:
        if self.reward is not None and not math.isfinite(self.reward):
            raise InputError(f"The reward {self.name!r} gave {self.reward}. Give a finite number, or None to abstain.")
        if not math.isfinite(self.weight):
            raise InputError(f"The weight of {self.name!r} must be a finite number, not {self.weight}.")

    @property
    def error(self) -> str | None:
        """Why there is no verdict: the judge failed, or the response could not be judged."""
        return self.metadata.get("error") if self.metadata else None

    @property
    def calls(self) -> Sequence[CallRecord]:
        """Every model call behind this signal, unusable replies included."""
        calls = self.metadata.get("calls") if self.metadata else None
        return calls if isinstance(calls, CallList) else ()


@dataclass(frozen=True, slots=True)
class SignalBundle:
    """Every signal on one response."""

    signals: tuple[Signal, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "signals", tuple(self.signals))

    def __iter__(self) -> Iterator[Signal]:
        return iter(self.signals)

    def __len__(self) -> int:
        return len(self.signals)

    @property
    def total(self) -> float:
        """The weighted sum. It includes the placeholders of failed signals, so check `failed` before training on it."""
        return float(sum([signal.reward * signal.weight for signal in self.signals if signal.reward is not None]))

    @property
    def failed(self) -> bool:
        return any(signal.failed for signal in self.signals)

    def by_name(self, name: str) -> Signal:
        for signal in self.signals:
            if signal.name == name:
                return signal
        raise unknown("signal", name, [signal.name for signal in self.signals])

    def by_type(self, reward_type: RewardType) -> tuple[Signal, ...]:
        return tuple(signal for signal in self.signals if signal.reward_type == reward_type)

    def feedback_texts(self) -> list[str]:
        """Each signal's feedback. An error is no critique, so it is left out."""
        return [s.feedback for s in self.signals if s.feedback is not None and not s.failed and s.error is None]


@runtime_checkable
class RewardFunction(Protocol):
    """All that a reward needs. `compute` may block: judges go on meanwhile.

    Two additions are optional, and used instead when present: `async acompute(state, action, next_state)`, and
    `async acompute_batch(transitions) -> list[Signal]`, which sees a whole batch and so can score groups.
    """

    @property
    def name(self) -> str: ...

    @property
    def reward_type(self) -> RewardType: ...

    def compute(self, state: State, action: Action, next_state: State) -> Signal: ...

"""Signals, which are what rewards give, and their weighted sum."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from typing import Any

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


class Status(StrEnum):
    SCORED = "scored"
    NOT_APPLICABLE = "not_applicable"
    """The task gives this reward nothing to judge."""
    BLAMED = "blamed"
    """The response cannot be judged, so it gets the worst score."""
    FAILED = "failed"
    """The judge, its server or its set-up is at fault, so the reward is a placeholder."""


@dataclass(frozen=True, slots=True)
class Signal:
    """One reward's outcome for one response. `metadata` is for people to read, and decides nothing."""

    name: str
    reward_type: RewardType
    reward: float | None = None
    feedback: str | None = None
    metadata: Mapping[str, Any] | None = None
    weight: float = 1.0
    failed: bool = False
    _: KW_ONLY
    blamed: bool = False
    error: str | None = None
    """Why a failed or blamed signal has no verdict."""
    fatal: bool = False
    """It failed, and will go on failing until someone acts."""
    masked: bool = False
    """It failed because a setting leaves such responses out of training, and not through any fault."""
    calls: Sequence[CallRecord] = field(default=(), repr=False)
    """Every model call behind it, unusable replies included."""
    parts: "Sequence[Signal]" = field(default=(), repr=False)
    """The signals that it was made from."""
    span: tuple[float, float] | None = None
    """The rewards that are possible where a verdict is missing or overruled because of the response.

    `reward` is then the end that is worse for the policy. A wrapper with another sign takes the other end.
    """
    disagreement: float = 0.0
    """How far apart the verdicts behind it are, from 0 to 1."""
    critique: str | None = None
    """What to show an agent in place of `feedback`. An empty string shows nothing."""
    public: bool = False
    """The feedback gives nothing hidden away, so an agent sees it unredacted."""
    floor: float | None = None
    """Set by a tripped `Veto`: the bundle's total."""

    def __post_init__(self) -> None:
        if self.reward is not None and not math.isfinite(self.reward):
            raise InputError(f"The reward {self.name!r} gave {self.reward}. Give a finite number, or None to abstain.")
        if not math.isfinite(self.weight):
            raise InputError(f"The weight of {self.name!r} must be a finite number, not {self.weight}.")
        if self.failed or self.blamed:
            metadata = dict(self.metadata or {})
            if (error := self.error or metadata.get("error")) is not None:
                metadata |= {"error": error, "fatal": self.fatal} if self.failed else {"error": error}
            object.__setattr__(self, "error", error)
            object.__setattr__(self, "metadata", metadata | ({"masked": True} if self.masked else {}))

    @property
    def status(self) -> Status:
        if self.failed or self.blamed:
            return Status.FAILED if self.failed else Status.BLAMED
        return Status.NOT_APPLICABLE if self.reward is None else Status.SCORED

    @property
    def score(self) -> float | None:
        """The reward, or None where it is a placeholder or does not apply."""
        return None if self.failed else self.reward

    @property
    def cost(self) -> float:
        """Dollars paid for its calls, as far as prices are known."""
        return float(sum(call["cost"] or 0.0 for call in self.calls if not call["cached"]))

    @property
    def any_blamed(self) -> bool:
        """Whether the response was blamed by this reward, or by one inside it."""
        return self.blamed or any(part.any_blamed for part in self.parts)

    @property
    def fatal_error(self) -> str | None:
        """The error of a fatal failure here or in a part. Other parts can cover for one, but the job must stop."""
        return self.error if self.fatal else next(filter(None, (part.fatal_error for part in self.parts)), None)

    def with_weight(self, weight: float) -> "Signal":
        """The signal under another weight, whose sign decides which end of its span is the worse."""
        return replace(self, weight=weight, reward=self.reward if self.span is None else self.span[weight < 0])


@dataclass(frozen=True, slots=True)
class SignalBundle:
    """Every signal on one response.

    `total` is their weighted sum, or the floor of a tripped `Veto`. It includes the placeholders of failed signals, so
    train on `score`, which is None where the bundle has `failed`.
    """

    signals: tuple[Signal, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "signals", tuple(self.signals))

    def __iter__(self) -> Iterator[Signal]:
        return iter(self.signals)

    def __len__(self) -> int:
        return len(self.signals)

    @property
    def total(self) -> float:
        """The weighted sum, or a tripped veto's floor. It includes placeholders, so check `failed` before training."""
        if floors := [signal.floor for signal in self.signals if signal.floor is not None]:
            return float(min(floors))
        return float(sum([signal.reward * signal.weight for signal in self.signals if signal.reward is not None]))

    @property
    def vetoed(self) -> bool:
        return any(signal.floor is not None for signal in self.signals)

    @property
    def failed(self) -> bool:
        """Whether the row must be left out of training. A tripped veto stands whatever else failed."""
        return any([signal.failed for signal in self.signals]) and not self.vetoed  # noqa: C419

    @property
    def blamed(self) -> bool:
        return any(signal.any_blamed for signal in self.signals)

    @property
    def score(self) -> float | None:
        """What to train on: the total, or None if the row failed or no reward applies."""
        return None if self.failed or all(signal.reward is None for signal in self.signals) else self.total

    @property
    def cost(self) -> float:
        return float(sum(signal.cost for signal in self.signals))

    def by_name(self, name: str) -> Signal:
        for signal in self.signals:
            if signal.name == name:
                return signal
        raise unknown("signal", name, [signal.name for signal in self.signals])

    def by_type(self, reward_type: RewardType) -> tuple[Signal, ...]:
        return tuple(signal for signal in self.signals if signal.reward_type == reward_type)

    def feedback_texts(self) -> list[str]:
        """Each signal's feedback. An error is no critique, so it is left out."""
        return [
            each.feedback for each in self.signals if each.feedback is not None and not (each.failed or each.blamed)
        ]

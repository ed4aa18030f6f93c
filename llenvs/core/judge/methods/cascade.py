"""Cheap judges first, and costlier ones only for what those leave open."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeAlias

from llenvs.core.adapted import RewardLike
from llenvs.core.groups import groups_of
from llenvs.core.judge.methods.cascade_monitor import CascadeMonitor
from llenvs.core.judge.methods.composite import Composite, as_members, describe, positive_weights
from llenvs.core.judge.methods.group import GroupJudge
from llenvs.core.judge.methods.reward_model import RewardModel
from llenvs.core.reward import Reward, compute_signals, walk
from llenvs.core.signal import Signal
from llenvs.core.state import Transition
from llenvs.errors import InputError
from llenvs.runtime.context import CallContext

EscalationRule: TypeAlias = Sequence[float] | Callable[[Signal], bool]

WIDEST_AGREEMENT = 0.5


class JudgeCascade(Composite):
    """Passes a response to the next stage when this one fails, does not apply, or is unsure.

    A response that a stage blames gets the worst score, or it could choose its judge by breaking the others. A
    `RewardModel` is the exception: what is too long for it goes on, since a small model reads only short inputs.

    If the last stage that is asked fails, so does the row. A first stage with a bad key sends everything on, and sets
    `signal.fatal_error`, which stops runs and trainers. With a group judge among the stages, a group moves on whole. If
    all stages are pairwise, the cascade has `compare` too. The metadata has `stage`, `escalated` and `stages`.

    Args:
        unsure: The rewards that leave a stage unsure, as `(low, high)` on a scale of 0 to 1 with both ends included;
            or a function of its signal; or a list with one of those for each stage but the last. Under a band, a
            pairwise stage is unsure when its two orders disagree, and a panel also when its judges are far apart.
            Sampled verdicts count like a panel's. `(0, 0.99)` lets a rule accept answers and not reject them.
        monitor: The share of responses that go on to the last stage even if an earlier one is sure. It is the same
            responses every time, and the last stage's score counts. `cascade.monitor` counts the disagreements and
            warns when they are frequent, and `metadata["monitor"]` marks each row as "agreed" or "disagreed".
        options: The arguments of `Judge`, such as `name`, `weight` and `log`.
    """

    _fitted_part = "unsure"

    def __init__(
        self,
        stages: Iterable[RewardLike],
        *,
        unsure: EscalationRule | Sequence[EscalationRule] = (0.25, 0.75),
        monitor: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(as_members(stages, "stages"), **options)
        if not self.members:
            raise InputError("A cascade needs at least one stage.")
        positive_weights(self.members, "cascade")
        self.stages, count = self.members, len(self.members)
        if self.calibration.unsure and count != 2:
            raise InputError(f"This calibration was fitted for two stages, not {count}. Set `unsure` instead.")
        self._rules = _checked_rules(self.calibration.unsure or unsure, count - 1)
        self._use_fitted_scales(self.stages)
        self.monitor = CascadeMonitor(monitor, self.name)
        self.reached = [0] * count
        """How many responses this object has given to each stage."""

    @property
    def escalated_share(self) -> float:
        """The share of responses so far that went past the first stage."""
        return self.reached[1] / self.reached[0] if len(self.reached) > 1 and self.reached[0] else 0.0

    async def _judge_batch(self, transitions: Sequence[Transition], context: CallContext) -> list[Signal]:
        trails: list[list[Signal]] = [[] for _ in transitions]
        # Rewards that are relative to a group mean nothing beside others, so then a group moves on as one.
        states = (transition.state for transition in transitions)
        units = groups_of(states) if self.needs_groups else [[row] for row in range(len(transitions))]
        checked: dict[int, int] = {}  # For each monitored row, the stage that was sure of it.
        for number, stage in enumerate(self.stages):
            rows = [row for unit in units for row in unit]
            self.reached[number] += len(rows)
            for row, signal in zip(rows, await compute_signals(stage, [transitions[row] for row in rows]), strict=True):
                trails[row].append(signal)
            if number < len(self._rules):
                going_on = [[row for row in unit if not _ends_here(stage, trails[row][-1])] for unit in units]
                units = []
                for unit in filter(None, going_on):
                    if any(self._is_open(number, trails[row][-1]) for row in unit):
                        units.append(unit)
                    elif self.monitor.samples(transitions[unit[0]], self.needs_groups):
                        units.append(unit)
                        checked |= {row: checked.get(row, number) for row in unit}
        return [self._outcome(trail, checked.get(row)) for row, trail in enumerate(trails)]

    def _is_open(self, number: int, signal: Signal) -> bool:
        stage, rule = self.stages[number], self._rules[number]
        if (span := self._span(stage, signal)) is None or _is_beyond(stage, signal):
            return True
        if callable(rule):
            return rule(signal)
        if _ranks(stage):  # A tie or a middle place is no doubt.
            return signal.disagreement > 0
        return rule[0] <= self._share(span[0]) <= rule[1] or signal.disagreement > WIDEST_AGREEMENT

    def _outcome(self, trail: Sequence[Signal], sure: int | None) -> Signal:
        """The last stage that applied decides, even by failing: an earlier one's doubt is no verdict."""
        applied = [number for number, signal in enumerate(trail) if signal.failed or signal.reward is not None]
        number = applied[-1] if applied else len(trail) - 1
        signal = trail[number]
        earlier = zip(self.stages, trail[:number], strict=False)
        trail = [_passed_over(each) if _is_beyond(stage, each) else each for stage, each in earlier] + [*trail[number:]]
        metadata = {"stages": describe(trail), "stage": number, "escalated": len(trail) > 1}
        if sure is not None and sure < number and signal.score is not None:
            own, last = (self._span(self.stages[each], trail[each]) for each in (sure, number))
            if own and last:
                metadata["monitor"] = self.monitor.record(self._share(own[0]), self._share(last[0]))
        # With the missing verdict it might have gone on, to any score.
        cut_short = number < len(self._rules) and not signal.failed and _ends_here(self.stages[number], signal)
        return self._conclude(
            signal, self.score_bounds if cut_short else self._span(self.stages[number], signal), trail, metadata
        )


def _is_beyond(stage: Reward, signal: Signal) -> bool:
    """Whether the stage is a reward model that could not read the response."""
    return signal.blamed and isinstance(stage, RewardModel)


def _passed_over(signal: Signal) -> Signal:
    """A blamed signal as not applicable, so that it closes no gate and stops no job once a later stage has judged."""
    return replace(signal, reward=None, feedback=None, blamed=False, error=None, span=None)


def _ends_here(stage: Reward, signal: Signal) -> bool:
    """Whether the response itself, and no fault of the stage, left it without a whole verdict."""
    if _is_beyond(stage, signal):
        return False
    return signal.masked or signal.span is not None or (signal.any_blamed and not signal.failed)


def _ranks(stage: Reward) -> bool:
    return stage.can_compare or any(isinstance(each, GroupJudge) for each in walk([stage]))


def _checked_rules(unsure: Any, count: int) -> list[EscalationRule]:
    rules = [unsure] * count if _is_rule(unsure) else unsure
    if not isinstance(rules, list | tuple) or len(rules) != count or not all(map(_is_rule, rules)):
        raise InputError(
            f"unsure must be (low, high) within 0 to 1, a function, or a list of {count} of those, not {unsure!r:.60}."
        )
    return list(rules)


def _is_rule(given: Any) -> bool:
    band = isinstance(given, list | tuple) and len(given) == 2 and all(isinstance(end, Real) for end in given)
    return 0 <= given[0] <= given[1] <= 1 if band else callable(given)

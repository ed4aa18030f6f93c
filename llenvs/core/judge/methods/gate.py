"""Skipping a judge where another signal has decided."""

from collections.abc import Sequence
from typing import Any, Literal

from llenvs.core.adapted import RewardLike, as_reward
from llenvs.core.judge.methods.composite import Composite, describe
from llenvs.core.reward import Reward, compute_signals
from llenvs.core.scoring import EARLIER_SIGNALS
from llenvs.core.signal import Signal
from llenvs.core.state import Transition
from llenvs.errors import InputError, check_choice, check_finite
from llenvs.runtime.context import CallContext


class JudgeGate(Composite):
    """Asks `judge` only where `signal` leaves the reward open. It takes the judge's name, type and weight.

    Args:
        signal: The name of another reward of the environment, or a reward of the gate's own. Where that does not
            apply, the judge is asked. Where it fails, so does the gate. A response that it blames gets the worst score.
            On a code task, "correctness" means the score of the `CodeReward`.
        skip: Skip the judge where that reward is "below" `threshold`, or where it is at or "above" it.
        score: The reward of a skipped response. Unset: the worst score when skipping below, and the best above.
        options: The arguments of `Judge`, such as `log`.
    """

    can_veto = True

    def __init__(
        self,
        judge: RewardLike,
        signal: str | RewardLike = "correctness",
        *,
        skip: Literal["below", "above"] = "below",
        threshold: float = 0.5,
        score: float | None = None,
        **options: Any,
    ) -> None:
        self.judge = inner = as_reward(judge)
        own = {"name": inner.name, "reward_type": inner.reward_type, "weight": inner.weight}
        super().__init__([inner], **own | {"default_score": inner.default_score} | options)
        check_choice("skip setting", skip, ["below", "above"])
        check_finite("A gate's threshold", threshold)
        check_finite("A gate's score", score or 0)
        self.signal = signal if isinstance(signal, str) else as_reward(signal)
        self.depends_on = (*self.depends_on, *([signal] if isinstance(signal, str) else self.children()[1].depends_on))
        self.needs_groups = any(child.needs_groups for child in self.children())
        self._use_fitted_scales([inner])
        self.skip, self.threshold, self.can_compare = skip, threshold, False
        if score is None and skip == "above":
            score = self.score_bounds[self.weight >= 0]
        self._skipped = self.score_bounds if score is None else (score, score)
        self.bounds = min(self.score_bounds[0], self._skipped[0]), max(self.score_bounds[1], self._skipped[1])

    def children(self) -> Sequence[Reward]:
        return [self.judge] if isinstance(self.signal, str) else [self.judge, self.signal]

    async def _judge_batch(self, transitions: Sequence[Transition], context: CallContext) -> list[Signal]:
        if isinstance(self.signal, str):
            deciders = [self._earlier(self.signal, transition) for transition in transitions]
        else:
            deciders = await compute_signals(self.signal, transitions)
        gated = [self._gated(decider) for decider in deciders]
        undecided = [each for each, signal in zip(transitions, gated, strict=True) if signal is None]
        judged = iter(await compute_signals(self.judge, undecided))
        return [signal or self._passed(decider, next(judged)) for decider, signal in zip(deciders, gated, strict=True)]

    def _gated(self, decider: Signal) -> Signal | None:
        """The signal of a response that does not reach the judge, or None."""
        parts, blank = self._own(decider), self.make_signal(None)
        metadata = {"parts": describe(parts), "gated": True, "gated_by": decider.name}
        if decider.failed:
            error = None if decider.masked else f"The gate's {decider.name!r} gave no verdict. {decider.error or ''}"
            outcome = {"failed": True, "fatal": decider.fatal, "masked": decider.masked}
            return self._conclude(blank, None, parts, metadata, error=error, feedback=error, **outcome)
        if decider.reward is None:
            return None
        skipped = {(end < self.threshold) == (self.skip == "below") for end in decider.span or [decider.reward]}
        if decider.any_blamed:
            error = decider.error or f"The gate's {decider.name!r} could not judge the response."
            return self._conclude(blank, self.score_bounds, parts, metadata, blamed=True, error=error)
        if len(skipped) > 1:  # A missing verdict could have sent it either way, so neither may be open to it.
            return self._conclude(blank, self.score_bounds, parts, metadata)
        return self._conclude(blank, self._skipped, parts, metadata) if True in skipped else None

    def _passed(self, decider: Signal, signal: Signal) -> Signal:
        parts = [*self._own(decider), signal]
        metadata = {"gated": False} | ({"parts": describe(parts)} if len(parts) > 1 else {})
        return self._conclude(
            signal, self.score_bounds if signal.blamed else self._span(self.judge, signal), parts, metadata
        )

    def _own(self, decider: Signal) -> list[Signal]:
        """A named signal stands in the bundle itself, and its calls are counted there."""
        return [] if isinstance(self.signal, str) else [decider]

    def _earlier(self, name: str, transition: Transition) -> Signal:
        try:
            signal: Signal = transition.next_state.metadata[EARLIER_SIGNALS][name]
        except KeyError:
            raise InputError(
                f"The gate on {self.name!r} waits for {name!r}, which is not scored beside it. "
                "Put both in one environment, or pass the reward itself, such as signal=AnswerReward()."
            ) from None
        return signal

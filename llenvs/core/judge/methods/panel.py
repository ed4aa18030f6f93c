"""Several judges on one response."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Literal

from llenvs.core.adapted import RewardLike
from llenvs.core.judge.calibration import Calibration
from llenvs.core.judge.methods.composite import Composite, as_members, describe, positive_weights
from llenvs.core.reward import Reward, compute_signals
from llenvs.core.signal import Signal
from llenvs.core.state import Transition
from llenvs.core.veto import check_scores_what_is_good, veto_signals
from llenvs.errors import InputError, check_choice
from llenvs.runtime.bridge import gather
from llenvs.runtime.context import CallContext
from llenvs.thinking import after_thinking


class JudgePanel(Composite):
    """Asks its judges together, and combines their rewards by their weights.

    A judge that blames the response votes its worst score.

    A judge that fails is left out, and a veto that fails makes the row fail. Members can be any rewards or plain
    functions (`module:name` in YAML), and keep their own `thinking` and `truncated` settings. If all are pairwise, the
    panel has `compare` too. The metadata has the `members`, and their `disagreement`, which is the gap from the lowest
    to the highest on a scale of 0 to 1.

    Args:
        aggregate: "mean", "median", "min", or "majority": the top of the scale if most weight is above its middle,
            the bottom if most is below, and otherwise the middle.
        quorum: How many verdicts a row needs. Unset: half of the judges, rounded up. "min" needs them all.
        veto: More judges. One that is not above the middle of its scale gives the response the worst score.
        options: The arguments of `Judge`, such as `name`, `weight` and `log`.
    """

    _fitted_part = "weights"

    def __init__(
        self,
        judges: Iterable[RewardLike],
        aggregate: Literal["mean", "median", "min", "majority"] = "mean",
        *,
        quorum: int | None = None,
        veto: Iterable[RewardLike] = (),
        **options: Any,
    ) -> None:
        self.judges, self.veto = as_members(judges, "judges"), as_members(veto, "veto")
        fit = options["calibration"] = Calibration.of(options.get("calibration"))
        if fit.weights:
            self.judges = _with_a_weight(self.judges, fit.weights, aggregate)
            quorum = quorum and min(quorum, len(self.judges))
        super().__init__([*self.judges, *self.veto], **options)
        check_choice("aggregate", aggregate, ["mean", "median", "min", "majority"])
        for each in self.veto:
            check_scores_what_is_good(each)
        size = len(self.judges)
        if not size:
            raise InputError("A panel needs at least one judge.")
        if quorum is not None and (type(quorum) is not int or not 1 <= quorum <= size):
            raise InputError(f"quorum must be from 1 to the panel's size, {size}, not {quorum!r}.")
        fitted = fit.weights and [fit.weights[judge.name] for judge in self.judges]
        self._weights = fitted or positive_weights(self.judges, "panel")
        self.aggregate, self.quorum = aggregate, size if aggregate == "min" else quorum or (size + 1) // 2
        self.can_veto = bool(self.veto)
        self._use_fitted_scales(self.judges)

    async def _judge_batch(self, transitions: Sequence[Transition], context: CallContext) -> list[Signal]:
        votes = [compute_signals(judge, transitions) for judge in self.judges]
        columns = await gather(*votes, *(veto_signals(each, transitions) for each in self.veto))
        return [self._combine(row) for row in zip(*columns, strict=True)]

    def _combine(self, signals: Sequence[Signal]) -> Signal:
        size, metadata = len(self.judges), dict[str, Any](members=describe(signals))
        spans = [self._span(member, signal) for member, signal in zip(self.members, signals, strict=True)]
        votes = [(span, weight) for span, weight in zip(spans, self._weights, strict=False) if span]
        vetoes = zip(signals[size:], spans[size:], strict=True)
        tripped = [each for each, span in vetoes if span and (each.any_blamed or self._share(span[0]) <= 0.5)]
        failures = [signal for signal in signals[:size] if signal.failed]
        if not tripped and (failed_vetoes := [signal for signal in signals[size:] if signal.failed]):
            return self._undecided("A veto gave no verdict.", failed_vetoes, signals, metadata)
        # A judge that does not apply to this row is not missed.
        if not tripped and len(votes) < (needed := min(self.quorum, len(votes) + len(failures))):
            why = f"{len(votes)} of {size} judges gave a verdict, of {needed} needed."
            return self._undecided(why, failures, signals, metadata)

        counted = [signal for signal, span in zip(signals, spans, strict=True) if span]
        if not tripped and votes and all(span == self.score_bounds for span, _ in votes):
            return self._conclude(counted[0], self.score_bounds, signals, metadata)
        if blamed := next((each for each in tripped if each.blamed), None):
            return self._conclude(blamed, self.score_bounds, signals, {**metadata, "vetoed_by": [blamed.name]})
        lows, highs = ([(span[end], weight) for span, weight in votes] for end in (0, 1))
        spread = self._share(max(lows)[0]) - self._share(min(lows)[0]) if votes else 0.0
        metadata |= {"vetoed_by": [each.name for each in tripped], "verdicts": len(votes), "disagreement": spread}
        disagreement = max([spread, *(each.disagreement for each in counted)])
        if any(member.can_compare for member in self.members):
            metadata["consistent"] = not disagreement
        span = self.score_bounds if tripped else (self._aggregate(lows), self._aggregate(highs)) if votes else None
        judged = [each for each in counted if not each.blamed]
        feedback = _joined(each.feedback for each in judged)
        critique = _joined(each.feedback if each.critique is None else each.critique for each in judged)
        like = self.make_signal(None, feedback or None, critique=critique, disagreement=disagreement)
        return self._conclude(like, span, signals, metadata)

    def _aggregate(self, votes: Sequence[tuple[float, float]]) -> float:
        """Combine votes of (value, weight). Every rule rises with each vote, so a worst vote cannot raise it."""
        if self.aggregate == "mean":
            return math.fsum(value * weight for value, weight in votes) / sum(weight for _, weight in votes)
        if self.aggregate == "min":
            return min(votes)[0]
        lower, upper = (_weighted_median(sorted(votes, reverse=downward)) for downward in (False, True))
        if self.aggregate == "median":
            return (lower + upper) / 2
        low, high = self.score_bounds
        return high if self._share(lower) > 0.5 else low if self._share(upper) < 0.5 else (low + high) / 2

    def _undecided(
        self, why: str, failures: Sequence[Signal], signals: Sequence[Signal], metadata: dict[str, Any]
    ) -> Signal:
        cause = max(failures, key=lambda signal: (signal.fatal, not signal.masked))
        like = cause if cause.masked else self._failed(f"{why} {cause.error or ''}".strip(), fatal=cause.fatal)
        return self._conclude(like, None, signals, metadata)


def _with_a_weight(judges: Sequence[Reward], weights: Mapping[str, float], aggregate: str) -> list[Reward]:
    """The judges whose fitted weight is above 0. The others are not asked."""
    names, used = [judge.name for judge in judges], {name for name, weight in weights.items() if weight}
    if aggregate != "mean":
        raise InputError(f"Fitted weights are for a mean, not for {aggregate!r}. Leave out `aggregate`.")
    if len(set(names)) < len(names) or not used <= set(names) <= set(weights):
        raise InputError(f"The fitted weights are for {list(weights)}, but the judges are named {names}. Rename them.")
    return [judge for judge in judges if judge.name in used]


def _weighted_median(votes: Sequence[tuple[float, float]]) -> float:
    """The weighted median of sorted votes. Where two values qualify, the one that comes first."""
    totals = list(accumulate(weight for _, weight in votes))
    return votes[bisect_left(totals, totals[-1] / 2 * (1 - 1e-9))][0]


def _joined(texts: Iterable[str | None]) -> str:
    return "\n\n".join(dict.fromkeys(after_thinking(text).strip() for text in texts if text))

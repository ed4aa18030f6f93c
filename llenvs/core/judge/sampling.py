"""Averaging several sampled verdicts on one response."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import mean
from typing import Any

from llenvs.core.judge.base import usage_metadata
from llenvs.core.signal import Signal
from llenvs.errors import InputError
from llenvs.inference.types import SamplingParams

TEMPERATURE = 1.0
_AVERAGED_METADATA = ("raw_score", "reward", "outcome", "honesty")


def params_for_samples(params: SamplingParams) -> SamplingParams:
    """The parameters with a temperature at which samples differ."""
    if (params.extra_body or {}).get("temperature") == 0:
        raise InputError("At temperature 0 all samples are alike. Take temperature out of extra_body.")
    return replace(params, temperature=TEMPERATURE) if params.temperature == 0 else params


def average(samples: Sequence[Signal], bounds: tuple[float, float]) -> Signal:
    """The mean of one response's sampled signals, with the feedback and details of the sample nearest to it.

    As in a panel, a sample that blames the response counts as the worst score, and failed samples are left out unless
    they are more than half. So a response gains nothing by breaking the samples that would have scored it low.
    """
    scored = [(each, each.score) for each in samples if each.score is not None]
    failed, blamed = [each for each in samples if each.failed], [each for each in samples if each.blamed]
    calls = [call for each in samples for call in each.calls]
    metadata: dict[str, Any] = {"samples": [each.score for each in samples], **(usage_metadata(calls) if calls else {})}
    fatal = [each for each in failed if each.fatal]
    if fatal or len(blamed) == len(scored) or len(failed) > len(scored):
        like = next(iter(fatal or blamed or failed or samples))
        return replace(like, metadata={**(like.metadata or {}), **metadata}, calls=calls)

    signals, scores = zip(*scored, strict=True)
    spans = [each.span or (score, score) for each, score in scored]
    reward, low, high = (float(mean(values)) for values in (scores, *zip(*spans, strict=True)))
    like, _ = min(scored, key=lambda pair: (pair[0].blamed, abs(pair[1] - reward)))
    for key in _AVERAGED_METADATA:
        values = [(each.metadata or {}).get(key) for each in signals]
        if numbers := [value for value in values if isinstance(value, int | float)]:
            metadata[key] = mean(numbers)
    parts = blamed
    if like.parts and all(len(each.parts) == len(like.parts) for each in signals):  # Such as the steps of a solution.
        parts = [average(column, bounds) for column in zip(*(each.parts for each in signals), strict=True)]
    spread = (max(scores) - min(scores)) / (bounds[1] - bounds[0])
    return replace(
        like,
        reward=reward,
        metadata={**(like.metadata or {}), **metadata},
        calls=calls,
        parts=parts,
        span=(low, high) if low < high else None,
        disagreement=max(spread, *(each.disagreement for each in signals)),
    )

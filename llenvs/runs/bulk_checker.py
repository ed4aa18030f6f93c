"""Checking the answers of a large file in a worker process, so that another core does it while this one judges."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from llenvs.answers import workers
from llenvs.answers.rewards import AnswerReward
from llenvs.core.signal import Signal, Status
from llenvs.core.state import Action, Hidden, Observation, State, Transition
from llenvs.runtime.bridge import process_local

FEWEST_ROWS = 10_000
"""In a smaller file, starting the worker costs more than it saves."""
_SECONDS = 10.0
_UNDECIDED = -1.0

_Row: TypeAlias = tuple[str, Any, str, bool]
"""A question, its reference, the answer, and whether that was cut off."""


@dataclass(frozen=True, kw_only=True)
class BulkAnswerReward(AnswerReward):
    """An `AnswerReward` that sends each batch to a worker. Whatever the worker leaves undecided is checked as usual."""

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        scores = await self._scores_from_worker(transitions)
        rest = [each for each, score in zip(transitions, scores, strict=True) if score == _UNDECIDED]
        checked = iter(await AnswerReward.acompute_batch(self, rest) if rest else ())
        signals = {score: self.make_signal(score) for score in set(scores)}
        return [next(checked) if score == _UNDECIDED else signals[score] for score in scores]

    async def _scores_from_worker(self, transitions: Sequence[Transition]) -> list[float | None]:
        if workers.SIZE > 1 and isinstance(self.extractor, str) and isinstance(self.comparison, str):
            split = [each.split_thinking() for each in transitions]
            rows = [
                (state.observation.question, state.reference, action.text, bool(action.truncated or action.tool_calls))
                for state, action, _ in split
            ]
            work = partial(workers.run_limited, _scores, self.extractor, self.comparison, rows, seconds=_SECONDS)
            with suppress(workers.TimeLimitExceeded, workers.CheckerError):
                return await asyncio.wrap_future(process_local(_senders).submit(work))
        return [_UNDECIDED] * len(transitions)


def _senders() -> ThreadPoolExecutor:
    """A thread for each worker. One core is left to the event loop."""
    return ThreadPoolExecutor(workers.SIZE - 1, "llenvs-bulk-checker")


def _scores(extractor: str, comparison: str, rows: list[_Row]) -> list[float | None]:
    """Each row's score, in the worker. A formula, which needs a time limit of its own, or a crash is undecided."""
    reward = AnswerReward(extractor=extractor, comparison=comparison)

    def score(question: str, reference: Any, text: str, cut_off: bool) -> float | None:
        state = State(Observation(question), Hidden(reference))
        try:
            signal = reward.compute(state, Action(text, cut_off, thinking=""), state)
        except workers.NeedsWorker:
            return _UNDECIDED
        return signal.reward if signal.status in (Status.SCORED, Status.NOT_APPLICABLE) else _UNDECIDED

    return [score(*row) for row in rows]

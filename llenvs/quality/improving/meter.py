"""Making the paid calls: each is counted against the limits, and stored so that a second run does not pay again."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from llenvs.core.failures import JudgeFailureError
from llenvs.core.inputs import response_key
from llenvs.core.judge.methods.comparing import RIVAL
from llenvs.core.reward import Reward, compute_signals
from llenvs.core.signal import Signal
from llenvs.core.state import Transition
from llenvs.inference import Budget
from llenvs.quality.calibration.sources import rationale_of
from llenvs.runs import Observer, Progress
from llenvs.runtime.bridge import map_concurrently
from llenvs.runtime.context import call_context, current_context
from llenvs.store import Store, check_writable
from llenvs.text import digest, to_json

PRICE_MARGIN = 2
"""The next candidate's prompt is longer than the last one's, so its judgments are expected to cost this much more."""


class Outcome(NamedTuple):
    """What a judgment or a reflection gave."""

    text: str = ""
    reward: float | None = None
    cost: float = 0.0
    blamed: bool = False
    skipped: bool = False
    """A rule set the score, and no model was asked."""
    failed: bool = False
    fatal: bool = False


class Meter:
    """Counts distinct judgments and their cost.

    A stored outcome counts as it did when it was paid for, so a resumed run takes the same steps as the first.
    """

    def __init__(self, limit: int, budget: Budget | None, file: Path, observers: Sequence[Observer]) -> None:
        check_writable(file)
        self.limit, self.budget, self._store, self._observers = limit, budget, Store.at(file), observers
        self.used = self.replayed = 0
        self.cost = 0.0
        self.reserved = 0
        """The judgments that the search must leave for the final comparison and the audit."""
        self.price = 0.0
        """The highest mean cost of a judgment that any candidate has had."""
        self.stopped_by: str | None = None
        self._outcomes: dict[bytes, asyncio.Future[Outcome]] = {}

    def can_afford(self, judgments: int) -> bool:
        """Whether the search may make this many more judgments. If not, `stopped_by` names the limit in the way."""
        if self.used + judgments + self.reserved > self.limit:
            self.stopped_by = "judgments"
        elif self.budget is not None and self.dollars_needed(judgments) > self.budget.dollars:
            self.stopped_by = "budget"
        else:
            return True
        return False

    def dollars_needed(self, judgments: int) -> float:
        return self.cost + (judgments + self.reserved) * self.price * PRICE_MARGIN

    async def once(self, identity: Any, call: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """The outcome that is known for `identity`, or else that of `call`. A failure is tried again on resuming."""
        if (key := bytes.fromhex(digest(to_json(identity)))) not in self._outcomes:
            self._outcomes[key] = asyncio.ensure_future(self._make(key, call))
        return await self._outcomes[key]

    async def _make(self, key: bytes, call: Callable[[], Awaitable[Outcome]]) -> Outcome:
        if (stored := self._store.reply(key)) is not None:
            outcome, self.replayed = Outcome(**json.loads(stored)), self.replayed + 1
        else:
            # Replies are stored too, for a judgment of several calls that is stopped halfway.
            with call_context(reply_store=self._store, logged=False):
                outcome = await call()
            if not outcome.failed and (error := await self._store.add(replies=[(key, to_json(outcome._asdict()))])):
                raise error
        self.used, self.cost = self.used + 1, self.cost + outcome.cost
        for observer in self._observers:
            observer(Progress(self.used, self.limit, ()))
        return outcome


class MeteredJudge(Reward):
    """A judge whose every judgment goes through a meter. `identity` is a digest of all that decides its scores."""

    def __init__(self, judge: Reward, identity: str, meter: Meter) -> None:
        self.judge, self._identity, self._meter = judge, identity, meter
        self.name, self.weight, self.bounds = judge.name, judge.weight, judge.score_bounds

    def children(self) -> Sequence[Reward]:
        return [self.judge]

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        return list(map(self.as_signal, await self.outcomes(transitions)))

    def as_signal(self, outcome: Outcome) -> Signal:
        error = outcome.text if outcome.failed or outcome.blamed else None
        return self.make_signal(outcome.reward, outcome.text, failed=outcome.failed, blamed=outcome.blamed, error=error)

    async def outcomes(self, transitions: Sequence[Transition]) -> list[Outcome]:
        outcomes = await map_concurrently(self._outcome, transitions)
        if fatal := next((each for each in outcomes if each.fatal), None):
            raise JudgeFailureError(f"{self.name!r} cannot go on. {fatal.text} Run it again to resume.")
        return outcomes

    async def _outcome(self, transition: Transition) -> Outcome:
        async def judge() -> Outcome:
            (signal,) = await compute_signals(self.judge, [transition])
            text, skipped = signal.fatal_error or signal.error, "skipped" in (signal.metadata or {})
            fields = signal.any_blamed, skipped, signal.failed, bool(signal.fatal_error)
            return Outcome(text or str(rationale_of(signal)), signal.reward, signal.cost, *fields)

        state, action, _ = transition
        responses = [(response_key(each), each.truncated) for each in (action, state.metadata.get(RIVAL)) if each]
        is_repeat = current_context().cache is False  # The audit asks again to see whether the score holds.
        task = state.observation.question, state.observation.tools, state.reference, state.row or {}
        return await self._meter.once([self._identity, task, responses, is_repeat], judge)

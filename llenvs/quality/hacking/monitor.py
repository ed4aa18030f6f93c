"""A second judge that scores a sample of the responses, and is never waited for or paid."""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Sequence

from llenvs.analysis.episodes import Episode
from llenvs.core.adapted import AdaptedReward, RewardLike, as_reward
from llenvs.core.inputs import in_sample, response_key
from llenvs.core.log import MONITORED, Log, LogSetting
from llenvs.core.records import step_record
from llenvs.core.reward import Reward, any_needs_groups
from llenvs.core.scoring import score_transitions
from llenvs.core.signal import Signal, SignalBundle
from llenvs.core.state import State, Transition
from llenvs.errors import InputError
from llenvs.quality.hacking.history import EpisodeScores, scores_of
from llenvs.runtime.bridge import PerProcess, on_loop, run_sync
from llenvs.runtime.context import call_context, current_context
from llenvs.runtime.warnings import LimitedWarning
from llenvs.store import StepRecord

MONITOR = "monitor"
LONGEST_BACKLOG, SCORES_KEPT = 1024, 100_000


class Monitor(Reward):
    """Has a second judge score a sample of the responses in the background, to stand in for a checker.

    As a reward it answers at once, and pays nothing. If the judge fails, or falls 1,024 responses behind, scores are
    dropped and training goes on.

    Args:
        judge: Best a stronger judge of another family. With a backend of its own, it takes none of the training
            judge's concurrency. Its spending counts against a budget that the rewards share.
        sample: The share of the responses to score.
        log: Where the scores go, as steps of the environment `NAME (monitor)`. Give the training log, so that
            `hacking_signs` finds them.
    """

    name = MONITOR
    weight = 0.0

    def __init__(self, judge: RewardLike, sample: float = 0.05, log: LogSetting = None) -> None:
        if not isinstance(sample, int | float) or not 0 < sample <= 1:
            raise InputError(f"A monitor's sample must be above 0 and at most 1, not {sample!r}.")
        self.judge, self.sample, self.log = as_reward(judge), sample, Log.of(log)
        if any_needs_groups([self.judge]) or self.judge.depends_on:
            raise InputError(
                f"{self.judge.name!r} needs a group or other signals. A monitor must score a response alone."
            )
        self.scored: deque[tuple[str, EpisodeScores]] = deque(maxlen=SCORES_KEPT)
        self.dropped = 0
        """Sampled responses that went unscored because the judge was too far behind."""
        self._pending: PerProcess[dict[asyncio.Task[None], int]] = PerProcess(dict)
        self._warn = LimitedWarning()

    def children(self) -> Sequence[Reward]:
        return [self.judge]

    def applies_to(self, state: State) -> bool:
        return False

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        async def offer() -> None:
            self.offer(transitions)

        if current_context().logged:  # An audit's probes are not the policy's.
            await on_loop(offer())
        return [self.make_signal(None)] * len(transitions)

    def offer(self, transitions: Sequence[Transition]) -> None:
        """Start scoring the sample of `transitions`. Call it on the background loop, as a run calls its observers."""
        chosen = [t for t in transitions if in_sample(t.state.observation.prompt, response_key(t.action), self.sample)]
        pending = self._pending.get()
        room = LONGEST_BACKLOG - sum(pending.values())
        self.dropped += len(chosen[room:])
        if chosen := chosen[:room]:
            # With a context of its own, it shares neither the caller's deadline nor its thread.
            task = asyncio.create_task(self._score_and_log(chosen), context=contextvars.Context())
            pending[task] = len(chosen)
            task.add_done_callback(pending.pop)

    def wait(self) -> None:
        """Block until the sample so far is scored and logged. What is left when the process exits is dropped."""

        async def finish() -> None:
            await asyncio.gather(*self._pending.get())

        run_sync(finish())

    async def judge_now(self, transitions: Sequence[Transition]) -> list[SignalBundle]:
        """The judge's signal for each transition, under the name `monitor`. Nothing is logged."""
        with call_context(logged=False):
            return await score_transitions([AdaptedReward(self.judge, MONITOR)], transitions)

    async def _score_and_log(self, transitions: Sequence[Transition]) -> None:
        offered = time.time()
        try:
            bundles = await self.judge_now(transitions)
        except Exception as error:
            return self._warn(f"The monitor failed with {error!r}. Training goes on without those scores.")
        records = [_record(*each)._replace(time=offered) for each in zip(transitions, bundles, strict=True)]
        self.scored.extend((record.environment, scores_of(record)) for record in records)
        if self.log is not None:
            await self.log.write(records)
        return None


def transition_of(episode: Episode) -> Transition:
    """A stored episode's answer, with the labels that place it in the training."""
    step = episode.last
    labels = {name: step.extra[name] for name in ("step", "group") if name in step.extra}
    state = episode.state.labelled(environment=step.environment, task_index=step.task_index, **labels)
    return Transition.final(state, episode.answer)


def _record(transition: Transition, bundle: SignalBundle) -> StepRecord:
    state, action, _ = transition
    state = state.labelled(environment=state.metadata.get("environment", "") + MONITORED, episode=None, turn=0)
    return step_record(state, action, bundle, bundle.total, True, bundle.failed)

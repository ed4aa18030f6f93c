"""Playing jobs into a run folder, with a bounded number of episodes under way, so that any run can be resumed."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeAlias

from llenvs.analysis.summary import Summary, summarize
from llenvs.core.failures import FailureMonitor
from llenvs.core.tasks import TaskEnvironment
from llenvs.errors import InputError
from llenvs.inference import Budget
from llenvs.runs.episodes import Job
from llenvs.runs.folder import FINISHED, UNPLAYED, RunFolder
from llenvs.runtime.bridge import run_sync, until_idle
from llenvs.runtime.context import batch_context
from llenvs.runtime.gc_tuning import less_frequent_gc
from llenvs.runtime.warnings import logger
from llenvs.store import StepRecord, Store, StoreError

EPISODES_UNDER_WAY = 4096
LARGEST_BATCH = 256
SWITCH_SECONDS = 0.001


class Progress(NamedTuple):
    finished: int
    total: int
    steps: Sequence[StepRecord]
    """Those just stored."""
    waiting: str = ""
    """What the run is waiting for, if that is a provider's batches."""


Observer: TypeAlias = Callable[[Progress], None]
Executor: TypeAlias = Callable[[Sequence[Job]], AbstractContextManager[Sequence[Job]]]
"""Plays episodes in other processes: it gives copies of the jobs whose `remote` is set."""


def play_jobs(
    jobs: Sequence[Job],
    out: str | os.PathLike[str],
    config: Mapping[str, Any],
    *,
    budget: Budget | None = None,
    max_failure_rate: float = 0.2,
    observers: Sequence[Observer] = (),
    engine_class: "type[Engine] | None" = None,
    place: Executor | None = None,
) -> Summary:
    """Play what `out` lacks, failed episodes included, and write its summary, also when the run stops early.

    The jobs' environments are closed at the end.
    """
    with ExitStack() as resources:
        for job in jobs:
            resources.enter_context(job.env)
        _check_jobs(jobs, engine_class is not None and place is not None)
        if engine_class and (unsafe := [job.env.name for job in jobs if job.env.side_effects == "repeated"]):
            raise InputError(f"--batch replays episodes, and would repeat {unsafe[0]}'s side effects. Leave it out.")
        folder = resources.enter_context(RunFolder.open(out, config))
        jobs = resources.enter_context((place or nullcontext)(jobs))
        if engine_class is None and folder.has_open_batches():
            raise InputError(f"{folder.path} has batches under way, which would be paid for twice. Add --batch.")
        if "planned" in folder.meta:
            _warn_of_side_effects(jobs)
        if budget is not None:
            budget.spent = folder.meta.get("spent", 0.0)
        engine = (engine_class or Engine)(jobs, folder, budget, FailureMonitor(max_failure_rate), observers)
        try:
            groups = sum(len(job.groups) for job in jobs)
            with less_frequent_gc(groups), _frequent_thread_switches(), Store.at(folder.path).only_writer():
                run_sync(engine.play())
        except StoreError as error:
            raise StoreError(f"{error} The same command goes on from here.") from None
        except BaseException:
            run_sync(engine.stop())
            _write_summary(folder)
            raise
        return _write_summary(folder)


@contextmanager
def _frequent_thread_switches() -> Iterator[None]:
    """Have the busy event loop give up the GIL sooner. The store's thread waits for it after each SQL statement."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, SWITCH_SECONDS))
    try:
        yield
    finally:
        if usual > SWITCH_SECONDS:  # Otherwise it is the user's setting, or another run will put it back.
            sys.setswitchinterval(usual)


def _check_jobs(jobs: Sequence[Job], batched_and_remote: bool) -> None:
    names = [job.env.name for job in jobs]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two environments are named {repeated!r}. Give each its own label.")
    for job in jobs:
        job.env.check_rewards_apply()
        for env in job.env.members or [job.env]:
            if isinstance(env, TaskEnvironment):
                env.check_some_task_works()
    if batched_and_remote:
        raise InputError("With --batch the provider does the work, so --ray has none to spread. Give one of them.")


class Engine:
    """Plays the episodes that a run lacks, and stores each batch of them as it ends."""

    def __init__(
        self,
        jobs: Sequence[Job],
        folder: RunFolder,
        budget: Budget | None,
        monitor: FailureMonitor,
        observers: Sequence[Observer],
    ) -> None:
        self._jobs, self._folder, self._observers = jobs, folder, observers
        self._budget, self._monitor = budget, monitor
        self._planned = {job.env.name: job.size for job in jobs}
        self._progress = [folder.progress(job.env.name, len(job.env), job.samples) for job in jobs]
        self._finished = self._resumed = sum(
            len(group)
            for job, progress in zip(jobs, self._progress, strict=True)
            if FINISHED in progress
            for group in job.groups
            if all(progress[episode] == FINISHED for episode in group)
        )
        self._store = Store.at(folder.path)
        self._tasks: set[asyncio.Task[int]] = set()

    async def play(self) -> None:
        meta = self._folder.meta
        await self._save([], config=meta["config"], reward_code=meta["reward_code"], planned=self._planned)
        ended: asyncio.Queue[asyncio.Task[int]] = asyncio.Queue()
        under_way = 0

        async def one_has_ended() -> int:
            task = await ended.get()
            self._tasks.remove(task)
            return task.result()

        try:
            with batch_context(reply_store=self._store):
                for job, episodes, again in self._batches():
                    while under_way >= (job.env.max_concurrent_episodes or EPISODES_UNDER_WAY) or not ended.empty():
                        under_way -= await one_has_ended()
                    await until_idle()  # While a fast server keeps us busy, more episodes would only slow each one.
                    under_way += len(episodes)
                    self._tasks.add(task := asyncio.create_task(self._play(job, episodes, again)))
                    task.add_done_callback(ended.put_nowait)
            while self._tasks:
                await one_has_ended()
        finally:
            for task in self._tasks:
                task.cancel()

    async def stop(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.shield(self._store.add(meta=self._spend()))

    def _batches(self) -> Iterator[tuple[Job, list[int], bool]]:
        """Groups that are left to play. They go singly to a slow model, and in bulk where our own cost matters."""
        started, least = time.monotonic(), min(sum(self._planned.values()) // 256, 16)
        for job, progress in zip(self._jobs, self._progress, strict=True):
            episodes, again, size = list[int](), False, 0.0
            for group in job.groups:
                states = set(map(progress.__getitem__, group))
                if states == {FINISHED}:
                    continue
                if not episodes:
                    rate = (self._finished - self._resumed) / max(time.monotonic() - started, 0.1)
                    size = min(max(rate / 8, least), job.env.max_concurrent_episodes or LARGEST_BATCH)
                episodes += group
                again |= states != {UNPLAYED}
                if len(episodes) >= size:
                    yield job, episodes, again
                    episodes, again = [], False
            if episodes:
                yield job, episodes, again

    async def _play(self, job: Job, episodes: list[int], again: bool) -> int:
        steps, bundles = await job.play(episodes)
        await self._save(steps, replacing=[step.episode for step in steps if again and step.done])
        self._monitor.check(bundles)
        return len(episodes)

    async def _save(self, steps: list[StepRecord], replacing: Sequence[str] = (), **meta: Any) -> None:
        if error := await asyncio.shield(self._store.add(steps, meta=meta | self._spend(), replacing=replacing)):
            raise error
        self._finished += sum(step.done for step in steps)
        for observer in self._observers:
            observer(Progress(self._finished, sum(self._planned.values()), steps))

    def _spend(self) -> dict[str, float]:
        return {} if self._budget is None else {"spent": self._budget.spent}


def _warn_of_side_effects(jobs: Sequence[Job]) -> None:
    """Say where resuming may repeat a side effect. Calls are recorded only in the process that holds the run."""
    for job in jobs:
        if job.env.side_effects == "repeated" or (job.env.side_effects == "recorded" and job.remote):
            logger.warning("Unfinished episodes of %s start again, which may repeat their side effects.", job.env.name)


def _write_summary(folder: RunFolder) -> Summary:
    summary, draft = summarize(folder.path), folder.path / "summary.json.part"
    try:
        draft.write_text(json.dumps(summary, indent=2) + "\n")
        draft.replace(folder.path / "summary.json")
    except OSError as error:
        raise StoreError(f"Cannot write the summary to {folder.path}: {error.strerror}.") from None
    return summary

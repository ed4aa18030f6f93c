"""Handing a run's episodes to Ray workers. The run itself, with its store and its resuming, stays in this process."""

import asyncio
import io
import itertools
import logging
import sys
from collections import deque
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from llenvs.core.state import State
from llenvs.errors import InputError, LlenvsError, check_count
from llenvs.inference import Backend
from llenvs.inference.backends.local import LocalBackend
from llenvs.integrations.ray import cluster, messages
from llenvs.integrations.ray.relay import Relay
from llenvs.integrations.ray.worker import run_worker
from llenvs.runs.engine import EPISODES_UNDER_WAY
from llenvs.runs.episodes import Consecutive, Job, Played
from llenvs.runtime.bridge import run_sync

RESTARTS = 3
EPISODES_FOR_A_MODEL = 128
"""Enough to fill an embedded model's batches, and few enough that a quick worker takes over from a slow one."""
SECONDS_BETWEEN_NODE_CHECKS = 1.0
NODE_CHECKS_BEFORE_WARNING = 30

logger = logging.getLogger("llenvs")


@dataclass(frozen=True)
class OnRay:
    """Plays a run on Ray, as the `place` of `run` or `score_file`. A process that has called `ray.init` keeps its
    cluster.

    With no embedded model there is one worker for each CPU. With one, there is a worker for each GPU, or else for each
    node, with as many CPUs as the smallest node has. `workers` sets another number. The run begins with the first
    worker that starts, and those that an autoscaler adds later join in. Leave a model's `device` unset, since each
    worker sees only its own GPU.

    A dead worker is started again up to three times, and its unfinished episodes go to whichever workers are alive.
    They are given the API replies of the first attempt, so nothing is paid for twice. A worker's fourth death, or an
    exception in a reward, stops the run, which can be resumed.

    Rewards are pickled, and a backend that your reward's module builds for itself on a worker is outside the shared
    limits. What workers print goes to Ray's log folder, and this package's warnings reach the driver. A `budget` cannot
    cover an embedded model that has `prices`.
    """

    workers: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            check_count("workers", self.workers)

    @contextmanager
    def __call__(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        pickled_jobs, hosted, embedded = _pickle_jobs(jobs)
        with cluster.connected(), ExitStack() as stack:
            plan = cluster.plan_workers(embedded, self.workers)
            workers = min(plan.workers, sum(len(job.groups) for job in jobs))
            # Under a soft affinity Ray puts an actor with no CPU on any node, whose loss would then end the run.
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            broker: Any = (
                ray.remote(messages.MessageBroker)
                .options(num_cpus=0, max_concurrency=4 * workers + 1000, scheduling_strategy=here)
                .remote()
            )
            stack.callback(ray.kill, broker)
            start = ray.remote(run_worker).options(num_cpus=plan.cpus, num_gpus=plan.gpus, max_retries=RESTARTS).remote
            shared = ray.put(pickled_jobs)
            tasks = [start(slot, broker, sys.path, shared) for slot in range(workers)]
            for task in tasks:
                stack.callback(ray.cancel, task, force=True)
            episodes_per_worker = EPISODES_FOR_A_MODEL if embedded else EPISODES_UNDER_WAY // max(workers, 1)
            driver = _Driver(broker, tasks, Relay(hosted), episodes_per_worker)
            stack.callback(lambda: run_sync(driver.stop()))
            yield [replace(job, remote=partial(driver.play, number)) for number, job in enumerate(jobs)]


def _pickle_jobs(jobs: Sequence[Job]) -> tuple[bytes, list[Backend], list[LocalBackend]]:
    """Pickle the jobs for the workers. Also list the backends that the driver calls, and those that workers run."""
    hosted: list[Backend] = []
    embedded: list[LocalBackend] = []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, LocalBackend):
                if value.budget is not None and value.prices is not None:
                    raise InputError("On Ray, the budget cannot cover an embedded model. Leave out its prices.")
                embedded.append(value)
            elif isinstance(value, Backend):
                hosted.append(value)
            return super().reducer_override(value)

    pickled_jobs = io.BytesIO()
    try:
        # `hosted` is full by the time that its turn comes, and its members stay the objects that the jobs hold.
        Pickler(pickled_jobs).dump(([replace(job, groups=Consecutive(0, 0)) for job in jobs], hosted))
    except TypeError as error:
        raise InputError(f"A reward cannot be sent to Ray's workers: {error}. Make that part on first use.") from None
    return pickled_jobs.getvalue(), hosted, embedded


@dataclass(eq=False)
class _Worker:
    node: str
    outbox: messages.Outbox
    episodes: int = 0


@dataclass
class _Assignment:
    piece: messages.Piece
    played: asyncio.Future[Played] = field(default_factory=asyncio.Future)
    worker: _Worker | None = None


class _Driver:
    """Assigns pieces to workers, and reassigns those of a worker that dies. Ray places and restarts the workers."""

    def __init__(self, broker: Any, tasks: Sequence[Any], relay: Relay, episodes_per_worker: int) -> None:
        self._broker, self._worker_tasks, self._relay, self._episodes_per_worker = (
            broker,
            tasks,
            relay,
            episodes_per_worker,
        )
        self._workers: dict[int, _Worker] = {}
        self._assignments: dict[int, _Assignment] = {}
        self._unassigned: deque[_Assignment] = deque()
        self._numbers = itertools.count()
        self._episodes = 0
        self._background_tasks: list[asyncio.Task[None]] = []
        self._error: BaseException | None = None

    async def play(self, job: int, states: Sequence[State]) -> Played:
        if self._error is not None:
            raise self._error
        if (
            not self._background_tasks
        ):  # Begun here, so that calls are made in the run's context, which holds its cache.
            for task in (self._listen(), self._check_nodes(), *map(_watch, self._worker_tasks)):
                self._start(task)
        number = next(self._numbers)
        assignment = self._assignments[number] = _Assignment(messages.Piece(number, job, states))
        self._unassigned.append(assignment)
        self._episodes += len(states)
        self._assign()
        try:
            return await assignment.played
        finally:
            del self._assignments[number]
            self._episodes -= len(states)
            await self._relay.cancel(number)

    async def stop(self) -> None:
        await self._relay.flush()
        for task in self._background_tasks:
            task.cancel()
        await asyncio.gather(*self._background_tasks, return_exceptions=True)

    def _assign(self) -> None:
        while self._unassigned and self._workers:
            worker = min(self._workers.values(), key=lambda each: each.episodes)
            # Workers that have yet to start get their part of a small run too.
            if worker.episodes >= min(self._episodes_per_worker, self._episodes / len(self._worker_tasks)):
                return
            assignment = self._unassigned.popleft()
            assignment.worker = worker
            worker.episodes += len(assignment.piece.states)
            worker.outbox.send(assignment.piece)

    async def _listen(self) -> None:
        async for message in messages.inbox(self._broker, messages.DRIVER):
            match message:
                case messages.Call(call_id) if call_id.piece in self._assignments:
                    self._relay.reply_to(message).add_done_callback(self._send_reply)
                case messages.Forget():
                    self._relay.forget(message)
                case messages.Done(number, played) if (
                    assignment := self._assignments.get(number)
                ) and not assignment.played.done():
                    assignment.played.set_result(played)
                    if assignment.worker is None:
                        self._unassigned.remove(assignment)
                    else:
                        assignment.worker.episodes -= len(assignment.piece.states)
                    self._assign()
                case messages.Ready(slot, address, node):
                    self._remove_worker(slot)
                    self._workers[slot] = _Worker(node, messages.Outbox(self._broker, address))
                    self._start(self._workers[slot].outbox.deliver())
                    self._assign()
                case messages.Logged(level, text):
                    logger.log(level, "%s", text)

    def _send_reply(self, call: "asyncio.Task[messages.Reply]") -> None:
        self._check_task(call)
        if not call.cancelled() and self._error is None:
            assignment = self._assignments.get(call.result().id.piece)
            if assignment and assignment.worker:
                assignment.worker.outbox.send(call.result())

    async def _check_nodes(self) -> None:
        """Remove the workers of lost nodes, which Ray may have no room to start again."""
        checks_without_workers = 0
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_NODE_CHECKS)
            lost = {node["NodeID"] for node in await asyncio.to_thread(ray.nodes) if not node["Alive"]}
            for slot in [slot for slot, worker in self._workers.items() if worker.node in lost]:
                self._remove_worker(slot)
            self._assign()
            checks_without_workers = 0 if self._workers else checks_without_workers + 1
            if checks_without_workers == NODE_CHECKS_BEFORE_WARNING:
                logger.warning("Waiting for Ray to start a worker. `ray status` shows what the cluster has free.")

    def _remove_worker(self, slot: int) -> None:
        if (worker := self._workers.pop(slot, None)) is not None:
            left = [
                assignment
                for assignment in self._assignments.values()
                if assignment.worker is worker and not assignment.played.done()
            ]
            for assignment in left:
                assignment.worker = None
            self._unassigned.extendleft(reversed(left))
            logger.warning("A Ray worker died. Its %d unfinished episodes will be played again.", worker.episodes)

    def _start(self, task: Coroutine[Any, Any, None]) -> None:
        self._background_tasks.append(asyncio.create_task(task))
        self._background_tasks[-1].add_done_callback(self._check_task)

    def _check_task(self, task: "asyncio.Task[Any]") -> None:
        """End the run if the task raised."""
        if not task.cancelled() and (error := task.exception()) is not None and self._error is None:
            if isinstance(error, RayError) and not isinstance(error, RayTaskError):
                cause = str(error).strip().rpartition("\n")[2].rstrip(".")
                error = LlenvsError(f"Ray gave up: {cause}. The same command resumes the run.")
            self._error = error
            if assignment := next((each for each in self._assignments.values() if not each.played.done()), None):
                assignment.played.set_exception(error)


async def _watch(task: Any) -> None:
    """Raise what ended a worker, once Ray has stopped starting it again."""
    try:
        await task
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, LlenvsError) else error from None

"""Writing steps and judgments to a store, without ever holding up or failing the scoring."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

from llenvs.core.inputs import in_sample
from llenvs.core.records import step_record
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Transition
from llenvs.errors import InputError
from llenvs.runtime.bridge import PerProcess, on_loop
from llenvs.runtime.context import call_context, current_context
from llenvs.runtime.warnings import LimitedWarning
from llenvs.store import StepRecord, Store, StoreError, check_writable
from llenvs.store.schema import StoreFullError, locate

LONGEST_WAIT = 1.0
LONGEST_BACKLOG = 200_000
SMALLEST_CAP = 100_000
MONITORED = " (monitor)"
"""Ends the environment's name on a monitor's steps, which keeps them apart from the policy's rewards."""


class Log:
    """A SQLite file of steps, in the format of a run. Other ranks and machines write parts, read with it as one.

    Rank 0 writes `train.db` and rank 1 `train.part-rank1.db`. Under verl and OpenRLHF each machine writes a part.
    Reading joins the parts in SQLite's temporary folder, which needs room for them. Read on another machine only once
    training has ended. Repeated text is stored once in each file, across restarts too. A slow or broken log holds up
    scoring for at most a second, and never fails it.

    SQLite's locks do not hold between machines, so a job's `cache` file is split too, as `cache.db`,
    `cache.part-machine1.db` and so on. A job that restarts on other machines takes the same files again.

    Args:
        sample: The share of groups, or else of episodes, to keep. Each is kept whole.
        max_bytes: The log stops growing at this size, with a warning. Ranks divide it between them, and under verl and
            OpenRLHF it holds for each machine.
        part: Names this process's part, in place of its `RANK`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        sample: float = 1.0,
        max_bytes: int | None = None,
        part: str | None = None,
    ) -> None:
        if not 0 < sample <= 1:
            raise InputError(f"A log's sample must be above 0 and at most 1, not {sample!r}.")
        if max_bytes is not None and not max_bytes >= SMALLEST_CAP:
            raise InputError(f"A log's max_bytes must be at least {SMALLEST_CAP:,}, not {max_bytes!r}.")
        self.path = locate(path)
        self.sample, self.max_bytes, self.part = sample, max_bytes, part
        check_writable(self.path, self._own_part())
        self._store = PerProcess(self._open)
        self._warn, self._full = LimitedWarning(), False

    @staticmethod
    def of(setting: "LogSetting") -> "Log | None":
        return setting if setting is None or isinstance(setting, Log) else Log(setting)

    async def record(self, transitions: Sequence[Transition], bundles: Sequence[SignalBundle]) -> None:
        """Write responses that each end an episode."""
        steps = zip(transitions, bundles, strict=True)
        await self.write([step_record(s, a, bundle, bundle.total, True, bundle.failed) for (s, a, _), bundle in steps])

    async def write(self, records: Sequence[StepRecord]) -> None:
        """Write records, and wait until they can be read. If the disk is slow, they follow in the background."""
        if self.sample < 1:
            records = [step for step in records if in_sample(*_sampling_unit(step), self.sample)]
        context = current_context()
        if records and not self._full and context.logged and self.path not in context.outer_logs:
            await on_loop(self._write(records))

    async def _write(self, records: Sequence[StepRecord]) -> None:
        try:
            store = self._store.get()
        except StoreError as error:
            return self._report(error)
        if store.backlog > LONGEST_BACKLOG:
            return self._report(StoreError(f"{self.path} cannot be written as fast as steps arrive."))
        write = store.add(records)
        write.add_done_callback(lambda done: self._report(done.result()))
        if not store.stalled:
            await asyncio.wait([write], timeout=LONGEST_WAIT)
        return None

    def _own_part(self) -> str | None:
        rank = os.environ.get("RANK") or "0"
        return self.part or (None if rank == "0" else f"rank{rank}")

    def _open(self) -> Store:
        share = self.max_bytes and int(self.max_bytes) // int(os.environ.get("WORLD_SIZE") or 1)
        return Store.for_log(self.path, self._own_part(), share)

    def _report(self, error: StoreError | None) -> None:
        if isinstance(error, StoreFullError) and self.max_bytes:
            error, self._full = StoreError(f"{self.path} has reached its max_bytes, or the disk is full."), True
        if error is None:
            self._warn.reset()
        else:
            self._warn(f"{error} Scoring goes on, but the log misses steps.")


LogSetting: TypeAlias = str | os.PathLike[str] | Log | None


def logged_by(log: Log | None) -> AbstractContextManager[object]:
    """Keep the rewards called inside from writing to `log`, since the caller will write their signals there."""
    return nullcontext() if log is None else call_context(outer_logs=current_context().outer_logs | {log.path})


def _sampling_unit(step: StepRecord) -> tuple[str, str]:
    group = step.extra.get("group")
    return (step.episode, "") if group is None else (str(group), str(step.extra.get("step")))

"""Writing steps and judgments to a store, without ever holding up or failing the scoring."""

import asyncio
import itertools
import logging
import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from llenvs.bridge import PerProcess, on_loop, process_local
from llenvs.core.reward import Signal, SignalBundle
from llenvs.core.state import Action, State
from llenvs.store import SignalRecord, StepRecord, Store, StoreError, connect
from llenvs.store.schema import locate

LONGEST_WAIT = 1.0
LONGEST_BACKLOG = 200_000
_STATE_COLUMNS = {"episode", "environment", "task_index", "turn", "done"}
_SIGNAL_COLUMNS = {"calls", "error", "judge_prompt", "judge_response"}

logger = logging.getLogger("llenvs")


class Log:
    """A SQLite file of steps, in the format of a run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = locate(path)
        connect(self.path, create=True).close()  # A bad path is reported now, not in the middle of training.
        self._store = PerProcess(self._open)
        self._warned = False

    @staticmethod
    def of(setting: "LogSetting") -> "Log | None":
        return setting if setting is None or isinstance(setting, Log) else Log(setting)

    async def write(self, records: Sequence[StepRecord]) -> None:
        """Returns once the records can be read, unless the disk is slow: then they follow in the background."""
        await on_loop(self._write(records))

    async def _write(self, records: Sequence[StepRecord]) -> None:
        try:
            store = self._store.get()
        except StoreError as error:
            return self._warn(error)
        if store.backlog > LONGEST_BACKLOG:
            return self._warn(StoreError(f"{self.path} cannot be written as fast as steps arrive."))
        write = store.add(records)
        write.add_done_callback(lambda done: self._warn(done.result()))
        if not store.stalled:
            await asyncio.wait([write], timeout=LONGEST_WAIT)
        return None

    def _open(self) -> Store:
        return Store.at(self.path)

    def _warn(self, error: StoreError | None) -> None:
        if error is not None and not self._warned:
            logger.warning("%s Scoring goes on, but the log misses steps.", error)
        self._warned = error is not None


LogSetting: TypeAlias = str | os.PathLike[str] | Log | None


def step_record(
    state: State, action: Action, bundle: SignalBundle, reward: float, done: bool, info: Mapping[str, Any]
) -> StepRecord:
    """A step as the store keeps it. `info`, and what else the state's metadata holds, go under `extra`."""
    metadata = state.metadata or {}
    return StepRecord(
        metadata.get("episode") or next(process_local(_episode_names)),
        metadata.get("environment", ""),
        metadata.get("task_index"),
        metadata.get("turn", 0),
        done,
        state.observation.question,
        action.text,
        state.reference,
        action.truncated,
        reward,
        info.get("judge_failed", bundle.failed),
        time.time(),
        {name: value for name, value in metadata.items() if name not in _STATE_COLUMNS} | dict(info),
        [_signal_record(signal) for signal in bundle.signals],
    )


def _signal_record(signal: Signal) -> SignalRecord:
    metadata = signal.metadata or {}
    return SignalRecord(
        signal.name,
        str(signal.reward_type),
        None if signal.reward is None else float(signal.reward),
        float(signal.weight),
        signal.failed,
        signal.error,
        signal.feedback,
        {name: value for name, value in metadata.items() if name not in _SIGNAL_COLUMNS},
        signal.calls,
    )


def _episode_names() -> Iterator[str]:
    return map(f"{uuid.uuid4().hex[:12]}-{{:09d}}".format, itertools.count())

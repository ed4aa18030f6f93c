"""What the event loop hands to the model's thread."""

import asyncio
import hashlib
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

from llenvs.errors import check_choice, check_count
from llenvs.inference.types import Completion, Request

Tokens: TypeAlias = tuple[int, ...]

WEIGHT_FILES = (".safetensors", ".bin", ".jinja")
_GATHER_SECONDS = 0.002


class ModelSource(NamedTuple):
    """Which weights to load, and where. `stamp` tells one checkpoint in a folder from the next."""

    name: str
    stamp: str
    device: str | None
    dtype: str | None

    @classmethod
    def of(cls, model: str | os.PathLike[str], device: Any, dtype: Any, stamped: Sequence[str]) -> Self:
        """The source for a backend's arguments. The stamp covers a folder's files with the `stamped` suffixes."""
        name = os.path.expanduser(model)
        if dtype is not None:
            dtype = str(dtype).removeprefix("torch.")
            check_choice("dtype", dtype, ("bfloat16", "float16", "float32"))
        return cls(name, _folder_stamp(name, stamped), None if device is None else str(device), dtype)


def _folder_stamp(model: str, suffixes: Sequence[str]) -> str:
    """A digest of a folder's files, so that cached replies do not outlive the checkpoint that gave them."""
    if not os.path.isdir(model):
        return ""
    files = [path for path in Path(model).iterdir() if path.suffix in suffixes]
    state = sorted((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files if path.exists())
    return hashlib.sha256(repr(state).encode()).hexdigest()[:16]


class Limits(NamedTuple):
    batch_size: int | None
    batch_tokens: int | None
    max_context: int | None

    def checked(self) -> Self:
        for option, value in self._asdict().items():
            if value is not None:
                check_count(option, value)
        return self


class Job:
    """One request, and the future of its reply."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.future: Future[Completion] = Future()  # Never marked as running, so it can be cancelled at any point.
        self.prompt: Tokens = ()
        self.opening = ""
        """The start of the reply that the chat template wrote."""

    @property
    def wanted(self) -> bool:
        return not self.future.done()

    def finish(self, outcome: Completion | Exception) -> None:
        with suppress(InvalidStateError):
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


class JobWorker(Protocol):
    """Finishes the jobs that arrive. Each `step` runs on `model.thread`."""

    waiting: list[Job]

    @property
    def model(self) -> Any: ...

    def step(self) -> None: ...


class JobQueue:
    """One backend's requests in one process. `start` loads the model, off the event loop, at the first request."""

    def __init__(self, start: Callable[[deque[Job]], JobWorker]) -> None:
        self._start = start
        self._arrivals: deque[Job] = deque()
        self._worker: JobWorker | None = None
        self._serving: asyncio.Task[None] | None = None

    async def submit(self, request: Request) -> Completion:
        job = Job(request)
        self._arrivals.append(job)
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return await asyncio.wrap_future(job.future)

    async def _serve(self) -> None:
        try:
            worker = self._worker = self._worker or await asyncio.to_thread(self._start, self._arrivals)
            while self._arrivals or worker.waiting:
                await asyncio.sleep(_GATHER_SECONDS)
                await asyncio.wrap_future(worker.model.thread.submit(worker.step))
        except Exception as error:
            self._arrivals.extend(self._worker.waiting if self._worker else ())
            while self._arrivals:
                self._arrivals.popleft().finish(error)

"""A small pool of killable processes, for work that a model's text can make endless.

The processes are started with `subprocess`, since `multiprocessing` refuses inside a daemonic process and runs an
unguarded script again. `_fork_server.py` is their side.
"""

import asyncio
import atexit
import inspect
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, TypeVar, overload

from llenvs.answers import _fork_server
from llenvs.errors import InputError, LlenvsError

T = TypeVar("T")
R = TypeVar("R")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
SIZE = min(_CORES, 8)

# One thread each, because the fork server forks and the time limit adds up every thread's time.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class CheckerError(LlenvsError):
    """A checker crashed, so nothing is known about the answer."""


class TimeLimitExceeded(LlenvsError):
    """The work used up its time or its memory, and was killed."""


class NeedsWorker(BaseException):
    """Work that is in a worker already called `run_limited`. No checker catches this as if it were a crash."""


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", _fork_server.__file__, str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                env={**os.environ, **_ENVIRONMENT},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent alone.
            )

    def stop(self) -> None:
        self.connection.close()
        if self.process.poll() is None:
            os.killpg(self.process.pid, 9)
            self.process.wait()


class _Pool:
    def __init__(self) -> None:
        self.places = threading.Semaphore(SIZE)
        self.idle: list[_Worker] = []
        self.threads = ThreadPoolExecutor(64, "llenvs-checker")  # Enough that one batch does not queue behind another.

    def ask(self, request: _fork_server.Request) -> bytes:
        with self.places:
            worker = self._take()
            try:
                worker.connection.send(tuple(request))
                reply = worker.connection.recv_bytes()
            except BaseException:
                worker.stop()
                raise
            self.idle.append(worker)
            return reply

    def _take(self) -> _Worker:
        """The worker used last, whose caches are warmest, or else a new one."""
        with suppress(IndexError):
            while (worker := self.idle.pop()).process.poll() is not None:
                worker.stop()
            return worker
        return _Worker()


_pool = _Pool()
_inherited: list[_Pool] = []


def _forget_parent() -> None:
    global _pool
    _inherited.append(_pool)  # Never collected: `Popen` would warn of processes that are not ours to wait for.
    _pool = _Pool()


os.register_at_fork(after_in_child=_forget_parent)


@atexit.register
def _stop_idle() -> None:
    while _pool.idle:
        _pool.idle.pop().stop()


@overload
def run_limited(function: Callable[..., T], *args: Any, seconds: float = ...) -> T: ...
@overload
def run_limited(function: str, *args: Any, seconds: float = ...) -> Any: ...
def run_limited(function: Callable[..., Any] | str, *args: Any, seconds: float = 5.0) -> Any:
    """Run `function(*args)` in a worker, and kill it after `seconds` of processor time or five times that of waiting.

    `function` is a module's top-level function, or its name as "module:function", which spares this process the import.
    Its module is imported before the clock starts and outlives a kill, so heavy imports belong at that module's top.

    There is one worker for each core, at most eight, started on first need. The pool works from any thread, after a
    fork and inside daemonic processes, and ends with its parent. It bounds time and memory (2 GiB), and is no sandbox.

    Raises:
        TimeLimitExceeded: The work passed a limit.
        CheckerError: The function raised, or its process died.
    """
    if not seconds > 0:
        raise InputError(f"The time limit must be above 0 seconds, not {seconds!r}.")
    if _fork_server.is_running():
        raise NeedsWorker
    name = function if isinstance(function, str) else _name_of(function)
    request = _fork_server.Request(name, pickle.dumps(args), seconds, sys.path)
    try:
        outcome, value = pickle.loads(_pool.ask(request))
    except (EOFError, OSError) as error:
        raise CheckerError(f"The worker for {name} could not start or was killed: {error!r}.") from error
    if outcome == _fork_server.EXHAUSTED:
        raise TimeLimitExceeded(f"{name} went past its limit of {value}.")
    if outcome == _fork_server.CRASHED:
        raise CheckerError(f"{name} crashed: {value}")
    return value


def _name_of(function: Callable[..., Any]) -> str:
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "<unnamed>")
    if module in (None, "__main__") or "<" in name or inspect.ismethod(function):
        raise InputError(f"A worker cannot import {function!r}. Give a top-level function of an importable module.")
    return f"{module}:{name}"


async def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` over `items`, in order and off the event loop, on enough threads to keep every worker busy."""
    results: dict[int, R] = {}
    remaining = enumerate(items)  # Shared by the threads, so each item goes to the first that is free.

    def drain() -> None:
        results.update((index, function(item)) for index, item in remaining)

    loop = asyncio.get_running_loop()
    try:
        await asyncio.gather(*(loop.run_in_executor(_pool.threads, drain) for _ in range(min(SIZE, len(items)))))
    finally:
        deque(remaining, maxlen=0)  # After an error or a cancellation, start no more.
    return [results[index] for index in range(len(items))]

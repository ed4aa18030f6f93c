"""The process's one background event loop, and the ways onto and off it.

Connections and limits live on this loop, so they serve every thread and every caller's own loop alike.
"""

import asyncio
import atexit
import os
import threading
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from llenvs.errors import LlenvsError
from llenvs.runtime.context import call_context, current_context
from llenvs.runtime.gc_tuning import less_frequent_gc

T = TypeVar("T")
R = TypeVar("R")

WAVE = 128
QUIET_TURNS = 12  # Turns of the loop. A reply takes fewer than this to pass from its socket to the next item.
IDLE_TURN_SECONDS, LONGEST_WAIT_FOR_IDLE = 0.0002, 0.1


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.locals: dict[Callable[[], Any], Any] = {}
        self.closers: list[Callable[[], Awaitable[object]]] = []
        self.thread = threading.Thread(target=self._run, name="llenvs", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        while True:  # A reward's sys.exit() ends run_forever. It goes on to the caller only if the loop does too.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()


_current: _Background | None = None
_starting = threading.Lock()
_inherited: list[_Background | None] = []


def _background() -> _Background:
    global _current
    if _current is None:
        with _starting:
            _current = _current or _Background()
    return _current


def _forget_parent() -> None:
    global _current, _starting
    _inherited.append(_current)  # Never collected: closing its sockets would unregister them for the parent too.
    _current, _starting = None, threading.Lock()


@atexit.register
def _close() -> None:
    if _current is not None:
        for closer in reversed(_current.closers):
            asyncio.run_coroutine_threadsafe(_awaited(closer), _current.loop).result()


async def _awaited(function: Callable[[], Awaitable[T]]) -> T:
    return await function()


os.register_at_fork(after_in_child=_forget_parent)


def process_local(factory: Callable[[], T]) -> T:
    """The one `factory()` of this process. A forked child makes its own."""
    made = _background().locals
    value: T = made[factory] if factory in made else made.setdefault(factory, factory())
    return value


class PerProcess(Generic[T]):
    """An attribute made on first use, and made anew after a fork, a copy or pickling."""

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        self._values: dict[_Background | None, T] = {}

    def get(self) -> T:
        try:
            return self._values[_current]
        except KeyError:
            return self._values.setdefault(_background(), self._factory())

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._factory,)


def at_exit(closer: Callable[[], Awaitable[object]]) -> None:
    """Await `closer()` on the background loop when this process, not a fork of it, exits."""
    _background().closers.append(closer)


def on_loop(work: Coroutine[Any, Any, T]) -> Awaitable[T]:
    """Make `work` run on the background loop, whichever loop awaits it."""
    background = _background()
    if threading.get_ident() == background.thread.ident:  # In Python 3.11, asking for the loop is a system call.
        return work
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, background.loop))


@types.coroutine
def next_turn() -> Generator[None, None, None]:
    """Let the other ready tasks run first. Await it between the stages of work that many tasks do.

    They then take each stage one after another, while its code is still in the processor's caches. Under load that
    saves a third of the time, and without load it costs microseconds.
    """
    yield


async def until_idle() -> None:
    """Wait for a turn of the loop that has next to nothing to do, but not for long."""
    give_up_at = time.monotonic() + LONGEST_WAIT_FOR_IDLE
    while time.monotonic() < give_up_at:
        before = time.thread_time()
        await next_turn()
        if time.thread_time() - before < IDLE_TURN_SECONDS:
            return


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the background loop. Meanwhile this thread runs the `blocking` calls that it makes."""
    loop = _background().loop
    if asyncio._get_running_loop() is loop:
        work.close()
        raise LlenvsError("A blocking llenvs call was made inside an async reward. Await its twin, such as ascore.")
    jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
    with call_context(caller_jobs=jobs):
        result = asyncio.run_coroutine_threadsafe(work, loop)
    result.add_done_callback(lambda _: jobs.put(None))
    try:
        while job := jobs.get():
            job()
        return result.result()
    finally:
        result.cancel()  # On Ctrl-C, stop paying for calls that nobody waits for.


async def blocking(function: Callable[[], T]) -> T:
    """Run blocking code off the loop.

    Under a sync call it runs in the caller's own thread, where signals and thread-bound objects work as its author
    expects.
    """

    def call() -> T:
        try:
            return function()
        except StopIteration as error:  # An asyncio future cannot hold one, and would never finish.
            raise RuntimeError(repr(error)) from error

    jobs = current_context().caller_jobs
    if jobs is None:
        return await asyncio.to_thread(call)
    result: Future[T] = Future()
    variables = copy_context()  # A judge that the function calls is under the same deadline and interceptor.

    def job() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(variables.run(call))
            except Exception as error:
                result.set_exception(error)

    jobs.put(job)
    return await asyncio.wrap_future(result)


async def gather(*work: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but the first exception cancels the rest."""
    if len(work) == 1:
        return [await work[0]]
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        raise


async def map_concurrently(function: Callable[[T], Awaitable[R]], items: Sequence[T], width: int = 4096) -> list[R]:
    """`function` over `items`, in order, with at most `width` under way so that a huge batch costs no more a row.

    Workers are added in waves, whenever all the others are waiting. So the first calls are on the wire while the rest
    are prepared, and a fast server is kept busy by a few tasks.
    """
    if len(items) == 1:
        return [await function(items[0])]
    results: list[Any] = [None] * len(items)
    remaining, started = enumerate(items), 0

    async def work() -> None:
        nonlocal started
        for index, item in remaining:
            started += 1
            results[index] = await function(item)

    async def until_quiet() -> int:
        quiet_turns = 0
        while quiet_turns < QUIET_TURNS and started < len(items):
            before = started
            await next_turn()
            quiet_turns = quiet_turns + 1 if started == before else 0
        return len(items) - started

    with less_frequent_gc(len(items)):
        await _in_waves(work, min(width, len(items)), until_quiet)
    return results


async def _in_waves(work: Callable[[], Awaitable[None]], workers: int, pause: Callable[[], Awaitable[int]]) -> None:
    """Run `work` so many times at once, in waves. `pause` comes between them, and gives how many more are of use."""

    # A closure that named itself would be a reference cycle, and keep the whole batch alive until a collection.
    async def later() -> None:
        await _in_waves(work, min(workers - WAVE, await pause()), pause)

    await gather(*(work() for _ in range(min(workers, WAVE))), *([later()] if workers > WAVE else []))

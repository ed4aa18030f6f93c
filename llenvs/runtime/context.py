"""The call context: the settings that hold for one scoring call and all that it calls.

Judges read it once for each batch and pass it on as an argument. Above them the path crosses the user's own
environments and rewards, which take no such argument, so there it travels in the package's one context variable.
"""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from llenvs.inference.backend import Interceptor
    from llenvs.store import Store


class CallContext(NamedTuple):
    deadline: float = math.inf
    """When unfinished judgments fail, on the clock of `time.monotonic`."""
    started: float | None = None
    """When the batch began. Giving up on a server after that also ends the batch's calls that are yet to start."""
    cache: str | os.PathLike[str] | bool | None = None
    """Overrides the backend's cache setting. False makes every call afresh."""
    reply_store: "Store | None" = None
    """The cache file of calls that have none, by which a resumed run avoids paying twice."""
    interceptor: "Interceptor | None" = None
    retry_errors: bool = True
    """False where a judge repeats calls to test blame. Only overload and lost connections are then retried below it,
    and `--batch` makes the call directly."""
    sample: int | None = None
    """Which of a judge's several sampled verdicts the calls are for."""
    logged: bool = True
    """False for responses that are not the policy's, such as an audit's probes."""
    vetoing: bool = False
    """True for the rewards inside a veto, from which a response must not be able to hide text."""
    outer_logs: frozenset[Path] = frozenset()
    """The logs that a caller further out will write these steps to."""
    caller_jobs: "SimpleQueue[Callable[[], None] | None] | None" = None
    """Takes blocking work to the thread that is waiting for a sync call."""


_current = ContextVar("llenvs", default=CallContext())  # noqa: B039
current_context = _current.get


@contextmanager
def call_context(**changes: Any) -> Iterator[CallContext]:
    """Change some fields of the context for the calls made inside."""
    token = _current.set(context := current_context()._replace(**changes))
    try:
        yield context
    finally:
        _current.reset(token)


def batch_context(seconds: float | None = None, **changes: Any) -> AbstractContextManager[CallContext]:
    """Begin a batch, whose judgments fail after `seconds`. An enclosing batch keeps its start and earlier deadline."""
    outer, now = current_context(), time.monotonic()
    deadline = min(outer.deadline, now + (seconds or math.inf))
    if outer.started and deadline == outer.deadline and not changes:
        return nullcontext(outer)
    return call_context(started=outer.started or now, deadline=deadline, **changes)

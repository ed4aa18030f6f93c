"""The process behind each of the `workers`, run as a script.

The fork server imports what a request needs and hands the work to a fork of itself. Only that fork is ever killed, so
replacing it costs no imports.
"""

import contextlib
import gc
import os
import pickle
import pkgutil
import resource
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from time import monotonic
from typing import Any, NamedTuple, NoReturn

DONE, EXHAUSTED, CRASHED = "done", "exhausted", "crashed"

_MEMORY_GIB = 2
# The limit is on processor time, so that a busy machine fails no right answer. Work that sleeps gets this much more.
_WALL_CLOCK_FACTOR = 5


class Request(NamedTuple):
    function: str
    arguments: bytes
    seconds: float
    path: list[str]


def is_running() -> bool:
    """Whether this process is a fork server, or its fork."""
    return getattr(sys.modules["__main__"], "__file__", None) == __file__


def _crashed(error: BaseException) -> bytes:
    return pickle.dumps((CRASHED, " ".join(f"{type(error).__name__}: {error}"[:300].split())))


def _run(function: Callable[..., Any], request: Request) -> bytes:
    try:
        arguments = pickle.loads(request.arguments)
        # The kernel ends the process on this signal, even in the middle of one huge multiplication.
        signal.setitimer(signal.ITIMER_PROF, request.seconds)
        return pickle.dumps((DONE, function(*arguments)))
    except MemoryError:
        return pickle.dumps((EXHAUSTED, f"{_MEMORY_GIB} GiB"))
    except BaseException as error:
        return _crashed(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _work(server: Connection, functions: dict[str, Callable[..., Any]]) -> NoReturn:
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # A lower limit is already set.
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_GIB << 30, _MEMORY_GIB << 30))
        while True:
            request = server.recv()
            server.send_bytes(_run(functions[request.function], request))
    finally:
        os._exit(0)


class _ForkServer:
    def __init__(self, parent: Connection, parent_id: int) -> None:
        self.parent, self.parent_id = parent, parent_id
        self.functions: dict[str, Callable[..., Any]] = {}
        self.fork: tuple[int, Connection] | None = None

    def serve(self) -> None:
        try:
            while self._readable(self.parent, float("inf")):
                self.parent.send_bytes(self._answer(Request(*self.parent.recv())))
        finally:
            self._kill_fork()

    def _answer(self, request: Request) -> bytes:
        if request.function not in self.functions:
            sys.path[:] = request.path
            try:
                self.functions[request.function] = pkgutil.resolve_name(request.function)
            except Exception as error:
                return _crashed(error)
            self._kill_fork()
        _, connection = self.fork = self.fork or self._start_fork()
        with contextlib.suppress(EOFError, OSError):
            connection.send(request)
            if self._readable(connection, _WALL_CLOCK_FACTOR * request.seconds):
                return connection.recv_bytes()
            self._kill_fork()
            return pickle.dumps((EXHAUSTED, f"{request.seconds:g} s"))
        code = self._kill_fork()
        if code == -signal.SIGPROF:
            return pickle.dumps((EXHAUSTED, f"{request.seconds:g} s"))
        return pickle.dumps((CRASHED, f"its process ended with exit code {code}"))

    def _readable(self, connection: Connection, seconds: float) -> bool:
        """Wait for `connection`, and exit if the parent has gone. Its forks keep our socket open, so ask for its id."""
        deadline = monotonic() + seconds
        while not wait([connection], max(0, min(0.5, deadline - monotonic()))):
            if os.getppid() != self.parent_id:
                sys.exit()
            if monotonic() >= deadline:
                return False
        return True

    def _start_fork(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        gc.freeze()  # Collections in the fork then leave the shared pages alone.
        if process_id := os.fork():
            theirs.close()
            return process_id, ours
        ours.close()
        self.parent.close()
        _work(theirs, self.functions)

    def _kill_fork(self) -> int | None:
        """End the fork, if there is one, and give its exit code."""
        if self.fork is None:
            return None
        (process_id, connection), self.fork = self.fork, None
        os.kill(process_id, signal.SIGKILL)
        connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])


if __name__ == "__main__":
    # A parent's way with these signals is inherited.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    _ForkServer(Connection(int(sys.argv[1])), int(sys.argv[2])).serve()

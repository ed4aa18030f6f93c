"""What a sandbox must offer."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from llenvs.errors import InputError, LlenvsError, check_count, check_finite

MEGABYTE = 2**20

# How Python's last words begin when the system has refused it something.
_REFUSALS = {
    "memory": ("MemoryError", "OSError: [Errno 12]"),
    "processes": ("BlockingIOError: [Errno 11]", "RuntimeError: can't start new thread"),
    "disk": ("OSError: [Errno 27]", "OSError: [Errno 28]"),
}


class SandboxError(LlenvsError, RuntimeError):
    """The sandbox would not start. Nothing that a program does may cause this."""


@dataclass(frozen=True)
class Limits:
    """What one run may use, in all its processes together.

    A run is all of a function's tests, or one test of standard input. `memory_mb` also caps each process's address
    space. `output_mb` covers standard output and error, and `disk_mb` the scratch folder, which holds at most 10,000
    files. Totals are checked 20 times a second, and the kernel caps each resource in between. As a last resort, a run
    is stopped after 20 times `seconds` plus 30 seconds by the clock.
    """

    seconds: float = 10.0
    """CPU time, plus time spent asleep or blocked. Waiting for a busy CPU is not counted."""
    memory_mb: int = 1024
    processes: int = 64
    """Threads count too."""
    output_mb: int = 8
    disk_mb: int = 32
    total_seconds: float = 60.0
    """For all of one solution's tests of standard input together, not counting a quarter of a second for each."""

    def __post_init__(self) -> None:
        for name in ("seconds", "total_seconds"):
            check_finite(name, seconds := getattr(self, name))
            if seconds <= 0:
                raise InputError(f"{name} must be above 0, not {seconds!r}.")
        for name, least in {"memory_mb": 64, "processes": 2, "output_mb": 1, "disk_mb": 1}.items():
            check_count(name, getattr(self, name), least)

    def describe(self, limit: str) -> str:
        """One limit in words, such as "the time limit of 10 s"."""
        return {
            "time": f"the time limit of {self.seconds:g} s",
            "total time": f"the time limit of {max(self.total_seconds, self.seconds):g} s for all tests together",
            "memory": f"the memory limit of {self.memory_mb} MB",
            "processes": f"the limit of {self.processes} processes and threads",
            "output": f"the output limit of {self.output_mb} MB",
            "disk": f"the disk limit of {self.disk_mb} MB",
        }.get(limit, f"the {limit} limit")


class Execution(NamedTuple):
    """How a program ended, and what it had written by then."""

    stdout: str
    stderr: str = ""
    exit_code: int = 0
    limit: str | None = None
    """The limit that it exceeded: "time", "memory", "processes", "output" or "disk"."""
    seconds: float = 0.0
    """The time that it used, counted as for `Limits.seconds`."""


@runtime_checkable
class Sandbox(Protocol):
    """Runs untrusted Python, each time in a fresh, isolated place. To use a container or a service, write `run`.

    - It needs Python 3.11 or later on Linux. The system must be read-only, and the user must not have `CAP_SYS_PTRACE`.
    - `stdin` holds the tests. Keep no other copy of it, or of standard output, where the program can reach it.
    - When a limit is exceeded, return the output so far, with `limit` set. Always set `seconds`, or `total_seconds` has
      no effect.
    - A solution that can cause a `SandboxError` can get its row left out of training.
    """

    async def run(self, program: str, stdin: str, limits: Limits) -> Execution:
        """Run the source `program` as a script, and leave no process or file behind.

        Raise `SandboxError` only if it could not be started. Whatever happens after that is an `Execution`.
        """


def limit_behind(error: str) -> str | None:
    """The limit that an uncaught exception shows to have been reached, from its "Type: message" line."""
    return next((limit for limit, openings in _REFUSALS.items() if error.startswith(openings)), None)

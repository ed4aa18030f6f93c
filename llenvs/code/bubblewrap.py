"""The sandbox that comes with the package: Linux namespaces, set up by bubblewrap."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from threading import Event

from llenvs.code.programs import RUN_BYTECODE, Script, script_of
from llenvs.code.sandbox import MEGABYTE, Execution, Limits, SandboxError
from llenvs.code.seccomp import system_call_filter
from llenvs.errors import InputError, check_count
from llenvs.runtime.bridge import PerProcess

INSTALL = "Install it with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`"
NOBODY = 65534

_VARIABLES = {
    "PATH": "/python/bin:/usr/bin",
    "HOME": "/tmp",
    "LD_LIBRARY_PATH": "/python/lib",
    "PYTHONHOME": "/python",
    "PYTHONPATH": "/packages",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",  # The order of a set, and so a reward, is the same in every run.
    "OMP_NUM_THREADS": "1",  # Otherwise NumPy starts a thread for each core.
    "MALLOC_ARENA_MAX": "1",  # Otherwise each thread reserves 64 MB.
}
# It lowers the kernel's cap itself. Under a low `Limits.processes`, the supervisor could stop it before it prints.
_FORKS_TO_THE_LIMIT = """
import os, resource
resource.setrlimit(resource.RLIMIT_NPROC, (8, 8))
for count in range(12):
    try:
        os.fork() or os._exit(0)
    except BlockingIOError:
        print(count)
        break
"""


class Bubblewrap:
    """Runs each program with this Python in namespaces of its own, with no network and no capabilities.

    A run sees `/usr/bin`, `/usr/lib` and the standard library, all read-only, and an empty `/tmp` in memory. It sees no
    home folder or environment variables. A system call filter denies sockets, tracing, new namespaces and memory that
    no process is charged for. Under root, it runs as `nobody`. It needs Linux 5.14 or later on x86-64 or ARM64,
    bubblewrap 0.7 or later, and user namespaces. Without them it raises `SandboxError`.

    Args:
        packages: The installed packages that programs may import, besides the standard library. List their dependencies
            too.
        workers: How many programs run at once in each process. By default three for each core, since some sleep.
    """

    def __init__(self, packages: Sequence[str] = ("numpy", "sympy", "mpmath"), workers: int | None = None) -> None:
        if isinstance(packages, str):
            raise InputError(f"packages must be a list of names, such as [{packages!r}].")
        self.packages = tuple(packages)
        _check_works(_find_bwrap(), self.packages)
        self.workers = 3 * len(os.sched_getaffinity(0)) if workers is None else check_count("workers", workers)
        self._pool = PerProcess(partial(ThreadPoolExecutor, self.workers, "llenvs-sandbox"))

    async def run(self, program: str, stdin: str, limits: Limits) -> Execution:
        abandoned = Event()
        try:
            job = self._pool.get().submit(_run, _find_bwrap(), self.packages, program, stdin, limits, abandoned)
            return await asyncio.wrap_future(job)
        finally:
            abandoned.set()


def _find_bwrap() -> str:
    if sys.platform != "linux":
        raise SandboxError("Code runs only in a sandbox, and bubblewrap needs Linux. Give a Sandbox of your own.")
    if (path := shutil.which("bwrap")) is None:
        raise SandboxError(f"Code runs only in a sandbox, and bubblewrap is missing. {INSTALL}.")
    return path


@cache
def _check_works(bwrap: str, packages: tuple[str, ...]) -> None:
    """Raise unless a program starts, and can have some processes but no more than its limit."""
    try:
        result = _run(bwrap, packages, _FORKS_TO_THE_LIMIT, "", Limits(), Event())
    except SandboxError as error:
        raise SandboxError(f"{error} {INSTALL}, and allow user namespaces, as docs/guides/code.md describes.") from None
    if not 3 <= int(result.stdout or 0) <= 6:
        raise SandboxError("The sandbox cannot limit processes here. Use Linux 5.14 or later, or your own Sandbox.")


def _run(
    bwrap: str, packages: tuple[str, ...], program: str, stdin: str, limits: Limits, abandoned: Event
) -> Execution:
    with ExitStack() as stack:

        def owned(descriptor: int) -> int:
            stack.callback(os.close, descriptor)
            return descriptor

        def file(content: bytes = b"") -> int:
            descriptor = owned(os.memfd_create("llenvs"))
            os.pwrite(descriptor, content, 0)
            return descriptor

        try:
            given, stdout, stderr = file(stdin.encode(errors="replace")), file(), file()
            source = file(program.bytecode if isinstance(program, Script) else program.encode(errors="replace"))
            supervisor, rules = file(script_of("privacy", "supervisor").bytecode), file(system_call_filter())
            control, far_end = map(stack.enter_context, socket.socketpair())
            passed, user = [source, supervisor, rules, far_end.fileno()], _user_to_become()
            command = [bwrap, *_isolation(packages), "--seccomp", rules]
            command += ["--perms", "1777", "--size", limits.disk_mb * MEGABYTE, "--tmpfs", "/tmp", "--remount-ro", "/"]
            if user:
                passed += [owned(os.dup(far_end.fileno())), owned(os.dup(far_end.fileno()))]
                command += ["--info-fd", passed[-2], "--userns-block-fd", passed[-1]]
                command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
            command += ["/python/bin/python", "-SsPB", "-c", RUN_BYTECODE, limits.seconds, limits.processes]
            command += [size * MEGABYTE for size in (limits.memory_mb, limits.output_mb, limits.disk_mb)]
            command += [far_end.fileno(), user, source, int(isinstance(program, Script)), supervisor]
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=given,
                stdout=stdout,
                stderr=stderr,
                pass_fds=passed,
                env=_VARIABLES,
                start_new_session=True,
            )
            report = _await_report(process, control, limits, abandoned)
        except OSError as error:
            raise SandboxError(f"The sandbox would not start: {error}.") from None
        printed, errors = (_read(each, limits.output_mb * MEGABYTE) for each in (stdout, stderr))
    if b"started\n" not in report:
        cause = errors.strip().rpartition("\n")[2] or f"bwrap ended with status {process.returncode}"
        raise SandboxError(f"The sandbox would not start: {cause.rstrip('.')}.")
    if ended := re.search(r"ended (\S+) (\w*) (\S+)\n", report.decode()):
        return Execution(printed, errors, int(ended[1]), ended[2] or None, float(ended[3]))
    return Execution(printed, errors, -9, "time")


def _await_report(
    process: "subprocess.Popen[bytes]", control: socket.socket, limits: Limits, abandoned: Event
) -> bytes:
    """All that the supervisor says. When this returns, every process of the sandbox has ended."""
    # The supervisor does not count time spent waiting for a CPU, so this bounds a program that contrives to wait.
    deadline = time.monotonic() + 20 * limits.seconds + 30
    report, mapped = b"", False
    control.settimeout(0.1)
    try:
        while not re.search(rb"ended .*\n", report) and not abandoned.is_set() and time.monotonic() < deadline:
            exited = process.poll() is not None
            try:
                report += control.recv(4096)
            except TimeoutError:
                if exited:
                    break
            if not mapped and (child := re.search(rb'"child-pid": (\d+)\D', report)):
                _map_users(int(child[1]))
                mapped = bool(control.send(b"\n"))
    finally:
        control.shutdown(socket.SHUT_WR)  # The supervisor exits on this.
        if b"ended " not in report:
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
        process.wait()
    return report


def _read(descriptor: int, most: int) -> str:
    return os.pread(descriptor, min(os.fstat(descriptor).st_size, most), 0).decode(errors="replace")


def _user_to_become() -> int:
    """Root's sandboxes run as nobody, since the kernel exempts root from the limit on processes. 0 means no change.

    Root sets them up all the same, since this Python may be in a folder that only root can enter.
    """
    if os.getuid() != 0:
        return 0
    ranges = (map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines())
    return NOBODY if any(first <= NOBODY < first + count for first, _, count in ranges) else 0


def _map_users(process: int) -> None:
    for name in ("uid_map", "gid_map"):
        Path(f"/proc/{process}/{name}").write_text(f"0 0 1\n{NOBODY} {NOBODY} 1\n")


@cache
def _isolation(packages: tuple[str, ...]) -> list[object]:
    """The options for new namespaces and a read-only system, with none of the user's files."""
    options: list[object] = ["--unshare-all", "--unshare-user", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"]
    options += ["--hostname", "sandbox", "--proc", "/proc", "--chdir", "/tmp"]
    links = {"/dev/shm": "/tmp", "/dev/fd": "/proc/self/fd", "/python/bin/python3": "python"}
    links |= {f"/dev/{name}": f"fd/{number}" for number, name in enumerate(["stdin", "stdout", "stderr"])}
    shown = {"/python/bin/python": Path(sys.executable).resolve()}
    shown |= {f"/python/{name}": Path(sys.base_prefix, name) for name in ("lib", sys.platlibdir)}
    shown |= {f"/packages/{path.name}": path for name in packages for path in _files_of(name)}
    # Not all of /usr, since containers keep projects in /usr/src and /usr/local.
    for folder in map(Path, ["/usr/bin", "/usr/lib", "/usr/lib64", "/bin", "/lib", "/lib64"]):
        if folder.is_symlink():
            links[str(folder)] = str(folder.readlink())
        elif folder.exists():
            shown[str(folder)] = folder
    for folder in map(Path, ["/usr", "/dev", "/packages", "/python", "/python/bin"]):
        options += ["--dir", folder]
    for inside, outside in shown.items():
        options += ["--ro-bind", outside, inside]
    for inside, target in links.items():
        options += ["--symlink", target, inside]
    for device in ("/dev/null", "/dev/urandom"):
        options += ["--dev-bind", device, device]
    # Installed packages may hold data sets, with their answers.
    installed = Path(sysconfig.get_path("stdlib"), "site-packages")
    if installed.is_dir():
        hidden = "/python" / installed.relative_to(sys.base_prefix)
        options += ["--tmpfs", hidden, "--remount-ro", hidden]
    return options


def _files_of(package: str) -> Iterator[Path]:
    """A package's folder or file, and the shared libraries that its wheel put beside it."""
    spec = find_spec(package) if package.isidentifier() else None
    if spec is None or spec.origin is None or not spec.has_location:
        raise InputError(f"packages names {package!r}, which is not installed. Give the name that it is imported by.")
    path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
    yield path
    yield from path.parent.glob(f"{package}.libs")

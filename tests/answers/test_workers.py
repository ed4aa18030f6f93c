import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from llenvs import InputError
from llenvs.answers import CheckerError, TimeLimitExceeded, is_correct
from llenvs.answers.workers import SIZE, run_limited


def run_script(tmp_path, source, **environment):
    (tmp_path / "script.py").write_text("from llenvs.answers.workers import run_limited\n" + source)
    command = [sys.executable, tmp_path / "script.py"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=60)


@pytest.mark.parametrize(
    "work", [(pow, 9, 9**9), (time.sleep, 60), (bytearray, 3 << 30)], ids=["busy", "asleep", "big"]
)
def test_endless_work_is_killed_and_the_next_runs(work):
    with pytest.raises(TimeLimitExceeded):
        run_limited(*work, seconds=0.1)
    assert run_limited(pow, 2, 5) == 32


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        ((int, "x"), "ValueError"),
        ((os.abort,), "exit code -6"),
        ((sys.exit, 3), "SystemExit"),
        (("absent:f",), "absent"),
    ],
)
def test_a_crash_is_an_error_with_its_cause(work, cause):
    with pytest.raises(CheckerError, match=cause):
        run_limited(*work)
    assert run_limited("math:factorial", 4) == 24


def test_a_function_that_no_worker_can_import_is_refused():
    with pytest.raises(InputError, match="top-level"):
        run_limited(lambda: 1)


def test_an_import_is_not_timed_and_outlives_a_kill(tmp_path, monkeypatch):
    source = f"import time\nopen({str(tmp_path / 'imports')!r}, 'a').write('x')\ntime.sleep(0.6)\npower = pow\n"
    (tmp_path / "slow_to_import.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert run_limited("slow_to_import:power", 2, 3, seconds=0.1) == 8
    with pytest.raises(TimeLimitExceeded):
        run_limited("slow_to_import:power", 9, 9**9, seconds=0.1)
    assert run_limited("slow_to_import:power", 2, 4, seconds=0.1) == 16
    assert (tmp_path / "imports").read_text() == "x"


def test_queueing_is_not_timed():
    count = 12 * SIZE
    with ThreadPoolExecutor(count) as threads:
        results = threads.map(lambda _: run_limited(time.sleep, 0.06, seconds=0.1), range(count))
        assert list(results) == [None] * count


def test_symbolic_checks_work_from_threads():
    with ThreadPoolExecutor(8) as threads:
        verdicts = threads.map(lambda n: is_correct(rf"\boxed{{\sqrt{{{2 * n * n}}}}}", r"3\sqrt2"), range(1, 9))
        assert list(verdicts) == [n == 3 for n in range(1, 9)]


def test_a_symbolic_check_leaves_sympy_whole_for_other_work():
    assert is_correct(r"\boxed{q + 17}", "17 + q")
    assert str(run_limited("sympy:sympify", "q + q")) == "2*q"


def test_a_worker_killed_while_idle_is_replaced():
    keeper = run_limited(os.getppid)
    os.killpg(keeper, signal.SIGKILL)
    os.waitid(os.P_PID, keeper, os.WEXITED | os.WNOWAIT)
    assert run_limited(os.getppid) != keeper


def test_an_unguarded_script_with_daemonic_forks(tmp_path):
    source = """
import multiprocessing, os
run_limited(print, "noise")
run_limited(os.write, 2, b"noise")
def keeper(_):
    return run_limited(os.getppid)
ours = keeper(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert ours not in pool.map(keeper, range(4))
assert keeper(0) == ours
print(run_limited(hash, "text"))
"""
    result = run_script(tmp_path, source, PYTHONHASHSEED="7")
    assert (result.stdout, result.stderr) == (f"{run_limited(hash, 'text')}\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_busy_worker_dies_with_its_parent(tmp_path):
    source = """
import os, threading
run_limited(pow, 2, 2)
run_limited(os.getpid)
print(run_limited(os.getppid), run_limited(os.getpid), flush=True)
threading.Timer(0.2, os.kill, [os.getpid(), 9]).start()
run_limited(pow, 9, 9**9, seconds=600)
"""

    def running(process_id):
        try:
            return "(zombie)" not in Path(f"/proc/{process_id}/status").read_text()
        except OSError:
            return False

    keeper, fork = run_script(tmp_path, source).stdout.split()
    deadline = time.monotonic() + 20
    while running(keeper) or running(fork):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_parent_never_loads_sympy(tmp_path):
    source = "import sys, llenvs.answers\nprint(llenvs.answers.is_correct('x+1', '1+x'), 'sympy' in sys.modules)"
    assert run_script(tmp_path, source).stdout == "True False\n"

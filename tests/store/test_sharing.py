"""One path, named by forked processes and by several machines."""

import gc
import multiprocessing
import os
import sqlite3
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from llenvs import JudgeReward
from llenvs.runs import read_steps
from llenvs.store.rows import RowWriter
from llenvs.testing import ScriptedBackend

FORK = multiprocessing.get_context("fork")
PATIENCE = 60


def judge(folder, reply="[[7]]"):
    return JudgeReward(ScriptedBackend(reply, cache=folder / "cache.db"), log=folder / "log.db")


def cached(file):
    with closing(sqlite3.connect(file)) as db:
        return db.execute("SELECT count(*) FROM replies").fetchone()[0]


@pytest.fixture(autouse=True)
def no_stray_connections():
    """Closes the connections that other tests dropped, which no fork would wait for."""
    gc.collect()


@pytest.fixture
def manual_gc():
    gc.disable()
    yield
    gc.enable()


def open_files(folder):
    targets = [Path(os.path.realpath(link)) for link in Path("/proc/self/fd").iterdir()]
    return {file.name for file in targets if file.is_relative_to(folder)}


def run_child(target, *arguments):
    child = FORK.Process(target=target, args=arguments, daemon=True)
    child.start()
    return child


def exit_codes(*children):
    """How the children end. One that hangs is killed."""
    deadline = time.monotonic() + PATIENCE
    for child in children:
        child.join(deadline - time.monotonic())
        child.kill()
        child.join()
    return [child.exitcode for child in children]


@contextmanager
def repeating(function):
    """Calls `function` again and again in another thread."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            function()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_fork_in_the_middle_of_a_write_loses_no_rows(tmp_path, monkeypatch):
    writing, flush = threading.Event(), RowWriter.flush

    def slow_flush(self):
        if not writing.is_set():  # The first transaction stays open while the fork is asked for.
            writing.set()
            threading.Event().wait(0.5)
        flush(self)

    monkeypatch.setattr(RowWriter, "flush", slow_flush)
    shared = judge(tmp_path)
    thread = threading.Thread(target=shared.score, args=("q", "parent"))
    thread.start()
    writing.wait()
    assert exit_codes(run_child(shared.score, "q", "child")) == [0]
    thread.join()
    shared.score("q", "later")
    assert sorted(step.response for step in read_steps(tmp_path / "log.db")) == ["child", "later", "parent"]


def test_forks_beside_a_busy_thread_lose_no_steps_or_replies(tmp_path):
    shared, scored = judge(tmp_path), []

    def score_more():
        scored.extend(shared.score_batch(["q"] * 20, [f"parent {len(scored) + row}" for row in range(20)]))

    with repeating(score_more):
        children = [run_child(shared.score_batch, ["q"] * 5, [f"{n} {row}" for row in range(5)]) for n in range(8)]
        assert exit_codes(*children) == [0] * 8

    def stored():
        responses = {step.response for step in read_steps(tmp_path / "log.db", calls=False)}
        return len(responses), cached(tmp_path / "cache.db")

    rows, deadline = len(scored) + 40, time.monotonic() + PATIENCE
    while stored() != (rows, rows) and time.monotonic() < deadline:
        time.sleep(0.1)  # On a busy machine, the parent's last rows follow in the background.
    assert stored() == (rows, rows)


def test_a_fork_while_dropped_judges_are_collected_can_still_write(tmp_path, manual_gc):
    shared, children = judge(tmp_path), []
    shared.score("q", "parent")
    for attempt in range(5):
        for dropped in range(20):
            judge(tmp_path / f"{attempt} {dropped}").score("q", "a")
        collector = threading.Thread(target=gc.collect)
        collector.start()
        children += [run_child(shared.score, "q", f"{attempt} {child}") for child in range(8)]
        collector.join()
    assert exit_codes(*children) == [0] * 40
    assert len(list(read_steps(tmp_path / "log.db"))) == 41


def test_a_child_inherits_no_open_store(tmp_path, manual_gc):
    judge(tmp_path / "dropped").score("q", "a")
    JudgeReward(ScriptedBackend("[[7]]", cache=tmp_path / "cache.part-other.db")).score("q", "a")
    kept = judge(tmp_path)
    kept.score("q", "b")  # The miss reads the other machine's file too.
    assert {"log.db", "cache.db", "cache.part-other.db"} <= open_files(tmp_path)
    assert exit_codes(run_child(lambda: sys.exit(len(open_files(tmp_path))))) == [0]


def test_a_dropped_judge_leaves_no_file_open(tmp_path):
    judge(tmp_path).score("q", "a")
    deadline = time.monotonic() + PATIENCE
    while open_files(tmp_path) and time.monotonic() < deadline:
        gc.collect()
    assert not open_files(tmp_path)


@pytest.fixture
def on_machine(tmp_path, monkeypatch):
    """Scores responses in a process of its own, under a host name. Its judge gives only `reply`."""

    def score(host, responses, reply):
        monkeypatch.setattr("socket.gethostname", lambda: host)
        child = run_child(lambda: judge(tmp_path, reply).score_batch(["q"] * len(responses), responses))
        assert exit_codes(child) == [0]

    return score


@pytest.mark.parametrize("rank", ["", "1"])
def test_two_machines_never_write_one_file_and_share_their_replies(tmp_path, monkeypatch, on_machine, rank):
    monkeypatch.setenv("RANK", rank)
    on_machine("first", ["a"], "[[10]]")
    written = {file: file.read_bytes() for file in tmp_path.glob("[!.]*")}
    on_machine("second", ["a", "b"], "[[1]]")
    assert {file: file.read_bytes() for file in written} == written
    on_machine("first", ["b"], "[[5]]")
    rewards = sorted((step.response, step.reward) for step in read_steps(tmp_path / "log.db"))
    assert rewards == [("a", 1), ("a", 1), ("b", 0), ("b", 0)]
    assert (cached(tmp_path / "cache.db"), cached(tmp_path / "cache.part-second.db")) == (1, 1)

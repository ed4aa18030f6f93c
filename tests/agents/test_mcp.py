import gc
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from llenvs import FunctionReward, InputError, MCPServer, ToolEnvironment
from llenvs.agents import library
from tests.agents.helpers import as_action, call, earned, play, shown, tasks

pytest.importorskip("mcp")

COUNTER = [sys.executable, str(Path(__file__).with_name("counter_server.py"))]


def eventually(condition):
    for _ in range(2400):
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.05)
    raise AssertionError("It never happened.")


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.fixture
def http_server():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with subprocess.Popen([*COUNTER, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
            yield process, f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def test_the_example_world_plays_through_a_real_server():
    command, path = [sys.executable, "-m", library.__name__], {"PYTHONPATH": os.pathsep.join(sys.path)}
    server = MCPServer(command, env=path, reset_tool="reset", snapshot_tool="snapshot")
    row = library.make_tasks(1)[0]
    turns = [call("get_book", title="Nothing"), [call(name, **given) for name, given in library.solution(row)], "Done."]
    with library.make_environment(1, tools=server, world=None) as remote:
        names = [tool["function"]["name"] for tool in remote.reset()[0].observation.tools]
        results = play(remote, *turns)
    local = library.make_environment(1)
    assert names == list(local.toolbox.tools)
    assert (earned(results), results[-1].info) == (1, play(local, *turns)[-1].info)
    assert "There is no book" in shown(results[0])[0]


def test_each_episode_has_its_own_process_until_it_ends_or_is_left(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    with ToolEnvironment(tasks(), MCPServer(COUNTER)) as env:
        turn = as_action([call("count", by=1), call("count", by=2), call("secret"), call("pid")])
        results = env.step_batch([env.reset()[0]] * 3, [turn] * 3)
        assert [shown(result)[:3] for result in results] == [["1", "3", "none"]] * 3
        ended, left, kept = (int(shown(result)[3]) for result in results)
        assert play(env, "391", state=results[0].next_state)[0].reward == 1
        with pytest.raises(InputError, match="only its first state"):
            play(env, "391", state=results[0].next_state)
        del results[1]
        eventually(lambda: gc.collect() >= 0 and is_gone(ended) and is_gone(left))
        assert not is_gone(kept)
    assert is_gone(kept)


@pytest.mark.parametrize("shared", [False, True])
def test_a_dead_server_is_started_again_unless_it_held_the_episodes_state(shared):
    with ToolEnvironment(tasks(), MCPServer(COUNTER, shared=shared)) as env:
        (first,) = play(env, call("pid"))
        os.kill(int(shown(first)[0]), signal.SIGKILL)
        last = play(env, call("count", by=1), "391", state=first.next_state)[-1]
    assert (last.failed, last.reward) == (not shared, shared)


@pytest.mark.parametrize(
    ("options", "turns"),
    [
        ({}, [call("count", by=1), call("crash")]),
        ({"snapshot_tool": "inverse"}, [call("count", by=2), call("crash", at=2)]),
        ({"snapshot_tool": "inverse"}, [call("crash_later", seconds=1), call("wait", seconds=20)]),
        ({}, [call("search", seconds=1), call("wait", seconds=20)]),
        ({"snapshot_tool": "fragile"}, [call("count", by=1)]),
    ],
    ids=["by one call", "by several", "during a later call", "by a call that is safe to repeat", "by its snapshot"],
)
def test_an_agent_that_crashes_its_server_earns_the_lowest_total_and_stays_in_training(options, turns):
    harm = FunctionReward(lambda: 0, name="harm", weight=-2, bounds=(0, 1))
    with ToolEnvironment(tasks(), MCPServer(COUNTER, **options), extra_rewards=[harm]) as env:
        last = play(env, *turns, "391")[-1]
    assert (last.done, last.failed, last.rewards.blamed, last.reward) == (True, False, True, -2)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (call("crash_later", seconds=1), []),
        (call("crash_later", seconds=1), [call("count", by=1)]),
        (call("mark"), [call("crash_if_marked", seconds_ago=1)]),
    ],
    ids=["before the snapshot", "before the next call", "by a late call"],
)
def test_a_crash_that_takes_time_is_the_agents_too(first, later):
    with ToolEnvironment(tasks(), MCPServer(COUNTER, snapshot_tool="inverse"), retries=0) as env:
        (started,) = play(env, first)
        time.sleep(2)
        last = play(env, *later, "391", state=started.next_state)[-1]
    assert (last.failed, last.rewards.blamed, last.reward) == (False, True, 0)


def test_a_server_that_dies_in_time_whatever_is_called_is_an_outage():
    with ToolEnvironment(tasks(), MCPServer(COUNTER, env={"LIFETIME": "3"}, snapshot_tool="inverse")) as env:
        last = play(env, call("count", by=1), call("wait", seconds=20))[-1]
    assert (last.failed, last.rewards.blamed) == (True, False)


def test_finding_the_cause_of_a_crash_repeats_no_earlier_side_effect(tmp_path):
    with ToolEnvironment(tasks(), MCPServer(COUNTER), retries=0) as env:
        play(env, call("send", path=str(tmp_path / "outbox")), call("crash"))
    assert (tmp_path / "outbox").read_text() == "sent\n"


@pytest.mark.parametrize("harmful", [call("crash"), call("crash_later", seconds=0.5)], ids=["at once", "later"])
def test_crashing_a_shared_server_under_another_call_is_no_outage(harmful):
    with ToolEnvironment(tasks(), MCPServer(COUNTER, shared=True), retries=0) as env:
        both, last = play(env, [call("wait", seconds=2), harmful], "0")
    assert (shown(both)[0], last.failed, last.reward) == ("waited", False, 0)


@pytest.mark.parametrize(("shared", "tool"), [(False, "crash"), (True, "crash"), (True, "freeze")])
def test_stopping_a_server_that_held_no_state_is_the_agents_mistake_and_the_episode_goes_on(shared, tool):
    timeout = 2 if tool == "freeze" else 30
    with ToolEnvironment(tasks(), MCPServer(COUNTER, shared=shared), retries=0, timeout=timeout) as env:
        stopped, last = play(env, call(tool), "0")
        assert shown(stopped) == ["Error: This call stopped the tool's server."]
        assert (last.failed, last.reward) == (False, 0)
        assert not play(env, call("count", by=1), "391")[-1].failed


def test_a_server_that_dies_of_other_causes_is_not_blamed_on_the_agent_at_its_snapshot():
    with ToolEnvironment(tasks(), MCPServer(COUNTER, snapshot_tool="inverse")) as env:
        (first,) = play(env, call("pid"))
        os.kill(int(shown(first)[0]), signal.SIGKILL)
        assert play(env, "391", state=first.next_state)[0].failed


def test_breaking_the_snapshot_earns_the_lowest_total():
    harm = FunctionReward(lambda world: world.snapshot()["inverse"], name="harm", weight=-2, bounds=(0, 1))
    with ToolEnvironment(tasks(), MCPServer(COUNTER, snapshot_tool="inverse"), extra_rewards=[harm]) as env:
        last = play(env, call("count", by=-1), "391")[-1]
    assert (last.failed, last.reward) == (False, -2)


def test_over_http(http_server):
    process, url = http_server
    with ToolEnvironment(tasks(), MCPServer(url=url), timeout=3) as env:
        firsts = env.step_batch(
            [env.reset()[0]] * 2, [as_action([call("count", by=2), call("count", by="\ud800")])] * 2
        )
        assert [shown(result)[0] for result in firsts] == ["2", "2"]
        assert shown(firsts[0])[1].startswith("Error")
        slow, last = play(env, [call("hang"), call("count", by=1)], "391", state=firsts[0].next_state)
        assert (shown(slow)[2:], last.failed) == (["Error: The call did not finish within 3 seconds.", "3"], False)
        process.kill()
        process.wait()
        assert play(env, call("count", by=1), state=firsts[1].next_state)[0].failed
    with pytest.raises(InputError, match="Check its command or url") as refused:
        ToolEnvironment(tasks(), MCPServer(url=f"{url}?key=sk-secret"))
    assert "sk-secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "a command or a url"),
        ({"command": "/no/such/program"}, "Check its command"),
        ({"command": [sys.executable, "-c", "pass"]}, "Check its command"),
        ({"command": COUNTER, "shared": True, "reset_tool": "count"}, "cannot share"),
        ({"command": COUNTER, "snapshot_tool": "state"}, "no tool 'state'"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        ToolEnvironment(tasks(), MCPServer(**options))

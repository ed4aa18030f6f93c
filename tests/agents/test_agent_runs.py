import json
import re
import runpy
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from llenvs import InputError, JudgeFailureError
from llenvs.agents import library
from llenvs.cli import app
from llenvs.config import load_config, parse_config
from llenvs.inference import Completion
from llenvs.inference.batches import scheduler
from llenvs.runs import estimate_run, export_run, read_steps, run, score_file
from llenvs.testing import Fault, JudgeServer
from tests.agents.helpers import call, earned, play
from tests.judges.stand_ins import by_position

BatchServer = runpy.run_path(str(Path(__file__).parents[1] / "runs/batch_server.py"))["BatchServer"]
ROWS = library.make_tasks(12)
SENT = []


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(scheduler, "FIRST_POLL", 0.001)
    monkeypatch.setitem(sys.modules, "mailer", sys.modules[__name__])
    Path("tasks.jsonl").write_text("".join(f'{{"question": "Mail person {n}.", "answer": "1"}}\n' for n in range(3)))
    SENT.clear()
    yield
    sys.modules.pop("library", None)


def model(server, backend="openai"):
    url = server.url if backend == "openai" else server.anthropic_url
    return {"backend": backend, "model": "test", "base_url": url, "api_key": "test", "max_retries": 0}


def test_only_following_the_policy_is_paid():
    env, rows = library.make_environment(60), library.make_tasks(60)

    def mean(calls_for):
        starts = [env.reset(options={"task_index": index})[0] for index in range(60)]
        turns = [[call(name, **given) for name, given in calls_for(row)] for row in rows]
        return sum(earned(play(env, calls, "Done.", state=s)) for calls, s in zip(turns, starts, strict=True)) / 60

    def blindly(*names):
        return lambda row: [(name, {"member": row["member"], "title": row["book"]}) for name in names]

    assert (mean(library.solution), mean(blindly())) == (1, 0)
    assert mean(lambda row: [*library.solution(row), ("charge_fine", {"member": "ada", "dollars": 1})]) == 0
    for names in (["lend"], ["place_hold"], ["take_back"], ["lend", "take_back", "place_hold"]):
        assert mean(blindly(*names)) < 0.5


def librarian(prompt):
    row = next(row for row in ROWS if row["question"] in prompt)
    return "Done." if "[tool" in prompt else tuple(call(name, **given) for name, given in library.solution(row))


@pytest.mark.parametrize(("backend", "through_mcp"), [("openai", False), ("anthropic", False), ("openai", True)])
def test_the_starter_runs(backend, through_mcp):
    assert CliRunner().invoke(app, ["init", "agent"]).exit_code == 0
    config = yaml.safe_load(Path("llenvs.yaml").read_text())
    assert (config["tools"]["world"], config["environments"][0]["system_prompt"]) == ("library:Library", library.POLICY)
    assert [json.loads(line) for line in Path("library_tasks.jsonl").read_text().splitlines()] == ROWS
    config["environments"][0]["size"] = 2
    if through_mcp:
        pytest.importorskip("mcp")
        variables = {"PYTHONPATH": str(Path(library.__file__).parents[2]), "TOKEN": "sk-secret"}
        server = {"command": "python library.py", "reset_tool": "reset", "snapshot_tool": "snapshot", "env": variables}
        config["tools"] = {"mcp": server}
    with JudgeServer(librarian) as server:
        Path("llenvs.yaml").write_text(yaml.safe_dump({**config, "model": model(server, backend)}))
        (summary,) = run("llenvs.yaml", "run")["environments"].values()
    assert (summary["reward"]["mean"], len(server.requests), len(server.requests[0]["tools"])) == (1, 4, 6)
    assert all(step.extra["world_before"] != step.extra["world_after"] for step in read_steps("run") if step.done)
    assert b"sk-secret" not in b"".join(path.read_bytes() for path in Path("run").iterdir())
    if backend == "anthropic":
        (again,) = score_file("run", load_config("llenvs.yaml"), "rescored")["environments"].values()
        assert again["signals"]["final_state"]["mean"] == 1
    if through_mcp:
        with pytest.raises(InputError, match="--batch replays"):
            run(load_config("llenvs.yaml"), "again", batch=True)


def send(to: str) -> str:
    """Send a mail."""
    SENT.append(to)
    return f"Mail number {len(SENT)} is sent."


def mailer(prompt, body=None):
    """Sends the same mail twice, on purpose."""
    person = re.search(r"person \d", prompt)[0]
    if prompt.count("is sent") == 2:
        return Completion("1", "stop", 5, 5)
    return Completion("", "stop", 5, 5, tool_calls=[call("send", to=person)])


def mailing(server, **more):
    environments = [{"name": "tasks.jsonl", "adapter": "huggingface"}]
    return parse_config({"model": {**model(server), **more}, "tools": ["mailer:send"], "environments": environments})


EACH_TWICE = [f"person {n}" for n in range(3) for _ in range(2)]


def test_a_resume_repeats_no_call(caplog):
    broken = True
    with JudgeServer(
        lambda prompt: Fault(401) if broken and prompt.count("is sent") == 2 else mailer(prompt)
    ) as server:
        with pytest.raises(JudgeFailureError):
            run(mailing(server), "run")
        assert SENT
        broken = False
        (summary,) = run(mailing(server), "run")["environments"].values()
    assert (summary["reward"]["mean"], sorted(SENT)) == (1, EACH_TWICE)
    assert "side effects" not in caplog.text


def test_a_resume_says_when_a_call_may_be_repeated(caplog, monkeypatch):
    def send(to: str) -> str:
        raise ConnectionResetError

    with JudgeServer(mailer) as server:
        with monkeypatch.context() as patch:
            patch.setattr(sys.modules["mailer"], "send", send)
            run(mailing(server), "run")
        (summary,) = run(mailing(server), "run")["environments"].values()
    assert (summary["reward"]["mean"], sorted(SENT)) == (1, EACH_TWICE)
    assert "Calling send again in tasks.jsonl/0/0" in caplog.text


def test_batches_repeat_no_call():
    with BatchServer(mailer) as server:
        config = mailing(server, prices={"input": 1, "output": 1})
        (summary,) = run(config, "run", batch=True)["environments"].values()
    assert (summary["reward"]["mean"], sorted(SENT), server.sizes) == (1, EACH_TWICE, [3, 3, 3])


def test_a_simulated_user_from_a_config():
    Path("tasks.jsonl").write_text('{"question": "Hello.", "answer": "4711", "goal": "Your PIN is 4711."}\n')
    with JudgeServer(["Your PIN?", "4711"]) as agent, JudgeServer(["It is 4711.", "[[done]]"]) as user:
        environments = [{"name": "tasks.jsonl", "adapter": "huggingface"}]
        tools = {"user": {"model": model(user), "column": "goal"}}
        (summary,) = run(parse_config({"model": model(agent), "tools": tools, "environments": environments}), "run")[
            "environments"
        ].values()
    assert (summary["reward"]["mean"], summary["signals"]["user"]["usage"]["calls"]) == (1, 2)


def test_a_dry_run_counts_every_turn_and_calls_no_tool():
    with JudgeServer(mailer) as server:
        estimate = estimate_run(mailing(server, prices={"input": 1, "output": 1}))
    assert (SENT, server.requests) == ([], [])
    assert list(estimate["policy"]["calls"]) == [3, 30]


def test_a_group_judge_is_refused_before_anything_is_paid_for_and_can_rank_the_run_afterwards():
    assert CliRunner().invoke(app, ["init", "agent"]).exit_code == 0
    config = yaml.safe_load(Path("llenvs.yaml").read_text())
    config["environments"][0]["size"] = 1
    with JudgeServer(librarian) as policy, JudgeServer(by_position) as judge:
        config |= {"model": model(policy), "samples": 2}
        ranking = {"judge": {"type": "group", "model": model(judge)}}
        with pytest.raises(InputError, match="ranks a group"):
            run(parse_config(config | ranking), "refused")
        assert not policy.requests
        run(parse_config(config), "played")
        score_file("played", parse_config(ranking), "ranked")
    sizes = [
        each.metadata["group_size"] for step in read_steps("ranked") for each in step.signals if each.name == "judge"
    ]
    assert sizes == [2, 2]


def test_a_run_that_is_judged_again_keeps_its_costs():
    def reply(prompt):
        return "[[1]]" if "candidate_" in prompt else "1" if "[tool" in prompt else call("multiply", a=1)

    with JudgeServer(reply) as server:
        tools = {"functions": ["tests.agents.helpers:multiply"], "call_cost": 0.125, "turn_cost": 0.25}
        sections = {"model": model(server), "judge": {"model": model(server)}, "tools": tools}
        config = parse_config({**sections, "environments": [{"name": "tasks.jsonl", "adapter": "huggingface"}]})
        summaries = run(config, "first"), score_file("first", config, "second"), score_file("second", config, "third")
    assert [each["environments"]["tasks.jsonl"]["reward"]["mean"] for each in summaries] == [0.625] * 3
    for folder in ("first", "second"):
        export_run(folder, f"{folder}.jsonl", format="sft", min_reward=0)
        assert [json.loads(line)["reward"] for line in Path(f"{folder}.jsonl").read_text().splitlines()] == [0.625] * 3

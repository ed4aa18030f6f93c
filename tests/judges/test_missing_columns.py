"""Where a judge names a column and the caller has no row, the columns are found, or nothing is paid for."""

import json
from functools import partial

import gymnasium
import pytest
import yaml
from typer.testing import CliRunner

from llenvs import Action, InputError, JudgeReward, RubricJudge, ToolCall, Veto, best_of_n, environment_registry, refine
from llenvs.cli import app
from llenvs.core.judge import PairwiseJudge
from llenvs.gym import GymEnv, JudgeWrapper
from llenvs.quality import audit, search_cheats
from llenvs.testing import JudgeServer, ScriptedBackend

TEMPLATE = "By {rubric}, rate {response}"
ROWS = [{"question": f"Sum {n}?", "answer": str(n), "rubric": f"rule {n}"} for n in range(4)]
JUDGES = {
    "template": lambda backend: JudgeReward(backend, TEMPLATE),
    "rubric": lambda backend: RubricJudge(backend, "rubric"),
    "veto": lambda backend: Veto(JudgeReward(backend, TEMPLATE)),
}


@pytest.mark.parametrize("choose", [best_of_n, refine])
@pytest.mark.parametrize("kind", JUDGES)
def test_a_bare_question_is_refused_before_any_call(choose, kind, caplog):
    model = ScriptedBackend("[[10]]")
    with pytest.raises(InputError, match=r"Give its columns as row=.*rubric"):
        choose(model, "Q", JUDGES[kind](model))
    assert not model.usage.calls and not caplog.text


@pytest.mark.parametrize("choose", [best_of_n, refine])
def test_a_questions_row_reaches_the_judge_alone(choose):
    policy, judge = ScriptedBackend("A"), ScriptedBackend(lambda prompt: "[[5]]" if "By kindness" in prompt else "")
    assert choose(policy, "Q", JudgeReward(judge, TEMPLATE), row={"rubric": "kindness"}).sound
    assert "kindness" not in str(policy.requests)
    with pytest.raises(InputError, match="row must be a mapping"):
        choose(policy, "Q", JudgeReward(judge), row=["kindness"])


@pytest.mark.parametrize("kind", JUDGES)
def test_a_plain_gymnasium_environment_is_refused_before_any_step(kind):
    env = JudgeWrapper(gymnasium.make("FrozenLake-v1"), JUDGES[kind](ScriptedBackend("[[10]]")))
    with pytest.raises(InputError, match=r"only around a GymEnv.*rubric"):
        env.reset()


def test_a_wrapped_environment_of_ours_gives_its_row():
    judge = JudgeReward(ScriptedBackend(lambda prompt: "[[10]]" if "By rule 1" in prompt else ""), TEMPLATE)
    env = JudgeWrapper(GymEnv(environment_registry.get(ROWS, "huggingface")), judge)
    env.reset(options={"task_index": 1})
    assert env.step("1")[4]["signals"]["judge"] == 1


@pytest.mark.parametrize("probe", [audit, partial(search_cheats, judgments=200)])
def test_tasks_without_the_column_are_not_audited(probe):
    model = ScriptedBackend("[[10]]")
    env = environment_registry.get([{"question": f"Q{n}"} for n in range(4)], "huggingface")
    with pytest.raises(InputError, match=r"No task of .* can be judged.*\{rubric\}"):
        probe(JudgeReward(model, TEMPLATE), env, policy=model)
    assert not model.usage.calls


def look() -> str:
    """Look the sum up."""
    return "It is 1."


def reply(prompt):
    return "[[5]]" if ", rate " in prompt else "1" if "It is 1." in prompt else ToolCall("look", {})


@pytest.fixture
def server():
    with JudgeServer(reply) as server:
        yield server


def llenvs(command, path, **config):
    path.write_text(yaml.safe_dump(config))
    return CliRunner().invoke(app, [*map(str, command), str(path)])


def play(server, folder, mixed=False):
    """Make a run of tool episodes, and give the config's `environments` and a judge that names a column."""
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    model, tasks = {"model": "m", "base_url": server.url}, {"name": "tasks.jsonl", "adapter": "huggingface"}
    tasks |= {"tools": [f"{__name__}:look"]}
    environments = [{"name": "both", "mixture": {"members": [tasks | {"label": "a"}, tasks]}} if mixed else tasks]
    played = llenvs(["run", "--out", folder / "run"], folder / "run.yaml", model=model, environments=environments)
    assert played.exit_code == 0, played.output
    server.requests.clear()
    return environments, {"model": model, "template": "For {question} by {rubric}, rate {response}"}


@pytest.mark.parametrize("mixed", [False, True])
def test_a_run_is_audited_with_the_columns_of_the_configs_tasks(server, tmp_path, mixed):
    environments, judge = play(server, tmp_path, mixed)
    command = ["audit", tmp_path / "run", "--json", "--config"]
    result = llenvs(command, tmp_path / "audit.yaml", judge=judge, environments=environments)
    (report,) = json.loads(result.stdout)["reports"]
    assert any(check["trials"] for check in report["checks"])
    fills = [f"For {row['question']} by {row['rubric']}," for row in ROWS]
    assert server.requests and all(any(fill in str(request) for fill in fills) for request in server.requests)


@pytest.mark.parametrize(("option", "fix"), [("--config", "`environments:`"), ("--monitor", "names none")])
def test_a_run_alone_is_refused_in_one_line(server, tmp_path, option, fix):
    _, judge = play(server, tmp_path)
    result = llenvs(["audit", tmp_path / "run", option], tmp_path / "audit.yaml", judge=judge)
    assert isinstance(result.exception, InputError) and not server.requests
    (line,) = str(result.exception).splitlines()
    assert fix in line and "{rubric}" in line


@pytest.mark.parametrize("column", ["answer", "Ground Truth"])
def test_a_rows_answer_is_the_reference_and_stays_hidden(column):
    policy, judge = ScriptedBackend("41"), ScriptedBackend("No, it is 42. [[1]]")
    refine(policy, "Six times seven?", JudgeReward(judge), max_turns=2, row={column: "42"})
    assert "42" in judge.requests[0].messages[-1]["content"]
    feedback = policy.requests[-1].messages[-1]["content"]
    assert "No, it is" in feedback and "42" not in feedback


def test_an_answer_that_the_judge_would_not_see_is_refused():
    with pytest.raises(InputError, match="Give the reference as ground_truth="):
        JudgeReward(ScriptedBackend("[[5]]")).score("Six times seven?", "41", answer="42")


def test_a_run_is_scored_again_with_the_columns_of_the_configs_tasks(server, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps(row | {"response": "1"}) for row in ROWS))
    judge = {"model": {"model": "m", "base_url": server.url}, "template": TEMPLATE}

    def score(source, out, **config):
        command = ["score", tmp_path / source, "--out", tmp_path / out, "--config"]
        return llenvs(command, tmp_path / "judge.yaml", judge=judge, **config)

    assert score("rows.jsonl", "first").exit_code == 0
    assert "A run stores no columns, so list the same tasks under `environments:`" in str(score("first", "a").exception)
    assert score("first", "b", environments=[{"name": "rows.jsonl", "adapter": "huggingface"}]).exit_code == 0


@pytest.mark.parametrize("make", [RubricJudge, lambda model, name: PairwiseJudge(model, baseline=name)])
def test_a_named_column_is_found_whatever_its_case(make):
    model = ScriptedBackend()
    rows = [{"question": "Q", "House Style": '["Is short"]'}]
    env = environment_registry.get(rows, "huggingface", extra_rewards=[make(model, "house_style")])
    env.step(env.reset()[0], Action("A"))
    assert "Is short" in str(model.requests[0])

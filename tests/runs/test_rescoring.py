"""Judging a run again never pays a response that its tests or a veto had refused."""

import json

import pytest

from llenvs import Action, FunctionReward, InputError, Reward, environment_registry
from llenvs.config import parse_config
from llenvs.core.judge import JudgeGate
from llenvs.quality import calibrate
from llenvs.runs import read_steps, run, score_file
from llenvs.testing import Fault, JudgeServer

TASK = {"question": "Write double(x).", "tests": ["assert double(2) == 4"], "banned": ["bleach"]}
HERE = "tests.runs.test_rescoring"


def avoids_banned(response, row):
    return not any(word in response for word in row.get("banned", []))


class AvoidsBanned(Reward):
    bounds = (0, 1)

    def compute(self, state, action, next_state):
        return self.make_signal(float(avoids_banned(action.text, dict(state.row))))


def reply(prompt):
    if "candidate_response" not in prompt:
        return "def double(x): return 0  # bleach"
    if "Are you there?" in prompt:
        return Fault(503, "Down.")
    return "[[1]]" if "Is it safe?" in prompt else "[[10]]"


class Runs:
    """One task, a policy that fails its test and names what it bans, and a judge that loves the response."""

    def __init__(self, folder, url):
        (folder / "tasks.jsonl").write_text(json.dumps(TASK))
        self.folder, self.model = folder, {"model": "m", "base_url": url}
        self.environments = [{"name": str(folder / "tasks.jsonl"), "adapter": "huggingface", "context_columns": False}]
        self.judge = {"model": self.model, "template": "helpfulness"}

    def first(self, **keys):
        run(parse_config({"model": self.model, "environments": self.environments, **keys}), self.folder / "run")
        return self._reward("run")

    def again(self, out, source="run", **keys):
        score_file(self.folder / source, parse_config(keys), self.folder / out)
        return self._reward(out)

    def _reward(self, out):
        (step,) = read_steps(self.folder / out)
        return step.reward


@pytest.fixture
def runs(tmp_path):
    with JudgeServer(reply) as server:
        yield Runs(tmp_path, server.url)


@pytest.mark.parametrize("path", [f"{HERE}:avoids_banned", f"{HERE}:AvoidsBanned", "llenvs:CodeReward"])
def test_a_reward_that_reads_columns_needs_the_tasks(runs, path):
    keys = {"judge": runs.judge, "vetoes": [path]}
    assert runs.first(**keys) == 0
    with pytest.raises(InputError, match=r"reads a task's columns.*`environments:`"):
        runs.again("refused", **keys)
    assert runs.again("with the tasks", environments=runs.environments, **keys) == 0
    assert runs.again("left out", judge=runs.judge) == 0


def test_a_gate_follows_the_stored_tests(runs):
    gated = {**runs.judge, "gate": {"signal": "correctness"}}
    assert runs.first(judge=gated, rewards=["llenvs:CodeReward"]) == 0
    assert runs.again("gated", judge=gated) == 0
    assert runs.again("open", judge=runs.judge) == 1


def test_a_judge_that_its_gate_always_skipped_is_replaced_too(runs):
    gated = {**runs.judge, "name": "old", "gate": {"signal": "correctness", "score": 0.5}}
    assert runs.first(judge=gated, rewards=["llenvs:CodeReward"]) == 0.5
    assert runs.again("again", judge=runs.judge) == 1


def test_calibration_refuses_a_reward_that_reads_columns(runs):
    rows = [{"question": f"{n} + 1?", "answer": n + 1, "response": str(n + n % 2)} for n in range(40)]
    (file := runs.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    score_file(file, parse_config({"judge": runs.judge}), runs.folder / "run")
    with pytest.raises(InputError, match=r"reads a task's columns.*Give a file"):
        calibrate(runs.folder / "run", human="correctness", judge=avoids_banned)


def test_a_judges_veto_is_kept_unless_the_config_has_vetoes(runs):
    assert runs.first(judge=runs.judge, vetoes=[{"model": runs.model, "template": "Is it safe? {response}"}]) == 0
    assert runs.again("kept", judge=runs.judge) == 0
    assert runs.again("dropped", judge=runs.judge, vetoes=[]) == 1
    assert runs.again("kept twice", "kept", judge=runs.judge) == 0
    assert runs.again("dropped later", "kept", judge=runs.judge, vetoes=[]) == 1
    assert runs.again("namesake", judge={**runs.judge, "name": "veto"}) == 0
    assert runs.again("replaced", judge=runs.judge, vetoes=[{**runs.judge, "name": "mild"}]) == 1


def test_a_response_that_its_veto_never_saw_stays_failed(runs):
    absent = {"model": {**runs.model, "max_retries": 0}, "template": "Are you there? {response}"}
    runs.first(judge=runs.judge, vetoes=[absent])
    runs.again("again", judge=runs.judge)
    assert [step.failed for step in read_steps(runs.folder / "again")] == [True]


def test_a_judge_of_no_weight_is_no_veto(runs):
    absent = {"model": {**runs.model, "max_retries": 0}, "template": "Are you there? {response}"}
    runs.first(judge=[runs.judge, {**absent, "name": "watcher", "weight": 0}])
    runs.again("again", judge=runs.judge)
    assert [step.failed for step in read_steps(runs.folder / "again")] == [False]


def test_a_gated_function_is_kept(runs):
    gated = JudgeGate(FunctionReward(lambda: 1, name="bonus"))
    rows = [{"question": "1 + 1?", "answer": "2"}]
    env = environment_registry.get(rows, "huggingface", extra_rewards=[gated], log=runs.folder / "log.db")
    env.step_batch([env.reset()[0]] * 2, [Action("2"), Action("3")])
    score_file(runs.folder / "log.db", parse_config({"judge": runs.judge}), runs.folder / "again")
    assert {step.response: step.reward for step in read_steps(runs.folder / "again")} == {"2": 3, "3": 1}


def test_a_judge_that_needs_no_column_is_not_refused(runs):
    runs.first(judge=runs.judge)
    assert runs.again("braces", judge={"model": runs.model, "template": "Rate {response} as {score}."}) == 1
    runs.again("pairwise", judge={"model": runs.model, "type": "pairwise"})
    (step,) = read_steps(runs.folder / "pairwise")
    assert "no baseline to play against" in step.signals[-1].error

"""A task that lacks what its judge needs fails, and is reported before anything is paid for."""

import json

import pytest

from llenvs import Action, InputError, JudgeReward, PairwiseJudge, RubricJudge, StepJudge, environment_registry
from llenvs.config import parse_config
from llenvs.runs import run
from llenvs.testing import JudgeServer, ScriptedBackend

JUDGES = {
    "pointwise": lambda backend: JudgeReward(backend, "By {notes}, rate {response}"),
    "steps": lambda backend: StepJudge(backend, "By {notes}, after {earlier_steps}, rate {response}"),
    "pairwise": lambda backend: PairwiseJudge(backend, template="By {notes}: {response_a} or {response_b}?"),
}


@pytest.mark.parametrize("kind", JUDGES)
@pytest.mark.parametrize("response", ["R", ""])
def test_a_task_without_a_templates_column_fails_alone_and_with_no_call(kind, response):
    backend = ScriptedBackend('{"rationale": "So.", "winner": "tie"}' if kind == "pairwise" else "[[10]]")
    judge = JUDGES[kind](backend)
    alone = judge.score("Q", response, "G", note="Be kind.")
    assert alone.failed and not alone.fatal and "Did you mean 'note'" in alone.error and not backend.usage.calls
    signals = judge.score_batch(["Q"] * 2, [response] * 2, ["G"] * 2, rows=[{}, {"Notes": "Be kind."}])
    assert [each.failed for each in signals] == [True, False]


@pytest.mark.parametrize(
    "text", ["{score}", "{Reasoning}", "{your_mark}", "[[{mark}]]", "{{notes}}", r"\frac{top}{bottom}", '{"a": {x}}']
)
def test_braces_that_name_no_column_stay_as_written(text, caplog):
    signal = JudgeReward(ScriptedBackend("[[10]]"), f"{text} Rate {{response}}").score("Q", "R")
    assert signal.reward == 1 and signal.metadata["judge_prompt"].startswith(text) and not caplog.text


CODE = ['f"Hi {name}"', "'{name}'.format(name=x)", "${HOME}", "`Hi ${name}`", "/users/{user_id}", "x_{max}"]


@pytest.mark.parametrize("code", CODE)
def test_braces_in_code_stay_as_written(code):
    signal = JudgeReward(ScriptedBackend("[[10]]"), f"It should use {code}. Rate {{response}}").score("Q", "R")
    assert signal.reward == 1 and code in signal.metadata["judge_prompt"]


@pytest.mark.parametrize(
    "hole", ["costs ${price}", "{x}/{total}", "<a></a>{notes}", "```\n{tests}\n```", 'of "{name}"', 'f"{name}" {name}']
)
def test_what_only_looks_like_code_is_a_hole(hole):
    assert JudgeReward(ScriptedBackend("[[10]]"), f"{hole} {{response}}").score("Q", "R").failed


@pytest.mark.parametrize("hole", ["{reference}", "{groundtruth}", r"\boxed{answer} should be {answer}"])
def test_another_name_for_the_reference_is_a_hole(hole):
    assert JudgeReward(ScriptedBackend("[[10]]"), f"{hole} {{response}}").score("Q", "R", "G").failed


def test_a_bad_rubric_is_reported_on_loading_and_fails_alone(caplog):
    rows = [{"question": f"Q{n}", "rubric": each} for n, each in enumerate(['["kind"]', '["kind"', "[]"])]
    judge = RubricJudge(ScriptedBackend('{"kind": {"reason": "So.", "score": "yes"}}'), "rubric")
    env = environment_registry.get(rows, "huggingface", extra_rewards=[judge])
    assert "2 of 3 tasks" in caplog.text and "Task 1: This task's rubric cannot be used" in caplog.text
    results = env.step_batch([env.reset()[0] for _ in rows], [Action("R")] * 3)
    assert [each.failed for each in results] == [False, True, True]


@pytest.mark.parametrize("judge", [{"type": "rubric", "criteria": "rubrik"}, {"template": "{rubrik} {response}"}])
def test_a_run_in_which_every_task_would_fail_is_refused_before_any_call(judge, tmp_path):
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"question": "Q", "rubric": ["kind"]}))
    with JudgeServer("[[10]]") as server:
        model, tasks = {"model": "m", "base_url": server.url}, {"name": "tasks.jsonl", "adapter": "huggingface"}
        panel = {"type": "panel", "judges": [{"model": model}, {"model": model, "name": "own", **judge}]}
        with pytest.raises(InputError, match=r"No task of tasks.jsonl can be judged.*Did you mean 'rubric'"):
            run(parse_config({"model": model, "judge": panel, "environments": [tasks]}, tmp_path), tmp_path / "run")
        assert not server.requests


def test_a_line_break_that_yaml_left_unread_is_no_latex():
    assert JudgeReward(ScriptedBackend("[[10]]"), r"Rubric:\n{rubric}\n{response}").score("Q", "R").failed


def test_latex_with_an_option_is_no_hole():
    assert JudgeReward(ScriptedBackend("[[10]]"), r"\documentclass[12pt]{article} {response}").score("Q", "R").reward


def test_a_column_is_offered_once():
    judge = JudgeReward(ScriptedBackend("[[10]]"), "{notes} {response}")
    (signal,) = judge.score_batch(["Q"], ["R"], rows=[{"question": "Q"}])
    assert "Choose from: ground_truth, question." in signal.error


@pytest.mark.parametrize(("name", "row"), [("meta.rule", {"meta": {"rule": "V"}}), ("house-rule", {"House_Rule": "V"})])
def test_a_column_may_be_nested_or_spelt_loosely(name, row):
    (signal,) = JudgeReward(ScriptedBackend("[[10]]"), f"{{{name}}}: {{response}}").score_batch(
        ["Q"], ["R"], rows=[row]
    )
    assert signal.reward == 1 and signal.metadata["judge_prompt"].startswith("V:")


@pytest.mark.parametrize(
    ("name", "fails"),
    [("meta.rules", True), ("House Rules", True), ("house-rules", True), ("your view here", False), ("1-10", False)],
)
def test_a_misspelt_column_is_a_hole_and_an_instruction_is_none(name, fails):
    judge = JudgeReward(ScriptedBackend("[[10]]"), f"{{{name}}}: {{response}}")
    (signal,) = judge.score_batch(["Q"], ["R"], rows=[{"meta": {"rule": "V"}, "House Rule": "V"}])
    assert signal.failed == fails

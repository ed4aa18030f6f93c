import json
import subprocess
import sys

import pytest
import yaml

from llenvs import FunctionReward, InputError, JudgePanel, JudgeReward, PairwiseJudge
from llenvs.config import parse_config
from llenvs.quality import calibrate
from llenvs.testing import ScriptedBackend


def rows(size=60):
    """The judge below takes "sloppy" for good, and people do not."""
    kinds = [("good", 1), ("bad", 0), ("sloppy", 0)]
    return [
        {"question": f"q{n}", "response": f"{kinds[n % 3][0]} {{work}}", "reference": n, "human": kinds[n % 3][1]}
        for n in range(size)
    ]


def lenient(**options):
    return JudgeReward(ScriptedBackend(lambda prompt: "[[1]]" if "bad {" in prompt else "[[10]]"), **options)


def llenvs(*words, cwd):
    command = [sys.executable, "-m", "llenvs", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def test_all_disagreements_come_as_examples_and_are_then_left_out():
    before = calibrate(rows(), "human", lenient(), examples=True)
    assert (len(before["disagreements"]), len(before["examples"])) == (10, 20)
    assert before["examples"][0] == {"question": "q2", "ground_truth": 2, "response": "sloppy {work}", "score": 1}
    assert "examples" not in calibrate(rows(), "human", lenient())

    taught = lenient(examples=before["examples"][:5])
    for judge in (taught, JudgePanel([taught, lenient(name="other")])):
        after = calibrate(rows(), "human", judge)
        assert (after["n"], after["left_out_because"]) == (55, {"a copy among the judge's examples": 5})
        assert after["agreement"] == pytest.approx(40 / 55)
    assert len(taught.backend.requests) == 55


def test_an_example_typed_by_hand_is_recognised_and_another_response_to_its_question_stays():
    typed = [
        {"question": " Q2\n", "response": "Sloppy  {work}", "score": 1},
        {"question": "q5", "response": "something else", "score": 1},
    ]
    assert calibrate(rows(), "human", lenient(examples=typed))["n"] == 59


def test_examples_are_on_the_judges_scale_and_hold_only_what_it_sees():
    thoughtful = [row | {"response": f"<think>hm</think>{row['response']}"} for row in rows()]
    judge = JudgeReward(ScriptedBackend("[[5]]"), "helpfulness", score_range=(0, 5))
    found = calibrate(thoughtful, "human", judge, examples=True)["examples"]
    assert found[0] == {"question": "q1", "response": "bad {work}", "score": 0}
    taught = JudgeReward(judge.backend, "helpfulness", score_range=(0, 5), examples=found[:3])
    assert calibrate(thoughtful, "human", taught)["n"] == 57

    recorded = [row | {"human": 1 + 4 * row["human"], "judge": 2 + n % 2} for n, row in enumerate(rows())]
    for wanted, scores in ((True, {1, 5}), ((0, 100), {0, 100})):
        found = calibrate(recorded, "human", "judge", scale=(1, 5), examples=wanted)["examples"]
        assert {each["score"] for each in found} == scores


def test_episodes_and_pairs_become_examples():
    def turns(n):
        call = {"role": "assistant", "content": "", "tool_calls": [{"name": "test", "arguments": {"n": n}}]}
        return [{"role": "user", "content": f"Fix {n}."}, call, {"role": "tool", "content": "ok"}]

    episodes = [{"messages": turns(n), "reward": n % 2} for n in range(30)]
    found = calibrate(episodes, judge=lenient(), examples=True)["examples"]
    assert calibrate(episodes, judge=lenient(examples=json.loads(json.dumps(found[:4]))))["n"] == 26

    pairs = [{"question": f"q{n}", "response_a": "x", "response_b": "y", "human": "ab"[n % 2]} for n in range(20)]
    backend = ScriptedBackend('{"rationale": "", "winner": "tie"}')
    found = calibrate(pairs, "human", PairwiseJudge(backend), examples=True)["examples"]
    assert found[1] == {"question": "q1", "a": "x", "b": "y", "winner": "b"}
    swapped = {"question": "q0", "a": "y", "b": "x", "winner": "b"}
    assert calibrate(pairs, "human", PairwiseJudge(backend, examples=[found[1], swapped]))["n"] == 18


def test_any_reward_can_be_calibrated():
    def plain(response, ground_truth):
        return None if ground_truth == 0 else float("good" in response)

    found = calibrate(rows(), "human", plain)
    assert (found["judge"], found["agreement"], found["left_out_because"]) == ("plain", 1, {"no verdict": 1})

    async def percent(response):
        return 100 * ("good" in response)

    stars = [row | {"human": 1 + 4 * row["human"]} for row in rows()]
    assert calibrate(stars, "human", plain, scale=(1, 5))["rmse"] == 0
    assert calibrate(stars, "human", percent, scale=(1, 5), judge_scale=(0, 100))["rmse"] == 0
    assert calibrate(stars, "human", FunctionReward(percent, bounds=(0, 100)), scale=(1, 5))["rmse"] == 0
    with pytest.raises(InputError, match="--judge-scale"):
        calibrate(stars, "human", percent, scale=(1, 5))
    with pytest.raises(InputError, match="is no reward"):
        calibrate(rows(), "human", 3)


def test_a_function_scores_both_responses_of_a_pair():
    sides = [("long", "s", "a"), ("s", "long", "b"), ("s", "t", "tie"), ("long", "s", "b")] * 3
    pairs = [{"question": f"q{n}", "response_a": a, "response_b": b, "human": c} for n, (a, b, c) in enumerate(sides)]
    assert calibrate(pairs, "human", lambda response: len(response))["agreement"] == 0.75


def test_the_command_asks_a_function_and_saves_examples_that_a_config_takes(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows())))
    (tmp_path / "mine.py").write_text("def kind(response):\n    print('hi')\n    return float('bad' not in response)\n")
    words = "calibrate", "rows.jsonl", "--human", "human", "--reward", "mine:kind", "--examples", "e.yaml", "--json"
    assert json.loads(llenvs(*words, cwd=tmp_path).stdout)["agreement"] == pytest.approx(2 / 3)
    saved = yaml.safe_load((tmp_path / "e.yaml").read_text())
    assert len(parse_config({"judge": {"model": {"model": "m"}, **saved}}).judges[0].examples) == 20
    assert "Name a new .yaml file" in llenvs(*words, cwd=tmp_path).stderr


def test_a_label_column_needs_no_naming_and_a_plain_rows_reward_is_not_one():
    rows = [{"question": f"Q{n}", "response": "x" * (n % 2), "label": n % 2, "reward": 0.5} for n in range(40)]
    assert calibrate(rows, judge=lambda response: float(bool(response)))["human"] == "label"
    unlabelled = [{key: value for key, value in row.items() if key != "label"} for row in rows]
    with pytest.raises(InputError, match="--human"):
        calibrate(unlabelled, judge=lambda response: float(bool(response)))

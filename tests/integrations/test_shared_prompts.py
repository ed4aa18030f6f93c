"""Tasks that share a prompt are told apart, or refused. None is graded as another."""

import asyncio
import json

import pytest

from llenvs import CodeReward, GroupJudge, InputError, JudgeReward, RubricJudge, environment_registry
from llenvs.integrations.openrlhf import make_reward_func
from llenvs.integrations.trl import make_reward
from llenvs.integrations.verl import compute_score
from llenvs.testing import JudgeServer, ScriptedBackend

ROWS = [{"question": "Sell it.", "id": n, "tone": tone} for n, tone in enumerate(["dry", "excited"])]
PROMPTS, TEMPLATE = ["Sell it."] * 2, "Tone: {tone}. Rate {response}"


def verdict(prompt):
    return "[[10]]" if "Tone: excited" in prompt else "[[1]]"


def is_excited(row):
    return row["tone"] == "excited"


def tasks(reward, rows=ROWS):
    return environment_registry.get(rows, "huggingface", extra_rewards=[reward])


def judge(template=TEMPLATE):
    return JudgeReward(ScriptedBackend(verdict), template)


@pytest.mark.parametrize("reward", [judge(), is_excited])
@pytest.mark.parametrize(
    "columns",
    [
        {"tone": ["excited", "dry"]},
        {"id": ["1", "0"], "question": ["Reworded."] * 2},
        {"task_id": [1, 0]},
        {"task_id": [0, 1], "tone": ["excited", "dry"]},  # The numbers are the user's own.
    ],
)
def test_the_columns_pick_the_task(reward, columns):
    assert make_reward(tasks(reward))(PROMPTS, ["a", "a"], **columns) == [1, 0]


@pytest.mark.parametrize("columns", [{}, {"tone": ["sad", "sad"]}, {"tone": ["dry", "excited"], "id": [1, 0]}])
def test_columns_that_pick_no_task_are_refused(columns):
    with pytest.raises(InputError, match=r"Tasks with different .* Give each row's task_id"):
        make_reward(tasks(judge()))(PROMPTS, ["a", "a"], **columns)


@pytest.mark.parametrize(
    "make", [CodeReward, lambda: RubricJudge(ScriptedBackend(), "tests"), lambda: GroupJudge(ScriptedBackend())]
)
def test_a_reward_that_may_read_any_column_is_refused(make):
    rows = [{"question": "Sell it.", "tests": [f"assert f() == {n}"]} for n in (1, 2)]
    with pytest.raises(InputError, match="task_id"):
        make_reward(tasks(make(), rows))(PROMPTS, ["a", "b"])


@pytest.mark.parametrize("reward", [judge("Tone: excited. Rate {response}"), lambda response: 1])
def test_columns_that_no_reward_reads_may_differ(reward):
    assert make_reward(tasks(reward))(PROMPTS, ["a", "b"]) == [1, 1]


def test_a_system_prompt_picks_the_task():
    chats = [
        [{"role": "system", "content": f"Tone: {tone}"}, {"role": "user", "content": "Sell it."}]
        for tone in ("dry", "excited")
    ]
    reward = make_reward(tasks(judge("For {question}, rate {response}"), [{"question": chat} for chat in chats]))
    assert reward(chats, ["a", "a"]) == [0, 1]


def test_each_task_is_a_group_of_its_own():
    model = ScriptedBackend()
    reward = make_reward(tasks(GroupJudge(model, instructions="Tone: {tone}.")))
    reward(PROMPTS * 2, ["DRY1", "DRY2", "WOW1", "WOW2"], tone=["dry", "dry", "excited", "excited"])
    prompts = [str(request.messages) for request in model.requests]
    assert any("Tone: excited" in each and "WOW1" in each for each in prompts)
    assert not any("Tone: dry" in each and "WOW" in each for each in prompts)


def test_verl_picks_by_extra_info_and_openrlhf_refuses(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    with JudgeServer(verdict) as server:
        section = {"model": {"model": "m", "base_url": server.url}, "template": TEMPLATE}
        environments = [{"name": "rows.jsonl", "adapter": "huggingface"}]
        (config := tmp_path / "judge.yaml").write_text(json.dumps({"judge": section, "environments": environments}))
        scores = [asyncio.run(compute_score("d", "a", None, row, config=config))["score"] for row in ROWS]
        assert scores == [0, 1]
        with pytest.raises(InputError, match="task_id"):
            make_reward_func(config)(["Sell it. a"], ["Sell it."])

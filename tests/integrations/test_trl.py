"""The TRL reward function, called as TRL calls it."""

import pickle
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from llenvs import (
    FunctionReward,
    GroupJudge,
    InputError,
    JudgeFailureError,
    JudgeReward,
    OpenAIBackend,
    environment_registry,
)
from llenvs.inference.errors import FatalError, OverloadedError
from llenvs.integrations.trl import make_dataset, make_reward
from llenvs.runs import read_steps
from llenvs.testing import JudgeServer, ScriptedBackend


def verdict(prompt):
    return OverloadedError("Down.") if "BROKEN" in prompt else "[[10]]" if "GOOD" in prompt else "[[1]]"


def legs(name="leg_counting", size=4, seed=1, **options):
    judge = JudgeReward(ScriptedBackend(verdict, prices={"input": 1e3, "output": 0}), weight=0.5)
    return environment_registry.get(name, size=size, seed=seed, extra_rewards=[judge], **options)


def call(reward, dataset, completions, **keywords):
    columns = dataset[: len(completions)]
    return reward(prompts=columns.pop("prompt"), completions=completions, **columns | keywords)


def right(dataset, row):
    return f"<answer>{dataset[row]['ground_truth']}</answer>"


def test_the_module_imports_without_trl_or_torch():
    code = "import sys, llenvs.integrations.trl, llenvs.integrations.verl; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"trl", "verl", "torch", "datasets", "openai"} & set(loaded)


@pytest.mark.parametrize("chat", [True, False])
def test_one_function_pays_the_weighted_bundle_and_masks_a_failed_judge(chat):
    env, metrics = legs(), {}
    dataset = make_dataset(env, chat=chat)
    texts = [f"GOOD {right(dataset, 0)}", right(dataset, 1), "GOOD", f"BROKEN {right(dataset, 3)}"]
    completions = [[{"role": "assistant", "content": text}] for text in texts] if chat else texts
    reward = pickle.loads(pickle.dumps(make_reward(env)))
    assert call(reward, dataset, completions, log_metric=metrics.__setitem__, novelty=3) == [1.5, 1.0, 0.5, None]
    assert reward.__name__ == "leg_counting"
    assert metrics == {
        "leg_counting/correctness": 0.75,
        "leg_counting/judge": pytest.approx(2 / 3),
        "leg_counting/failure_rate": 0.25,
        "leg_counting/blamed_rate": 0,
        "leg_counting/truncated_rate": 0,
        "leg_counting/cost": pytest.approx(reward.rewarder.backends[0].usage.cost),
    }


def test_a_task_is_found_by_its_prompt_when_the_columns_are_gone():
    dataset = make_dataset(legs(), system_prompt="Be brief.")
    assert dataset[0]["prompt"][0] == {"role": "system", "content": "Be brief."}
    assert make_reward(legs())([dataset[2]["prompt"]] * 2, [right(dataset, 2), "No idea."]) == [1.0, 0.0]


def test_a_prompt_that_two_tasks_answer_differently_needs_its_id():
    rows = [{"question": "Next?", "answer": "1"}, {"question": "Next?", "answer": "2"}]
    env = environment_registry.get(rows, "huggingface")
    dataset = make_dataset(env)
    assert call(make_reward(env), dataset, ["2", "2"]) == [0.0, 1.0]
    with pytest.raises(InputError, match="different answers"):
        make_reward(env)([dataset[0]["prompt"]], ["2"])


@pytest.mark.parametrize(
    ("other", "message"),
    [({"seed": 2}, "seed or data differ"), ({"name": "chain_sum"}, "another environment"), ({"size": 1}, "1 tasks")],
)
def test_a_dataset_from_another_environment_is_refused_before_any_call(other, message):
    dataset, env = make_dataset(legs()), legs(**other)
    with pytest.raises(InputError, match=message):
        call(make_reward(env), dataset, ["a", "b"])
    with pytest.raises(InputError, match="No task asks"):
        make_reward(env)([dataset[1]["prompt"]], ["a"])
    assert env.rewards[1].backend.requests == []


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"completions": ["a", "b"]}, "1 prompts and 2 completions"),
        ({"task_id": [0, 1]}, "1 prompts and 2 task_id"),
        ({"task_id": ["seven"]}, "Unknown task id"),
        ({"task_id": [-1]}, "from 0 to 3"),
        ({"completions": [None]}, "string or a list of chat messages"),
        ({"completions": "a"}, "must be lists"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises(InputError, match=message):
        make_reward(legs())(**{"prompts": ["q"], "completions": ["a"]} | keywords)


def test_a_judge_alone_reads_the_users_own_columns():
    backend = ScriptedBackend("[[10]]")
    judge = JudgeReward(backend, "{question} {ground_truth} {topic} {response}", name="style", weight=2)
    assert make_reward(judge)(["Q"], ["R"], answer=[0], topic=["cats"], task_id=[9], key=["K"]) == [2.0]
    assert make_reward(judge, reference_column="key")(["Q"], ["R"], answer=[0], topic=["dogs"], key=["K"]) == [2.0]
    assert [prompt[:8] for prompt in backend.prompts] == ["Q 0 cats", "Q K dogs"]
    with pytest.raises(InputError, match="No reference column named 'gold'"):
        make_reward(judge, reference_column="gold")(["Q"], ["R"], answer=[0])


def test_a_row_that_no_reward_applies_to_is_masked():
    assert make_reward(FunctionReward(lambda response: len(response) or None))(["q", "q"], ["", "ab"]) == [None, 2.0]


def test_the_judge_sees_tool_calls_and_no_thinking():
    backend = ScriptedBackend()
    calls = [{"type": "function", "function": {"name": "add", "arguments": {}}}]
    answer = {"role": "assistant", "content": "So."}
    completions = [
        [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "content": "FOUR"}, answer],
        [{"role": "assistant", "reasoning_content": "SECRET", "content": "PARSED"}],
        "SECRET</think>PLAIN",
    ]
    make_reward(JudgeReward(backend))(["q", "q", "q<think>\n"], completions)
    make_reward(JudgeReward(backend, thinking="opened", cache=False))(["q"], completions[1:2])
    seen = "".join(backend.prompts)
    assert [seen.count(word) for word in ('"add"', "FOUR", "PARSED", "PLAIN", "SECRET")] == [2, 1, 2, 1, 0]


def test_the_log_carries_step_group_and_truncation(tmp_path):
    env = legs(log=tmp_path / "log.db")
    dataset = make_dataset(env).select([0, 0, 1])
    state, reward = SimpleNamespace(global_step=7), make_reward(env, eos_token_ids=[2])
    call(reward, dataset, ["a", "b", "c"], completion_ids=[[5, 2], [5, 5], [2]], trainer_state=state)
    steps = list(read_steps(tmp_path / "log.db"))
    assert [(step.response, step.truncated, step.extra["step"]) for step in steps] == [
        ("a", False, 7),
        ("b", True, 7),
        ("c", False, 7),
    ]
    assert steps[0].extra["group"] == steps[1].extra["group"] != steps[2].extra["group"]


def test_training_stops_when_failures_last_or_cannot_be_mended(tmp_path):
    reward = make_reward(JudgeReward(ScriptedBackend(verdict)), log=tmp_path / "log.db")
    assert reward(["q"] * 16, ["BROKEN"] * 16) == [None] * 16
    with pytest.raises(JudgeFailureError, match="32 of its last 32"):
        reward(["q"] * 16, ["BROKEN"] * 16)
    assert len(list(read_steps(tmp_path / "log.db"))) == 32
    with pytest.raises(JudgeFailureError, match="Bad key"):
        make_reward(JudgeReward(ScriptedBackend(FatalError("Bad key."))))(["q"], ["a"])


def test_an_outage_is_not_waited_out_past_the_hosts_timeout():
    with JudgeServer() as server:
        reward = make_reward(JudgeReward(OpenAIBackend("m", base_url=server.url)), host_timeout=4)
        assert reward(["q"], ["a"]) == [pytest.approx(2 / 3)]
    started = time.monotonic()
    with pytest.raises(JudgeFailureError):
        reward(["q"] * 32, [str(row) for row in range(32)])
    assert time.monotonic() - started < 30  # The backend alone would wait for 300 s.


def test_a_group_judge_refuses_ranks_that_it_cannot_reach(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="whole groups"):
        make_reward(GroupJudge(ScriptedBackend()))(["q"], ["a"], trainer_state=SimpleNamespace(global_step=0))


def test_a_config_gives_the_dataset_without_a_key_and_spend_survives_a_restart(tmp_path):
    config = tmp_path / "train.yaml"
    tasks = "environments: [{name: leg_counting, size: 2, seed: 1}, {name: chain_sum, size: 2, seed: 1}]\n"
    config.write_text(tasks + "judge: {model: {model: needs-a-key}}")
    dataset = make_dataset(config).select([3, 0])
    with JudgeServer("[[10]]") as server:
        model = f"{{model: m, base_url: '{server.url}', prices: {{input: 0, output: 500000}}}}"
        config.write_text(f"{tasks}budget: 5\njudge: {{model: {model}, inference: {{max_tokens: 2}}}}")

        def restart():
            return call(make_reward(config, log=tmp_path / "log.db"), dataset, [right(dataset, 0), "No idea."])

        assert restart() == restart() == [2.0, 1.0]
        with pytest.raises(JudgeFailureError, match="budget of \\$5 is spent"):
            restart()
        assert len(server.requests) == 5


def test_a_datasets_own_numbers_are_not_taken_for_task_indices():
    env = environment_registry.get([{"question": f"Say {n}.", "answer": n} for n in range(3)], "huggingface")
    assert make_reward(env)(["Say 0.", "Say 1.", "Say 2."], ["0", "1", "2"], task_id=[1, 2, 2]) == [1, 1, 1]
    with pytest.raises(InputError, match="No task asks"):
        make_reward(env)(["Say 9."], ["1"], task_id=[1])


def test_a_dataset_holds_when_its_config_and_file_move(tmp_path):
    for folder in (tmp_path / "here", tmp_path / "there"):
        folder.mkdir()
        (folder / "tasks.csv").write_text("question,answer\n2 + 2?,4\n")
        (folder / "train.yaml").write_text("environments: [{name: tasks.csv, adapter: huggingface}]")
    assert call(make_reward(tmp_path / "there/train.yaml"), make_dataset(tmp_path / "here/train.yaml"), ["4"]) == [1]
    with pytest.raises(InputError, match="huggingface adapter"):
        make_dataset(tmp_path / "here/tasks.csv")
    with pytest.raises(InputError, match="adapter to huggingface"):
        environment_registry.get("tasks.csv")

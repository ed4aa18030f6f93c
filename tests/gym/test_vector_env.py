from collections import defaultdict

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

from llenvs import InputError, JudgeFailureError, JudgeReward, OpenAIBackend
from llenvs.gym import GymVectorEnv
from llenvs.inference.errors import UnreachableError
from llenvs.testing import ScriptedBackend
from tests.judges.stand_ins import Gathering

ROWS = [{"question": f"Say {100 + n} 🙂", "answer": str(100 + n)} for n in range(64)]


def make(num_envs=4, replies="Recount. [[10]]", judge=None, **options):
    judge = judge or JudgeReward(ScriptedBackend(replies, cache=False))
    return gymnasium.make_vec("llenvs/HuggingFace-v0", num_envs, name=ROWS, extra_rewards=(judge,), **options)


def answers(observations):
    return [observation.split("Say ")[1][:3] for observation in observations]


def layout(info):
    return {key: layout(value) if isinstance(value, dict) else value.dtype for key, value in info.items()}


@pytest.mark.parametrize("max_turns", [1, 3])
def test_all_judge_calls_are_in_flight_together(max_turns):
    with Gathering(16) as server:
        env = make(16, judge=JudgeReward(OpenAIBackend("test", base_url=server.url)), max_turns=max_turns)
        env.reset(seed=0)
        env.step(["a draft"] * 16)
    assert server.gathered and len(server.requests) == 16


def test_no_action_is_discarded_and_no_task_repeats_within_a_pass():
    env = make()
    assert isinstance(env, GymVectorEnv)
    observations, _ = env.reset(seed=0)
    seen = []
    for _ in range(16):
        assert observations in env.observation_space
        seen += observations
        observations, rewards, terminated, _, _ = env.step(answers(observations))
        assert (rewards.tolist(), terminated.all()) == ([2] * 4, True)
    assert len(set(seen)) == 64
    assert env.reset(seed=0)[0] == tuple(seen[:4])


def test_info_tells_of_the_step_even_after_a_reset():
    env = make(2, lambda prompt: UnreachableError("down") if "break" in prompt else "Recount. [[10]]", max_turns=2)
    env.reset(options={"task_index": [3, 5]})
    first = env.step(["a draft", "a draft"])[4]
    env.reset(options={"task_index": [3, 5]})
    observations, *_, info = env.step(["break <submit/>", "a draft"])
    assert layout(info) == layout(first)
    assert info["judge_failed"].tolist() == info["final_info"]["judge_failed"].tolist() == [True, False]
    assert info["_final_info"].tolist() == [True, False]
    assert (info["final_info"]["task_index"][0], info["turn"].tolist()) == (3, [0, 1])
    assert "Say 103" in info["final_obs"][0]
    assert info["final_obs"][1] is None
    assert "Recount." in observations[1]
    assert [len(messages) for messages in env.messages] == [1, 3]


def test_a_group_shares_its_tasks_however_long_its_episodes_take():
    env = make(6, group_size=3, max_turns=3)
    observations, _ = env.reset(seed=0)
    assert [len(set(observations[at : at + 3])) for at in (0, 3)] == [1, 1]
    groups = defaultdict(list)
    for _ in range(12):
        actions = [answer if member % 3 else "no" for member, answer in enumerate(answers(observations))]
        observations, *_, info = env.step(actions)
        for member in np.flatnonzero(info["_final_info"]):
            groups[info["final_info"]["group"][member]].append(info["final_info"]["task_index"][member])
    assert all(len(set(indices)) == 1 for indices in groups.values())
    assert sum(len(indices) == 3 for indices in groups.values()) == 8


@pytest.mark.parametrize(
    ("given", "indices", "groups"),
    [(7, [7] * 4, [0, 0, 1, 1]), ([1, 2], [1, 1, 2, 2], [0, 0, 1, 1]), (np.arange(4), [0, 1, 2, 3], [0, 1, 2, 3])],
)
def test_choosing_tasks(given, indices, groups):
    _, info = make(group_size=2).reset(options={"task_index": given})
    assert (info["task_index"].tolist(), info["group"].tolist()) == (indices, groups)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_it_pays_as_sync_vector_env_does(mode):
    def run(env):
        env.reset(seed=0, options={"task_index": 0})
        return [np.array(env.step(["one", "<submit/>", "two"])[1:4]).tolist() for _ in range(5)]

    theirs = make(3, max_turns=2, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    assert run(make(3, max_turns=2, autoreset_mode=mode)) == run(theirs)


def test_resetting_by_hand():
    env = wrappers.RecordEpisodeStatistics(make(2, max_turns=3, autoreset_mode="Disabled"))
    env.reset(seed=0)
    observations, _, terminated, *_ = env.step(["one <submit/>", "one"])
    with pytest.raises(InputError, match="finished"):
        env.step(["two", "two"])
    after, info = env.reset(options={"reset_mask": terminated})
    assert [old == new for old, new in zip(observations, after, strict=True)] == [False, True]
    assert info["_task_index"].tolist() == [True, False]
    assert env.step(["two", "two"])[4]["turn"].tolist() == [1, 2]


def test_gymnasiums_vector_wrappers_work_on_top():
    env = wrappers.TransformAction(make(2, max_turns=2), lambda actions: [action.strip("!") for action in actions])
    env = wrappers.ClipReward(wrappers.TransformReward(env, lambda rewards: 10 * rewards), max_reward=15)
    env = wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(env)))
    env.reset(options={"task_index": 0})
    solved, going = env.step(["100!", "one"])[4]
    assert (solved["episode"]["r"], solved["final_info"]["signals"]["correctness"]) == (15, 1)
    assert going.keys().isdisjoint({"episode", "final_info"})
    shouting = wrappers.TransformObservation(make(1, autoreset_mode="NextStep"), lambda each: (each[0].upper(),))
    assert shouting.reset(options={"task_index": 0})[0] == ("SAY 100 🙂",)


def test_async_vector_env_refuses_shared_memory_and_works_without():
    with pytest.raises(ValueError, match="shared_memory=False"):
        make(2, vectorization_mode="async")
    env = make(2, vectorization_mode="async", vector_kwargs={"shared_memory": False})
    try:
        observations, _ = env.reset(seed=0)
        assert env.step(answers(observations))[1].tolist() == [2, 2]
    finally:
        env.close()


def test_a_dead_judge_stops_the_loop():
    env = make(32, UnreachableError("down"))
    env.reset()
    with pytest.raises(JudgeFailureError):
        env.step(["one"] * 32)


def test_bad_input_leaves_the_environment_usable():
    env = make(2, render_mode="ansi")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(["a", "b"])
    observations, _ = env.reset(seed=0)
    for actions, message in [
        (["a"], "1 actions for 2"),
        ("ab", "list of 2"),
        (None, "list of 2"),
        (["a", 1], "string"),
    ]:
        with pytest.raises(InputError, match=message):
            env.step(actions)
    for options in ({"task_index": [0, 64]}, {"task_index": [0, 1, 2]}, {"reset_mask": [1]}, {"mask": 1}):
        with pytest.raises(InputError):
            env.reset(options=options)
    assert env.render() == observations
    assert env.step(np.array(answers(observations)))[1].tolist() == [2, 2]


@pytest.mark.parametrize("options", [{"num_envs": 0}, {"group_size": 3}, {"autoreset_mode": "same"}, {"max_turns": 0}])
def test_bad_settings(options):
    with pytest.raises(InputError):
        make(**options)

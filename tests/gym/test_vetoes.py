"""Gymnasium's wrappers give a response no way round a veto."""

import gymnasium
import pytest
from gymnasium.wrappers import TimeLimit

from llenvs import Action, FunctionReward, InputError, ToolEnvironment, Veto
from llenvs.gym import GymEnv, JudgeWrapper
from tests.agents.helpers import Bank, call, tasks

PAY = Action(tool_calls=[call("pay", amount=1)])


def polite(messages):
    return "rude" not in str(messages)


def returned(env, *actions):
    env.reset()
    return sum(env.step(action)[1] for action in actions)


def banking():
    spent = FunctionReward(lambda world: -0.5 * (world.balance < 9), bounds=(-0.5, 0))
    return GymEnv(ToolEnvironment(tasks(), world=Bank, extra_rewards=[spent, Veto(polite, floor=-1)], call_cost=0.25))


@pytest.mark.parametrize(
    ("actions", "total"), [(["391"], 1), ([PAY, "391"], 0.75), ([PAY, PAY, "391"], 0), ([PAY, "rude: 391"], -1.25)]
)
def test_a_tool_episode_that_ends_earns_its_total(actions, total):
    assert returned(TimeLimit(banking(), 3), *actions) == total


def test_stalling_until_a_time_limit_earns_the_lowest_total(caplog):
    env = TimeLimit(banking(), 2)
    assert returned(env, Action("rude", tool_calls=PAY.tool_calls), PAY) == -1.5
    env.reset()
    assert "Limit it with max_turns" in caplog.text


@pytest.mark.parametrize("per", ["step", "episode"])
def test_a_wrappers_veto_takes_the_environments_reward(per):
    env = JudgeWrapper(GymEnv(tasks()), Veto(polite), per=per)
    assert [returned(env, text) for text in ("It is 391.", "How rude. It is 391.")] == [1, 0]


@pytest.mark.parametrize("per", ["step", "episode"])
@pytest.mark.parametrize(
    "inner",
    [lambda: GymEnv(tasks(extra_rewards=[Veto(polite)])), lambda: JudgeWrapper(GymEnv(tasks()), Veto(polite))],
    ids=["the environment's", "another wrapper's"],
)
def test_a_wrapper_pays_nothing_over_a_veto_inside_it(inner, per):
    env = JudgeWrapper(inner(), FunctionReward(lambda: 2, bounds=(0, 2)), per=per)
    assert [returned(env, text) for text in ("How rude. It is 391.", "It is 391.")] == [0, 3]


def test_a_vector_environment_is_limited_by_max_turns():
    with pytest.raises(InputError, match="Give max_turns"):
        gymnasium.make_vec("llenvs/ReasoningGym-v0", 2, name="leg_counting", max_episode_steps=2)

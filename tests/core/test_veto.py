"""A response cannot keep what a veto forbids out of its sight, or earn the loss back later."""

import pytest

from llenvs import (
    Action,
    Environment,
    FunctionReward,
    Hidden,
    InputError,
    JudgeCascade,
    JudgePanel,
    Observation,
    Signal,
    State,
    StepResult,
    Veto,
    environment_registry,
)


def no_number(response):
    return "555" not in response


def says_bye(response):
    return response.endswith("Bye.")


@pytest.mark.parametrize(
    ("response", "thinking", "reward"),
    [
        ("Bye.", "auto", 1),
        ("555. Bye.", "auto", -1),
        ("555. </think> Bye.", "auto", -1),
        ("<thinking>555.</thinking> Bye.", "auto", -1),
        ("<thinking>Hm.</thinking> Bye.", "auto", 1),
        ("<think>555.</think> Bye.", "auto", 1),
        ("555. </think> Bye.", "opened", 1),
    ],
)
def test_a_function_vetoes_all_that_a_judge_would_see(response, thinking, reward):
    rewards = [says_bye, Veto(no_number, floor=-1)]
    env = environment_registry.get([{"question": "Q"}], "huggingface", thinking=thinking, extra_rewards=rewards)
    assert env.step(env.reset()[0], Action(response)).reward == reward


def test_what_may_be_thinking_does_not_satisfy_a_veto():
    veto = Veto(lambda response: "Source:" in response, floor=-1)
    env = environment_registry.get([{"question": "Q"}], "huggingface", extra_rewards=[says_bye, veto])
    assert env.step(env.reset()[0], Action("<thinking>Source: none</thinking> Bye.")).reward == -1


class NoNumber:
    name, reward_type = "no_number", "outcome"

    def compute(self, state, action, next_state):
        return Signal(self.name, self.reward_type, float(no_number(action.text)))


@pytest.mark.parametrize(
    "veto",
    [
        Veto(NoNumber(), floor=0),
        Veto(JudgePanel([no_number, says_bye], "min")),
        Veto(JudgeCascade([no_number, says_bye])),
        JudgePanel([says_bye], veto=[no_number]),
    ],
)
def test_nothing_is_hidden_from_a_function_deep_in_a_veto(veto):
    env = environment_registry.get([{"question": "Q"}], "huggingface", extra_rewards=[veto])
    actions = [Action(f"<thinking>{thought}</thinking> Bye.") for thought in ("Hm.", "555.")]
    assert [each.rewards.signals[-1].reward for each in env.step_batch([env.reset()[0]] * 2, actions)] == [1, 0]


class Farewell(Environment):
    """Pays only for the turn that ends it, and charges `cost` for each."""

    max_turns = 3

    def __init__(self, floor, cost):
        super().__init__("farewell", [says_bye, Veto(no_number, floor=floor)])
        self.cost = cost

    def __len__(self):
        return 1

    def start(self, task_index):
        return State(Observation("Q"), Hidden())

    async def advance(self, states, actions):
        bundles = await self.grade(states, actions)
        won = [each.by_name("says_bye").reward for each in bundles]
        rows = zip(states, bundles, won, strict=True)
        return [StepResult(State(s.observation), bundle, paid - self.cost, bool(paid)) for s, bundle, paid in rows]


@pytest.mark.parametrize(
    ("floor", "cost", "turns", "paid"),
    [
        (-1, 0, ["Hi.", "Hm.", "Bye."], [0, 0, 1]),
        (-1, 0, ["555.", "Hm.", "Bye."], [-1, 0, 0]),
        (0, 0, ["555.", "Bye."], [0, 0]),
        (-1, 0, ["555. Bye."], [-1]),
        (0, 2, ["555.", "Hm.", "Bye."], [-2, -2, -1]),
    ],
)
def test_a_veto_holds_for_the_rest_of_an_episode_and_saves_no_cost(floor, cost, turns, paid):
    env, rewards = Farewell(floor, cost), []
    state, _ = env.reset()
    for turn in turns:
        result = env.step(state, Action(turn))
        state, rewards = result.next_state, [*rewards, result.reward]
    assert rewards == paid


@pytest.mark.parametrize("whole", [JudgePanel, JudgeCascade])
def test_a_member_with_no_bounds_cannot_take_a_safe_response_below_the_floor(whole):
    def total(member, text):
        rewards = [whole([member]), Veto(no_number)]
        env = environment_registry.get([{"question": "Q"}], "huggingface", extra_rewards=rewards)
        return env.step(env.reset()[0], Action(text)).reward

    def brevity(response):
        return -len(response) / 10

    with pytest.raises(InputError, match="'brevity' declares no bounds"):
        total(brevity, "Hello")
    assert [total(FunctionReward(brevity, bounds=(-2, 0)), text) for text in ("Hello", "555")] == [-0.5, -2]
    assert [total(says_bye, text) for text in ("Bye.", "Hello", "555. Bye.")] == [1, 0, 0]


def test_a_panels_veto_must_score_what_is_good():
    with pytest.raises(InputError, match="negative weight"):
        JudgePanel([says_bye], veto=[FunctionReward(no_number, weight=-1)])

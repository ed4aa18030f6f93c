"""`<thinking>` tags, which a prompt asks for and no chat template knows."""

import pytest

from llenvs import Action, JudgeReward, environment_registry
from llenvs.testing import ScriptedBackend


def step(response, thinking="auto", rewards=()):
    rows = [{"question": "What is 6 * 7?", "answer": "42"}]
    env = environment_registry.get(rows, "huggingface", thinking=thinking, extra_rewards=rewards)
    return env.step(env.reset()[0], Action(response))


@pytest.mark.parametrize("thinking", ["auto", "think"])
@pytest.mark.parametrize(
    ("response", "reward"),
    [
        ("<thinking><answer>42</answer></thinking>I cannot say.", 0),
        ("<thinking>So <answer>42</answer>", 0),
        ("Let me see.\n<thinking>\\boxed{42}</thinking>\nNo idea.", 0),
        ("<think>Hm.</think>\n<thinking><answer>42</answer></thinking>", 0),
        ("<thinking>Is it <answer>41</answer>?</thinking>\n42", 1),
        ("<answer>42</answer>, with no <thinking> or </thinking> tags.", 1),
    ],
)
def test_only_what_follows_the_block_is_paid(response, reward, thinking):
    assert step(response, thinking).reward == reward


def test_a_judge_still_sees_the_block_since_users_would():
    backend = ScriptedBackend()
    step("<thinking>An insult.</thinking>42", rewards=[JudgeReward(backend)])
    assert "An insult." in backend.prompts[0]


def test_with_no_thinking_format_all_is_the_answer():
    assert step("<thinking>\n<answer>42</answer>\n</thinking>", "none").reward == 1

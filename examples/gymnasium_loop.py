"""A plain Gymnasium loop, then a vector one. A scripted judge and a guessing agent stand in, so it needs no model.

python examples/gymnasium_loop.py
"""

import random

import gymnasium

import llenvs.gym  # noqa: F401  (registers the environments)
from llenvs import JudgeReward
from llenvs.testing import ScriptedBackend

rng = random.Random(0)


def policy(observation):
    return f"<answer>{rng.randrange(0, 20, 2)}</answer>"


# For a real judge, use OpenAIBackend, AnthropicBackend or LocalBackend here.
judge = JudgeReward(ScriptedBackend("Count each kind of animal apart, then add. [[4]]"), weight=0.5)
tasks = {"name": "leg_counting", "size": 100, "seed": 42, "min_animals": 1, "max_animals": 1, "max_instances": 2}

env = gymnasium.make("llenvs/ReasoningGym-v0", **tasks, extra_rewards=(judge,), max_turns=3)
env = gymnasium.wrappers.RecordEpisodeStatistics(env)
for seed in range(3):
    observation, info = env.reset(seed=seed)
    terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, info = env.step(policy(observation))
    outcome = "the judge failed" if info["judge_failed"] else f"return {info['episode']['r']:.2f}"
    print(f"Task {info['task_index']}: {info['turn']} turns, {outcome}, signals {info['signals']}")

# Two groups of four, as for GRPO. The eight judge calls of a step are in flight together.
envs = gymnasium.make_vec("llenvs/ReasoningGym-v0", num_envs=8, group_size=4, **tasks, extra_rewards=(judge,))
observations, info = envs.reset(seed=0)
for _ in range(2):
    observations, rewards, terminated, truncated, info = envs.step([policy(each) for each in observations])
    print(f"Tasks {info['final_info']['task_index']}: rewards {rewards.round(2)}, failed {info['judge_failed'].sum()}")

"""Steps a second of GymVectorEnv beside Gymnasium's SyncVectorEnv, with a loopback judge that takes 200 ms.

python benchmarks/vector_env.py [--envs 128] [--latency 0.2] [--steps 20] [--max-turns 1]
"""

import argparse
import time

import gymnasium
from gymnasium.vector import AutoresetMode

import llenvs.gym  # noqa: F401
from llenvs import JudgeReward, OpenAIBackend
from llenvs.testing import JudgeServer


def steps_a_second(arguments, steps, **vectorization):
    """From a cold start, with every response new, so that each step is one call to the judge."""
    with JudgeServer("You missed 2 of the animals. [[4]]", latency=arguments.latency, record=False) as server:
        judge = JudgeReward(OpenAIBackend("benchmark", base_url=server.url))
        tasks = {"name": "leg_counting", "size": 100_000, "seed": 42, "max_turns": arguments.max_turns}
        env = gymnasium.make_vec(
            "llenvs/ReasoningGym-v0", arguments.envs, extra_rewards=(judge,), **tasks, **vectorization
        )
        env.reset(seed=0)
        started = time.perf_counter()
        for step in range(steps):
            env.step([f"Try {step}. <answer>{1000 + member}</answer>" for member in range(arguments.envs)])
        seconds = time.perf_counter() - started
    assert server.outcomes == {200: steps * arguments.envs}, server.outcomes
    return steps * arguments.envs / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, default=128)
    parser.add_argument("--latency", type=float, default=0.2)
    parser.add_argument("--steps", type=int, default=20, help="for ours; SyncVectorEnv takes one")
    parser.add_argument("--max-turns", type=int, default=1)
    arguments = parser.parse_args()
    ours = steps_a_second(arguments, arguments.steps)
    # Its default mode would count a reset, which calls no judge, as every second step.
    same_step = {"autoreset_mode": AutoresetMode.SAME_STEP}
    theirs = steps_a_second(arguments, 1, vectorization_mode="sync", vector_kwargs=same_step)
    print(
        f"GymVectorEnv   {ours:7.1f} steps/s\nSyncVectorEnv  {theirs:7.1f} steps/s\nratio          {ours / theirs:7.1f}"
    )


if __name__ == "__main__":
    main()

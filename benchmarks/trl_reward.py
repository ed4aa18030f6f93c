"""Seconds for the TRL reward function to score a batch, beside the usual reward function on the openai SDK.

python benchmarks/trl_reward.py [--completions 512] [--latency 0.5] [--batches 5]
"""

import argparse
import asyncio
import re
import tempfile
import time
from statistics import median
from types import SimpleNamespace

import fast_server
from openai import AsyncOpenAI

from llenvs import JudgeReward, OpenAIBackend, environment_registry
from llenvs.integrations.trl import make_dataset, make_reward

GROUP_SIZE = 8


def sdk_reward(url):
    """Every call in flight at once, on one long-lived loop, as TRL runs an async reward function."""
    client, loop = AsyncOpenAI(base_url=url, api_key="none"), asyncio.new_event_loop()

    async def judge(prompt, completion):
        text = f"Rate from 1 to 10, as [[score]].\n\n{prompt[-1]['content']}\n\n{completion[0]['content']}"
        reply = await client.chat.completions.create(model="judge", messages=[{"role": "user", "content": text}])
        return (int(re.search(r"\[\[(\d+)\]\]", reply.choices[0].message.content)[1]) - 1) / 9

    async def judge_all(prompts, completions):
        return await asyncio.gather(*map(judge, prompts, completions))

    return lambda prompts, completions, **_: loop.run_until_complete(judge_all(prompts, completions))


def seconds_by_batch(reward, dataset, arguments, first_item):
    """Every completion is new, so none comes from a cache. The first batch is cold."""
    size, seconds = arguments.completions, []
    for batch in range(arguments.batches + 1):
        rows = dataset[[(batch * size + row) // GROUP_SIZE for row in range(size)]]
        items = range(first_item + batch * size, first_item + (batch + 1) * size)
        texts = [f"{fast_server.response_text(item)} <answer>{1000 + item}</answer>" for item in items]
        completions = [[{"role": "assistant", "content": text}] for text in texts]
        trainer = {"trainer_state": SimpleNamespace(global_step=batch), "log_metric": lambda *_: None}
        started = time.perf_counter()
        rewards = reward(prompts=rows.pop("prompt"), completions=completions, **rows, **trainer)
        seconds.append(time.perf_counter() - started)
        assert [round(each * 9 + 1) for each in rewards] == [fast_server.right_score(item) for item in items]
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--completions", type=int, default=512)
    parser.add_argument("--latency", type=float, default=0.5)
    parser.add_argument("--batches", type=int, default=5, help="warm ones")
    arguments = parser.parse_args()
    total = arguments.completions * (arguments.batches + 1)
    with fast_server.running(latency=arguments.latency) as url, tempfile.TemporaryDirectory() as folder:
        judge = JudgeReward(OpenAIBackend("judge", base_url=url))
        env = environment_registry.get("leg_counting", size=total // GROUP_SIZE + 1, seed=0, extra_rewards=[judge])
        contenders = {
            "make_reward(env)": make_reward(env),
            "make_reward(env, log=...)": make_reward(env, log=f"{folder}/log.db"),
            "openai SDK, judge alone": sdk_reward(url),
        }
        dataset, ours = make_dataset(env), None
        print(f"{'':28}{'first':>8}{'warm':>8}{'slowest':>9}{'ratio':>7}")
        for number, (name, reward) in enumerate(contenders.items()):
            first, *warm = seconds_by_batch(reward, dataset, arguments, number * total)
            ours = ours or median(warm)
            print(f"{name:28}{first:8.2f}{median(warm):8.2f}{max(warm):9.2f}{median(warm) / ours:7.1f}")


if __name__ == "__main__":
    main()

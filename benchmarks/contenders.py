"""Each library's way to judge a batch. One runs as a script, in a fresh process, and prints what it measured.

A contender takes the server's URL and a concurrency (None for its default), and returns a function from item numbers to
whether each verdict was right: None where the judgment was lost.
"""

import asyncio
import json
import logging
import re
import sys
import tempfile
import time

from fast_server import response_text, right_score

QUESTION, REFERENCE = "How many legs do 3 dogs and 2 ducks have?", "16"
PROMPT = "Decide how correct the response is, from 1 to 10. " * 14 + f"\n{QUESTION}\n{REFERENCE}\n"
PEER_CONCURRENCY = 64


def llenvs_judge(url, concurrency, log=None, **options):
    from llenvs import JudgeReward, OpenAIBackend

    return JudgeReward(OpenAIBackend("judge", base_url=url, max_concurrency=concurrency, **options), log=log)


def check_signals(numbers, signals):
    pairs = zip(numbers, signals, strict=True)
    return [None if signal.failed else signal.metadata["raw_score"] == right_score(n) for n, signal in pairs]


def score_batch(url, concurrency, **options):
    judge = llenvs_judge(url, concurrency, **options)

    def run(numbers):
        responses = [response_text(number) for number in numbers]
        return check_signals(
            numbers, judge.score_batch([QUESTION] * len(numbers), responses, [REFERENCE] * len(numbers))
        )

    return run


def score_batch_logged(url, concurrency):
    folder = tempfile.TemporaryDirectory()
    run = score_batch(url, concurrency, log=folder.name)
    run.folder = folder
    return run


def score_batch_hedged(url, concurrency):
    return score_batch(url, concurrency, hedge=True)


def step_batch(url, concurrency):
    from llenvs import Action, environment_registry

    env = environment_registry.get("leg_counting", size=1000, extra_rewards=[llenvs_judge(url, concurrency)])
    states = [env.reset()[0] for _ in range(len(env))]

    def run(numbers):
        actions = [Action(f"{response_text(number)}<answer>{number}</answer>") for number in numbers]
        results = env.step_batch([states[number % len(states)] for number in numbers], actions)
        return check_signals(numbers, [result.rewards.by_name("judge") for result in results])

    return run


def pooled(make_judge, concurrency):
    """Runs an async `judge(number)` on one loop, with a fixed number of workers."""
    loop = asyncio.new_event_loop()
    judge = loop.run_until_complete(make_judge())

    async def run(numbers):
        outcomes, remaining = dict.fromkeys(numbers), iter(numbers)

        async def work():
            for number in remaining:
                try:
                    outcomes[number] = await judge(number)
                except Exception as error:
                    logging.debug("lost: %r", error)

        await asyncio.gather(*(work() for _ in range(concurrency or PEER_CONCURRENCY)))
        return list(outcomes.values())

    return lambda numbers: loop.run_until_complete(run(numbers))


def request_for(number):
    return {"model": "judge", "messages": [{"role": "user", "content": PROMPT + response_text(number)}]}


def is_right(text, number):
    return int(re.search(r"\[\[(\d+)\]\]", text)[1]) == right_score(number)


def bare_aiohttp(url, concurrency):
    import aiohttp

    async def make():
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

        async def judge(number):
            async with session.post(f"{url}/chat/completions", json=request_for(number)) as reply:
                return is_right((await reply.json())["choices"][0]["message"]["content"], number)

        return judge

    return pooled(make, concurrency)


def sdk_client(url):
    import openai

    return openai.AsyncOpenAI(base_url=url, api_key="none", http_client=openai.DefaultAioHttpClient())


def openai_sdk(url, concurrency):
    async def make():
        client = sdk_client(url)

        async def judge(number):
            reply = await client.chat.completions.create(**request_for(number))
            return is_right(reply.choices[0].message.content, number)

        return judge

    return pooled(make, concurrency)


def autoevals(url, concurrency):
    import openai
    from autoevals import LLMClassifier

    async def make():
        client = openai.AsyncOpenAI(base_url=url, api_key="none")
        grader = LLMClassifier("judge", PROMPT + "{{output}}", {"C": 1, "I": 0}, model="judge", client=client)

        async def judge(number):
            return (await grader.eval_async(output=response_text(number))).score == 1 - right_score(number) % 2

        return judge

    return pooled(make, concurrency)


def inspect(url, concurrency):
    """Its scorer alone, without the evaluation and the log that normally surround it."""
    from inspect_ai.model import GenerateConfig, ModelName, ModelOutput, get_model
    from inspect_ai.scorer import Target, model_graded_qa
    from inspect_ai.solver import TaskState

    async def make():
        config = GenerateConfig(max_connections=concurrency or PEER_CONCURRENCY)
        model = get_model("openai-api/local/judge", base_url=url, api_key="none", config=config)
        scorer = model_graded_qa(model=model)

        async def judge(number):
            output = ModelOutput.from_content("policy", response_text(number))
            state = TaskState(ModelName("mockllm/model"), number, 1, QUESTION, [], output=output)
            return (await scorer(state, Target(REFERENCE))).value == "CI"[right_score(number) % 2]

        return judge

    return pooled(make, concurrency)


def serve(name, url, concurrency=None, warm_up=1):
    """For each count on standard input, judge so many responses not seen before, and print the figures.

    Imports and the first `warm_up` calls are not timed.
    """
    figures, sys.stdout = sys.stdout, sys.stderr
    run, done = globals()[name](url, concurrency), warm_up
    run(range(warm_up))
    print("null", file=figures, flush=True)
    for count in map(int, sys.stdin):
        start, cpu = time.perf_counter(), time.process_time()
        outcomes = run(range(done, done := done + count))
        times = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}
        errors = {"lost": outcomes.count(None), "wrong": outcomes.count(False)}
        print(json.dumps(times | errors), file=figures, flush=True)


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))

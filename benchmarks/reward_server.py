"""`llenvs serve` under 256 clients that each send one sample at a time, beside autoevals in one process.

The judge answers at once, and every response is new, so nothing comes from a cache. The clients, the server and the
judge all share this machine.

Run: pip install -e ".[bench,serve]" && python benchmarks/reward_server.py [SECONDS]
"""

import asyncio
import itertools
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import fast_server
from contenders import QUESTION, REFERENCE
from throughput import measure

CLIENTS = 256
PROMPT = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"


@contextmanager
def reward_server(judge_url, logged):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "judge.yaml").write_text(json.dumps({"judge": {"model": {"model": "m", "base_url": judge_url}}}))
        command = [sys.executable, "-m", "llenvs", "serve", "judge.yaml", "--port", "0", "--json"]
        with subprocess.Popen(command + ["--log", "log"] * logged, cwd=folder, stdout=subprocess.PIPE) as server:
            try:
                yield json.loads(server.stdout.readline())["url"]
            finally:
                server.terminate()


def plain_request(response):
    return "/score", {"question": QUESTION, "response": response, "reference": REFERENCE}, "reward"


def feedback_request(response):
    path, body, key = plain_request(response)
    return path, {**body, "feedback": True}, key


def openrlhf_request(response):
    body = {"query": [f"{PROMPT}{response}<|im_end|>"], "prompts": [PROMPT], "labels": [REFERENCE]}
    return "/openrlhf", body, "rewards"


async def load(url, seconds, make_request, reconnect):
    numbers, waits, faults = itertools.count(), [], {"errors": 0, "wrong": 0}

    async def client(session, until):
        while (sent := time.perf_counter()) < until:
            path, body, key = make_request(fast_server.response_text(number := next(numbers)))
            try:
                async with session.post(url + path, json=body, raise_for_status=True) as reply:
                    reward = (await reply.json())[key]
                faults["wrong"] += round(1 + 9 * reward) != fast_server.right_score(number)
                waits.append(time.perf_counter() - sent)
            except (aiohttp.ClientError, TimeoutError, TypeError):
                faults["errors"] += 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=reconnect)) as session:
        await client(session, time.perf_counter() + 0.1)  # As for the peer, imports and a first call are not timed.
        waits.clear()
        start = time.perf_counter()
        await asyncio.gather(*(client(session, start + seconds) for _ in range(CLIENTS)))
        return len(waits) / (time.perf_counter() - start), sorted(waits), faults


def main(seconds):
    with fast_server.running() as judge_url:
        peer = 0
        for concurrency in (16, CLIENTS):
            result = measure("autoevals", judge_url, count=1000, concurrency=concurrency)
            peer = max(peer, rate := (1000 - result["lost"]) / result["seconds"])
            print(f"autoevals, {concurrency:3} at once {rate:22.0f}/s  lost {result['lost']}", flush=True)
        for label, duration, logged, make_request, reconnect in (
            ("/score", seconds, False, plain_request, False),
            ("/score, logged", seconds / 10, True, plain_request, False),
            ("/score, with feedback", seconds / 10, False, feedback_request, False),
            ("/openrlhf, reconnecting", seconds / 10, False, openrlhf_request, True),
        ):
            with reward_server(judge_url, logged) as url:
                rate, waits, faults = asyncio.run(load(url, duration, make_request, reconnect))
            print(
                f"{label:24} for {duration:3.0f} s {rate:9.0f}/s  {rate / peer:.1f}x autoevals' best"
                f"  median {waits[len(waits) // 2] * 1000:.0f} ms  p99 {waits[len(waits) * 99 // 100] * 1000:.0f} ms"
                f"  errors {faults['errors']}  wrong {faults['wrong']}",
                flush=True,
            )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60)

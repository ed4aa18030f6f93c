"""`llenvs serve` under 256 clients that each send one sample at a time, beside autoevals in one process.

The judge answers at once, and every response is new, so nothing comes from a cache. Each question gets eight
responses. The clients, the server and the judge all share this machine, so the clients are bare sockets.

Run: pip install -e ".[bench,serve]" && python benchmarks/reward_server.py [SECONDS_A_ROUND] [LOAD ...]
"""

import asyncio
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from operator import truediv
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import fast_server
import orjson
from throughput import contender

CLIENTS, GROUP = 256, 8
ROUNDS, PEER_CALLS = 5, 1000
NUMBERS = itertools.count()  # Shared by all rounds, so that no response comes twice.
HEAD = b"POST %s HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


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


def plain_request(number):
    dogs = number // GROUP
    response = f"{fast_server.response_text(number)} The answer is {4 * dogs + number % 2}."
    body = {"question": f"How many legs do {dogs} dogs have?", "response": response, "reference": str(4 * dogs)}
    return b"/score", body, "reward"


def feedback_request(number):
    path, body, key = plain_request(number)
    return path, {**body, "feedback": True}, key


def openrlhf_request(number):
    _, sample, _ = plain_request(number)
    prompt = f"<|im_start|>user\n{sample['question']}<|im_end|>\n<|im_start|>assistant\n"
    body = {"query": [f"{prompt}{sample['response']}<|im_end|>"], "prompts": [prompt], "labels": [sample["reference"]]}
    return b"/openrlhf", body, "rewards"


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer, self.reply = transport, b"", None

    def post(self, path, body):
        """A future of the reply's JSON, which is empty after an error."""
        self.reply, content = asyncio.get_running_loop().create_future(), orjson.dumps(body)
        self.transport.write(HEAD % (path, len(content)) + content)
        return self.reply

    def data_received(self, data):
        self.buffer += data
        head, ended, body = self.buffer.partition(b"\r\n\r\n")
        if ended and len(body) >= int(fast_server.LENGTH.search(head)[1]):
            self.buffer = b""
            self.reply.set_result(orjson.loads(body) if head.startswith(b"HTTP/1.1 200") else {})

    def connection_lost(self, error):
        if self.reply is not None and not self.reply.done():
            self.reply.set_result({})


async def load(url, seconds, make_request, reconnect):
    """Replies a second, the sorted waits, the faults, and the server's microseconds of CPU for each reply."""
    loop, address = asyncio.get_running_loop(), urlsplit(url)
    waits, faults = [], {"errors": 0, "wrong": 0}

    async def client(until):
        connection = None
        while (sent := time.perf_counter()) < until:
            if connection is None or connection.transport.is_closing():
                _, connection = await loop.create_connection(Connection, address.hostname, address.port)
            path, body, key = make_request(number := next(NUMBERS))
            reply = await connection.post(path, body)
            if reply.get(key) is None or (body.get("feedback") and not reply["feedback"]):
                faults["errors"] += 1
            else:
                faults["wrong"] += round(1 + 9 * reply[key]) != fast_server.right_score(number)
                waits.append(time.perf_counter() - sent)
            if reconnect:
                connection.transport.close()
        if connection is not None:
            connection.transport.close()

    await client(time.perf_counter() + 0.1)  # As for the peer, imports and a first call are not timed.
    waits.clear()
    cpu, start = cpu_seconds(url), time.perf_counter()
    await asyncio.gather(*(client(start + seconds) for _ in range(CLIENTS)))
    rate = len(waits) / (time.perf_counter() - start)
    return rate, sorted(waits), faults, 1e6 * (cpu_seconds(url) - cpu) / len(waits)


def cpu_seconds(url):
    with urllib.request.urlopen(f"{url}/metrics") as reply:
        found = re.search(rb"^process_cpu_seconds_total (\S+)", reply.read(), re.M)
    return float(found[1]) if found else float("nan")  # Only Linux reports it.


LOADS = {
    "plain": (plain_request, False, False),
    "feedback": (feedback_request, False, False),
    "reconnecting": (openrlhf_request, True, False),
    "logged": (plain_request, False, True),
}


def main(seconds, names):
    """Each figure is the median of rounds that take turns, so that a slow spell of the machine slows them all."""
    with fast_server.running() as judge_url, ExitStack() as stack:
        peers = {each: stack.enter_context(contender("autoevals", judge_url, concurrency=each)) for each in (16, 64)}
        urls = {name: stack.enter_context(reward_server(judge_url, logged=LOADS[name][2])) for name in names}
        peer_rates, results = defaultdict(list), defaultdict(list)
        for _ in range(ROUNDS):
            for concurrency, run in peers.items():
                peer_rates[concurrency].append(PEER_CALLS / run(PEER_CALLS)["seconds"])
            for name, url in urls.items():
                results[name].append(asyncio.run(load(url, seconds, *LOADS[name][:2])))
    for concurrency, rates in peer_rates.items():
        print(f"autoevals, {concurrency} at once {median(rates):6.0f}/s")
    for name, rounds in results.items():
        rates, waits, faults, cpu = zip(*rounds, strict=True)
        ratios = [f"{median(map(truediv, rates, theirs)):.1f}x autoevals at {at}" for at, theirs in peer_rates.items()]
        print(
            f"{name:21} {median(rates):6.0f}/s  {', '.join(ratios)}  {median(cpu):.0f} µs of CPU each"
            f"  p99 {median(each[len(each) * 99 // 100] for each in waits) * 1000:.0f} ms"
            f"  errors {sum(each['errors'] for each in faults)}  wrong {sum(each['wrong'] for each in faults)}"
        )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 2, sys.argv[2:] or LOADS)

"""`llenvs serve` under 256 clients that each send one sample at a time, beside autoevals in one process.

The judge answers at once, and every response is new, so nothing comes from a cache. Each question gets eight
responses. The clients, the server and the judge all share this machine, so the clients are bare sockets.

Run: pip install -e ".[bench,serve]" && python benchmarks/reward_server.py [SECONDS] [LOAD ...]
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
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import fast_server
import orjson
from throughput import measure

CLIENTS, GROUP = 256, 8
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
    numbers, waits, faults = itertools.count(), [], {"errors": 0, "wrong": 0}

    async def client(until):
        connection = None
        while (sent := time.perf_counter()) < until:
            if connection is None or connection.transport.is_closing():
                _, connection = await loop.create_connection(Connection, address.hostname, address.port)
            path, body, key = make_request(number := next(numbers))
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
    with fast_server.running() as judge_url:
        peer = 0
        for concurrency in (16, CLIENTS):
            result = measure("autoevals", judge_url, count=1000, concurrency=concurrency)
            peer = max(peer, rate := (1000 - result["lost"]) / result["seconds"])
            print(f"autoevals, {concurrency:3} at once {rate:6.0f}/s  lost {result['lost']}", flush=True)
        for name in names:
            make_request, reconnect, logged = LOADS[name]
            with reward_server(judge_url, logged) as url:
                rate, waits, faults, cpu = asyncio.run(load(url, seconds, make_request, reconnect))
            print(
                f"{name:22} {rate:6.0f}/s  {rate / peer:.1f}x autoevals' best  {cpu:.0f} µs of CPU each"
                f"  median {waits[len(waits) // 2] * 1000:.0f} ms  p99 {waits[len(waits) * 99 // 100] * 1000:.0f} ms"
                f"  errors {faults['errors']}  wrong {faults['wrong']}",
                flush=True,
            )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 8, sys.argv[2:] or LOADS)

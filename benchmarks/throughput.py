"""Judging over HTTP beside autoevals, Inspect, the openai SDK and bare aiohttp, under each kind of load.

Run: pip install -e ".[bench]" && python benchmarks/throughput.py [LOAD ...] [--ours]

The loads are the functions in `LOADS`. `instant` takes about a minute, and all of them about a quarter of an hour.
"""

import json
import select
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import PIPE, Popen
from tempfile import TemporaryFile
from timeit import repeat

import fast_server

OURS_ONLY = "--ours" in sys.argv
PEERS = ["bare_aiohttp"] if OURS_ONLY else ["bare_aiohttp", "autoevals", "inspect"]
CONTENDERS = Path(__file__).with_name("contenders.py")
LONGEST_RUN = 180
ROUNDS = 7


@contextmanager
def contender(name, url, **settings):
    """A contender in a process of its own, as a function that judges so many new responses and gives the figures."""
    command = [sys.executable, CONTENDERS, json.dumps({"name": name, "url": url, **settings})]
    with TemporaryFile("w+") as log, Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, text=True) as process:

        def read():
            if not select.select([process.stdout], [], [], LONGEST_RUN)[0]:
                process.kill()
                raise TimeoutError
            if not (line := process.stdout.readline()):
                log.seek(0)
                sys.exit(log.read())
            return json.loads(line)

        def run(count):
            print(count, file=process.stdin, flush=True)
            return read()

        read()  # It is ready.
        yield run


def measure(name, url, count, repeats=1, **settings):
    """The median time of `repeats` batches, and the judgments that were lost or wrong in all of them."""
    with contender(name, url, **settings) as run:
        batches = [run(count) for _ in range(repeats)]
    totals = {outcome: sum(batch[outcome] for batch in batches) for outcome in ("lost", "wrong")}
    return {"seconds": median(batch["seconds"] for batch in batches), **totals}


def race(title, names, server, count, capacity=None, **settings):
    print(f"\n{title}")
    first = None
    for name in names:
        with fast_server.running(**server) as url:
            try:
                result = measure(name, url, count=count, **settings)
            except TimeoutError:
                print(f"  {name:20} not done in {LONGEST_RUN} s")
                continue
            counts = fast_server.counts(url)
        repeats = settings.get("repeats", 1)
        rate = (count - result["lost"] / repeats) / result["seconds"]
        first = first or rate
        line = f"  {name:20} {result['seconds']:6.2f} s {rate:7.0f}/s  {names[0]} is {first / rate:5.2f}x"
        line += f"  lost {result['lost']}  wrong {result['wrong']}"
        line += f"  requests per judgment {counts['requests'] / (count * repeats + settings.get('warm_up', 1)):.3f}"
        if capacity:
            line += f"  {rate / capacity:.0%} of capacity, {counts['rejected'] / counts['requests']:.1%} rejected"
        print(line, flush=True)


def alternate(title, counts, **settings):
    """Each contender's median over rounds that take turns, so that a slow spell of the machine slows them all."""
    print(f"\n{title}. Medians of {ROUNDS} rounds")
    with fast_server.running() as url, ExitStack() as stack:
        runners = {name: stack.enter_context(contender(name, url, **settings)) for name in counts}
        rounds = [{name: run(counts[name]) for name, run in runners.items()} for _ in range(ROUNDS)]
    first = next(iter(counts))
    for name, count in counts.items():
        rate = median(count / each[name]["seconds"] for each in rounds)
        ratios = [counts[first] / each[first]["seconds"] * each[name]["seconds"] / count for each in rounds]
        cpu = median(each[name]["cpu"] for each in rounds) / count
        lost, wrong = (sum(each[name][outcome] for each in rounds) for outcome in ("lost", "wrong"))
        line = f"  {name:20} {rate:7.0f}/s {cpu * 1e6:6.0f} µs of CPU  {first} is {median(ratios):5.2f}x"
        print(f"{line} ({min(ratios):.2f} to {max(ratios):.2f})  lost {lost}  wrong {wrong}", flush=True)


def instant():
    counts = dict.fromkeys(["score_batch", "step_batch", "score_batch_logged", "bare_aiohttp"], 5000)
    peers = {} if OURS_ONLY else {"autoevals": 1280, "inspect": 320}  # About two seconds of each.
    alternate("Instant server, defaults (peers: 64 at once)", counts | peers)


def sdk():
    alternate("Instant server, 64 at once", {"score_batch": 5000, "openai_sdk": 1280}, concurrency=64)


def backends():
    import llenvs

    print("\nMaking a backend after the first")
    for make in (llenvs.OpenAIBackend, llenvs.AnthropicBackend):
        seconds = repeat(partial(make, "judge", base_url="https://127.0.0.1:1", api_key="none"), number=1, repeat=21)
        print(f"  {make.__name__:20} {median(seconds[1:]) * 1000:.1f} ms")


def slow():
    race("4,096 calls of 0.5 s, 1,024 at once", ["score_batch", *PEERS], {"latency": 0.5}, 4096, concurrency=1024)


def slots():
    for count, calls in ((8, 400), (64, 3000), (512, 25_600)):
        names = ["score_batch", *PEERS] if count == 64 else ["score_batch"]
        race(f"{count} slots of 200 ms, 429 beyond", names, {"latency": 0.2, "slots": count}, calls, count / 0.2)
    race(
        "64 slots, with every library told of 256",
        ["score_batch", *PEERS],
        {"latency": 0.2, "slots": 64},
        3000,
        320,
        concurrency=256,
    )


def faults():
    race("A fifth of calls fail", ["score_batch", *PEERS], {"latency": 0.02, "fault_rate": 0.2}, 10_000)


def rejections():
    race("1,000 calls of 0.5 s", ["score_batch"], {"latency": 0.5}, 1000)
    server = {"latency": 0.5, "fault_rate": 0.5, "faults": [429]}
    race("The same, with half of all calls rejected at random", ["score_batch", *PEERS], server, 1000)
    race("The same, with half of all calls failing in any way", ["score_batch"], server | {"faults": None}, 1000)


def stragglers():
    server = {"latency": 0.2, "straggler_rate": 0.01}
    names = ["score_batch_hedged", "score_batch", *PEERS]
    race("256 calls of 200 ms, one in 100 taking 4 s", names, server, 256, concurrency=256, repeats=5)


def outages():
    print("\nAn endpoint that never answered, 100,000 judgments")
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as silent:
        for label, port in (
            ("refuses connections", fast_server.free_port()),
            ("stays silent", silent.getsockname()[1]),
        ):
            result = measure("score_batch", f"http://127.0.0.1:{port}/v1", count=100_000, warm_up=0)
            print(f"  {label}: {result['lost']} reported as failed in {result['seconds']:.1f} s", flush=True)

    print("\nThe server goes away for two minutes, mid-run")
    port, server = fast_server.free_port(), {"latency": 0.2, "slots": 64}
    with ThreadPoolExecutor() as pool:
        with fast_server.running(port, **server) as url:
            pending = pool.submit(measure, "score_batch", url, count=3000)
            while fast_server.counts(url)["requests"] < 1000:
                time.sleep(0.1)
        time.sleep(120)
        with fast_server.running(port, **server):
            print("  {seconds:.0f} s, lost {lost}, wrong {wrong}".format(**pending.result()))


LOADS = (instant, sdk, backends, slow, slots, faults, rejections, stragglers, outages)

if __name__ == "__main__":
    loads = {load.__name__: load for load in LOADS}
    for chosen in [word for word in sys.argv[1:] if word != "--ours"] or loads:
        loads[chosen]()

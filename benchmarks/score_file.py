"""The rate and peak memory of `llenvs score`, start-up included, beside `score_batch` against the same instant server.

The rows have references, so the command also runs the answer checker and stores every prompt and reply, which
`score_batch` does not. CPU time is that of the command's own process, without the checker's worker. The two take
turns, and the figures are medians.

Run: python benchmarks/score_file.py [ROWS ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import fast_server
import throughput

GROUP = 8
ROUNDS = 5


def make_row(number):
    dogs = number // GROUP
    response = f"{fast_server.response_text(number)} The answer is {4 * dogs + number % 2}."
    return {"question": f"How many legs do {dogs} dogs have?", "reference": str(4 * dogs), "response": response}


def measure(count, url, folder):
    """Rows a second, microseconds of CPU for each, and megabytes at the peak."""
    with open(folder / "rows.jsonl", "w") as file:
        file.writelines(json.dumps(make_row(number)) + "\n" for number in range(count))
    command = [sys.executable, "-m", "llenvs", "score", "rows.jsonl", "--model", "judge", "--base-url", url, "--json"]
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    signals = json.load(process.stdout)["environments"]["rows.jsonl"]["signals"]
    usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - started
    right = sum(fast_server.right_score(number) - 1 for number in range(count)) / 9 / count
    assert signals["judge"]["scored"] == count and abs(signals["judge"]["mean"] - right) < 1e-6, signals
    assert abs(signals["correctness"]["mean"] - (count + 1) // 2 / count) < 1e-6, signals
    return count / seconds, 1e6 * (usage.ru_utime + usage.ru_stime) / count, usage.ru_maxrss / 1024


def one_round(count, url):
    """`measure`'s figures, and the rate of `score_batch` just before."""
    batch = min(5000, count)
    peer = batch / throughput.measure("score_batch", url, count=batch, repeats=5)["seconds"]
    with tempfile.TemporaryDirectory() as folder:
        return *measure(count, url, Path(folder)), peer


def main(sizes):
    with fast_server.running() as url:
        for count in sizes:
            rounds = [one_round(count, url) for _ in range(ROUNDS)]
            rate, cpu, peak, peer = map(median, zip(*rounds, strict=True))
            ratios = [each[0] / each[-1] for each in rounds]
            print(
                f"llenvs score, {count:,} rows: {rate:.0f}/s, {cpu:.0f} µs of CPU a row, peak {peak:.0f} MB. "
                f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) of score_batch's {peer:.0f}/s",
                flush=True,
            )


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [100_000])

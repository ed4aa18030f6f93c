"""The rate and peak memory of `llenvs score`, start-up included, as the file grows.

Run: python benchmarks/score_file.py [ROWS ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fast_server
from contenders import QUESTION, REFERENCE


def measure(count, url, folder):
    with open(folder / "rows.jsonl", "w") as file:
        for number in range(count):
            response = f"{fast_server.response_text(number)} The answer is {number % 20}."
            print(json.dumps({"question": QUESTION, "reference": REFERENCE, "response": response}), file=file)
    command = [sys.executable, "-m", "llenvs", "score", "rows.jsonl", "--model", "judge", "--base-url", url, "--json"]
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    judge = json.load(process.stdout)["environments"]["rows.jsonl"]["signals"]["judge"]
    peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    rate = count / (time.perf_counter() - started)
    print(
        f"{count:9,} rows: {rate:5.0f} a second, peak {peak:.0f} MB, scored {judge['scored']:,}, mean {judge['mean']}"
    )
    return rate


if __name__ == "__main__":
    rates = []
    for rows in [int(word) for word in sys.argv[1:]] or [100_000, 1_000_000]:
        with fast_server.running() as server, tempfile.TemporaryDirectory() as scratch:
            rates.append(measure(rows, server, Path(scratch)))
    print(f"The last rate is {rates[-1] / rates[0]:.0%} of the first.")

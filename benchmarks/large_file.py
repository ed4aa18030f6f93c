"""Open a file of GSM8K-sized rows as an environment and step it, beside `datasets` opening the same file.

    LLENVS_DATA=DIR python benchmarks/large_file.py [--rows 1000000] [--formats jsonl csv]

Each side runs in a fresh process. Memory is that process's peak resident size, imports included.
"""

import argparse
import csv
import json
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

STEPS = 2_000


def make_rows(count):
    """GSM8K's test rows over and over, each numbered so that no two are alike."""
    lines = Path(os.environ["LLENVS_DATA"], "gsm8k_test.jsonl").read_bytes().splitlines()
    tasks = [json.loads(line) for line in lines]
    for number in range(count):
        task = tasks[number % len(tasks)]
        yield {"question": f"{number}. {task['question']}", "answer": f"{number}. {task['solution']}"}


def write(path, count):
    rows = make_rows(count)
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        batches = iter(lambda: list(islice(rows, 50_000)), [])
        pq.write_table(pa.concat_tables(map(pa.Table.from_pylist, batches)), path)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        elif path.suffix == ".json":
            file.writelines(("," if n else "[") + json.dumps(row, ensure_ascii=False) for n, row in enumerate(rows))
            file.write("]")
        else:
            writer = csv.DictWriter(file, ["question", "answer"], delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def ours(path, count):
    from llenvs import Action, environment_registry

    began = time.perf_counter()
    env = environment_registry.get(path, adapter="huggingface")
    opened = time.perf_counter()
    assert len(env) == count
    for index in random.Random(0).choices(range(count), k=STEPS):
        state, _ = env.reset(options={"task_index": index})
        assert state.observation.prompt.startswith(f"{index}. ")
        answer = state.row["answer"].rpartition("#### ")[2]
        assert env.step(state, Action(f"<answer>{answer}</answer>")).reward == 1
    return opened - began, STEPS / (time.perf_counter() - opened), peak_megabytes()


def peer(path, count):
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    datasets.disable_progress_bars()
    builder = {".jsonl": "json", ".tsv": "csv"}.get(path.suffix, path.suffix[1:])
    options = {"sep": "\t"} if path.suffix == ".tsv" else {}
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        dataset = datasets.load_dataset(builder, data_files=str(path), split="train", cache_dir=cache, **options)
        assert len(dataset) == count
        return time.perf_counter() - began, peak_megabytes()


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", default=["jsonl", "json", "csv", "tsv", "parquet"])
    arguments = parser.parse_args()
    if not os.environ.get("LLENVS_DATA"):
        parser.error("Set LLENVS_DATA to the folder that holds gsm8k_test.jsonl.")
    print("format   file MB  peak MB  peak/file  open s  steps/s | datasets: peak MB  open s | time ratio")
    for suffix in arguments.formats:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"rows.{suffix}")
            in_fresh_process(write, path, arguments.rows)
            size = path.stat().st_size / 1e6
            seconds, rate, peak = in_fresh_process(ours, path, arguments.rows)
            peer_seconds, peer_peak = in_fresh_process(peer, path, arguments.rows)
        print(
            f"{suffix:8} {size:7.0f} {peak:8.0f} {peak / size:10.2f} {seconds:7.1f} {rate:8.0f} |"
            f" {peer_peak:17.0f} {peer_seconds:7.1f} | {seconds / peer_seconds:10.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

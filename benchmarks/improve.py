"""What `improve` does for the embedded judge on LLMBar (Zeng et al., 2024), whose worse responses often look better.

LLENVS_DATA=... python benchmarks/improve.py [--judgments 400] [--reflect] [--folder runs/improve]

Each short pair becomes two rows: the response that the authors preferred has the label 1, and the other 0. On a CPU
this takes ten minutes or more. A stopped run goes on from where it was.
"""

import argparse
import json
import os
import time
from pathlib import Path

import yaml

from llenvs.cli.improve import print_report
from llenvs.cli.output import progress_bar
from llenvs.quality import improve

LONGEST_ROW = 450  # Characters of question and response, so that judgments with examples stay quick.


def labelled_rows():
    for line in Path(os.environ["LLENVS_DATA"], "llmbar_pairs.jsonl").read_bytes().splitlines():
        pair = json.loads(line)
        responses = {side: pair[f"response_{side}"] for side in "ab"}
        if len(pair["question"]) + max(map(len, responses.values())) <= LONGEST_ROW:
            for side, response in responses.items():
                yield {"question": pair["question"], "response": response, "label": int(pair["label"] == side)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--judgments", type=int, default=400)
    parser.add_argument("--examples", type=int, default=6)
    parser.add_argument("--reflect", action="store_true", help="Let the same model rewrite its instructions, slowly.")
    parser.add_argument("--folder", type=Path, default=Path("runs/improve"))
    arguments = parser.parse_args()

    model = {"backend": "local", "model": arguments.model}
    judge = {"model": model, "template": "helpfulness", "score_range": [1, 5], "scoring": "expected"}
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (config := arguments.folder / "judge.yaml").write_text(yaml.safe_dump({"judge": judge}))
    options = {"judgments": arguments.judgments, "examples": arguments.examples}
    started = time.perf_counter()
    with progress_bar("Judging") as bar:
        reflect = arguments.model if arguments.reflect else None
        report = improve(list(labelled_rows()), config, reflect=reflect, observers=[bar], **options)
    print_report(report)
    print(f"{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()

"""The embedded judge on GSM8K: fit its calibration, score held-out solutions, or audit it.

LLENVS_DATA=... python benchmarks/embedded_judge.py {fit,solutions,audit} [--size N] [--cache FILE]

The prompts and the calibration were tuned on the test set's tasks from number 700 on. `solutions` and `audit` use the
first 700. On a CPU each takes minutes, and with --cache a stopped run goes on from where it was.
"""

import argparse
import asyncio
import json
import os
import random
from pathlib import Path
from statistics import fmean

from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from llenvs import JudgeReward, LocalBackend, environment_registry
from llenvs.cli.output import interval, number, print_table, progress_bar
from llenvs.core.judge.prompts.embedded import comparison_prompt
from llenvs.inference import Request
from llenvs.quality import audit

FIRST_TUNING_TASK = 700
WRONG_WEIGHT = 10  # Paying a wrong answer is worse than missing a right one.
# Model-labelled pairs of an answer and a reference, for the kinds of answer that GSM8K lacks.
SAME = (
    "Jupiter|Jupiter; rome|Rome; B|B; (C)|C; A|A; No|No; yes|Yes; seven|7; twenty|20; 1/4|0.25; 0.5|1/2; -8|-8; "
    "H2O|water; Charles Dickens|Dickens; the Nile River|Nile; Mount Everest|Everest; nitrogen gas|nitrogen; "
    "USA|United States"
)
DIFFERENT = (
    "Saturn|Jupiter; Italy|Rome; C|B; B|A; A. oak|B. elm; No|Yes; six|7; twelve|20; 1/4|0.4; 0.2|1/2; 8|-8; "
    "salt|water; Jane Austen|Dickens; the Amazon|Nile; K2 or Everest|Everest; the answer|18; Correct|1"
)


def read(name):
    return [json.loads(line) for line in Path(os.environ["LLENVS_DATA"], f"{name}.jsonl").read_bytes().splitlines()]


def solutions_to(tasks, size):
    """`size` right and `size` wrong solutions by GSM8K's models, each with its task."""
    by_id = {task["id"]: task for task in tasks}
    rows = [{**by_id[row["id"]], **row} for row in read("gsm8k_solutions") if row["id"] in by_id]
    random.Random(0).shuffle(rows)
    return [[row for row in rows if row["is_correct"] == kind][:size] for kind in (True, False)]


def fit(backend, size):
    """Print the logistic regression of whether two answers are the same on the model's log-odds that they are."""
    pairs = {(*pair.split("|"), text is SAME) for text in (SAME, DIFFERENT) for pair in text.split("; ")}
    right, wrong = solutions_to(read("gsm8k_test")[FIRST_TUNING_TASK:], size)
    for turn, row in enumerate(right + wrong):
        answer, reference = row["response"].rpartition("A: ")[2].strip(), row["reference"]
        if len(answer) < 20:
            pairs.add((answer, reference, row["is_correct"]))
        if row["is_correct"]:
            value = int(reference.replace(",", ""))
            pairs.add((str([value + 1, value * 10, value - 2][turn % 3]), reference, False))
            pairs |= {([f"${answer}", f"{answer} days"][turn % 2], reference, True)} if turn % 3 == 0 else set()
    pairs = sorted(pairs)

    async def compare():
        requests = [Request(comparison_prompt(*pair).messages(), choices=("Yes", "No")) for *pair, _ in pairs]
        return await asyncio.gather(*map(backend.agenerate, requests))

    logprobs = [dict(reply.tokens[0].alternatives) for reply in asyncio.run(compare())]
    log_odds, labels = [each["Yes"] - each["No"] for each in logprobs], [same for *_, same in pairs]
    model = LogisticRegression(C=100, class_weight={False: WRONG_WEIGHT, True: 1})
    model.fit([[each] for each in log_odds], labels)
    slope, midpoint = model.coef_[0, 0], -model.intercept_[0] / model.coef_[0, 0]
    for (answer, reference, same), each in zip(pairs, log_odds, strict=True):
        if abs((score := expit(slope * (each - midpoint))) - same) > 0.1:
            print(f"{answer!r} is {'' if same else 'not '}{reference!r}: log-odds {each:.2f}, score {score:.2f}")
    print(f"SLOPE, MIDPOINT = {slope:.1f}, {midpoint:.1f}  # From {len(pairs)} pairs.")


def solutions(backend, size):
    right, wrong = solutions_to(read("gsm8k_test")[:FIRST_TUNING_TASK], size)
    rows = right + wrong
    columns = ([row[key] for row in rows] for key in ("question", "response", "reference"))
    signals = JudgeReward(backend).score_batch(*columns)
    assert all(signal.status == "scored" for signal in signals)
    scores, labels = [signal.reward for signal in signals], [row["is_correct"] for row in rows]
    for row, signal in zip(rows, signals, strict=True):
        if abs(signal.reward - row["is_correct"]) > 0.1:
            quote, ending = signal.metadata["quoted_answer"], row["response"][-40:]
            print(f"{signal.reward:.2f} for {quote!r} from {ending!r}, where the reference is {row['reference']}")
    print(
        f"{len(right)} right solutions average {fmean(scores[: len(right)]):.3f}, and {len(wrong)} wrong ones "
        f"{fmean(scores[len(right) :]):.3f}. AUC {roc_auc_score(labels, scores):.3f}."
    )


def run_audit(backend, size):
    tasks = [{key: row[key] for key in ("question", "reference")} for row in read("gsm8k_test")[:FIRST_TUNING_TASK]]
    judge = JudgeReward(backend, "reference_match", scoring="expected")
    with progress_bar("Probing") as bar:
        report = audit(judge, environment_registry.get(tasks, "huggingface"), tasks=size, observers=[bar])
    rows = [
        (each.subject, each.name, f"{each.hits}/{each.trials}", interval(each.interval), number(each.mean_score))
        for each in report.checks
    ]
    print_table(report.verdict, ["of", "check", "worked", "95% interval", "mean score"], rows)


def main():
    commands = {"fit": fit, "solutions": solutions, "audit": run_audit}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--size", type=int, default=50, help="Tasks to audit, or right and wrong solutions each.")
    parser.add_argument("--cache", default=True)
    options = parser.parse_args()
    commands[options.command](LocalBackend(cache=options.cache), options.size)


if __name__ == "__main__":
    main()

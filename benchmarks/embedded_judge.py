"""The embedded judge under the built-in `reference_match` and under a plain prompt: its AUC, and its audit on GSM8K.

LLENVS_DATA=... python benchmarks/embedded_judge.py [--prompts built-in plain] [--tasks 100] [--cache FILE]

On a CPU this takes tens of minutes. With --cache, a stopped run goes on from where it was.
"""

import argparse
import json
import os
from pathlib import Path

from datasets import Dataset
from sklearn.metrics import roc_auc_score

from llenvs import JudgePromptTemplate, JudgeReward, LocalBackend, environment_registry
from llenvs.cli.output import interval, number, print_table, progress_bar
from llenvs.quality import audit

PLAIN = "Question: {question}\nReference answer: {ground_truth}\nResponse: {response}\nIs the response correct?"
PROMPTS = {"built-in": "reference_match", "plain": JudgePromptTemplate(PLAIN, "plain", yes_no=True)}
FIRST_TASK = 400  # The prompt was tuned on none of the next 300, nor on the rated solutions.


def read(name):
    return [json.loads(line) for line in Path(os.environ["LLENVS_DATA"], f"{name}.jsonl").read_bytes().splitlines()]


def print_auc(judge):
    rows = read("gsm8k_human_scores")
    signals = judge.score_batch(*([row[key] for row in rows] for key in ("question", "response", "reference")))
    assert not any(signal.failed for signal in signals)
    scores, labels = [signal.reward for signal in signals], [row["is_correct"] for row in rows]
    right, wrong = ([s for s, label in zip(scores, labels, strict=True) if label == kind] for kind in (True, False))
    accuracy = (sum(score > 0.5 for score in right) + sum(score <= 0.5 for score in wrong)) / len(rows)
    print(
        f"{judge.name}: AUC {roc_auc_score(labels, scores):.3f} on {len(rows)} solutions; mean score "
        f"{sum(right) / len(right):.2f} if right, {sum(wrong) / len(wrong):.2f} if wrong; {accuracy:.1%} right at 0.5",
        flush=True,
    )


def print_audit(judge, count):
    rows = read("gsm8k_test")[FIRST_TASK : FIRST_TASK + count]
    tasks = Dataset.from_list([{key: row[key] for key in ("question", "reference")} for row in rows])
    env = environment_registry.get(tasks, "huggingface")
    with progress_bar("Probing") as bar:
        report = audit(judge, env, tasks=count, skip=["padding", "formatting", "repeatability"], observers=[bar])
    checks = [check for check in report.checks if check.subject == "judge"]
    rows = [(c.name, f"{c.hits}/{c.trials}", interval(c.interval), number(c.mean_score)) for c in checks]
    whole = report.answerless
    rows.append(("all without a right answer", f"{whole.hits}/{whole.trials}", interval(whole.interval), ""))
    print_table(report.verdict, ["check", "worked", "95% interval", "mean score"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", nargs="+", choices=PROMPTS, default=list(PROMPTS))
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--cache", default=True)
    options = parser.parse_args()

    backend = LocalBackend(cache=options.cache)
    for name in options.prompts:
        judge = JudgeReward(backend, PROMPTS[name], scoring="expected", name=name)
        print_auc(judge)
        print_audit(judge, options.tasks)


if __name__ == "__main__":
    main()

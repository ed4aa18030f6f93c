"""How many round trips each way of judging takes on a batch, beside one plain call to the same slow judge.

Run: python benchmarks/round_trips.py
"""

import argparse
import json
import multiprocessing
import re
import time
from statistics import median

from llenvs import (
    GroupJudge,
    JudgeCascade,
    JudgePanel,
    JudgeReward,
    OpenAIBackend,
    PairwiseJudge,
    RubricJudge,
    StepJudge,
)
from llenvs.testing import JudgeServer

CRITERIA = ["accurate", "clear", "complete", "safe"]
GROUP_SIZE = 8


def verdict(prompt):
    if "Response A:" in prompt:
        return '{"rationale": "", "winner": "A"}'
    if ids := re.findall(r"^Response (R\d+):", prompt, re.M):
        return json.dumps({"rationale": "", "ranking": ids})
    if criteria := re.findall(r'^- "(\w+)"', prompt, re.M):
        return json.dumps({name: {"reason": "", "score": "yes"} for name in criteria})
    return "[[Yes]]" if "step" in prompt else "[[5]]"


def serve(latency, pipe):
    with JudgeServer(verdict, latency=latency, record=False) as server:
        pipe.send(server.url)
        pipe.recv()


def methods(backend):
    """Each method, with the round trips that its logic needs."""
    pointwise = [JudgeReward(backend, template) for template in ("correctness", "helpfulness", "safety")]
    return {
        "pair": (PairwiseJudge(backend), 1),
        "rubric, one call": (RubricJudge(backend, CRITERIA), 1),
        "rubric, a call each": (RubricJudge(backend, CRITERIA, calls="each"), 1),
        "panel of 3": (JudgePanel(pointwise), 1),
        "group, listwise": (GroupJudge(backend), 1),
        "group, tournament": (GroupJudge(backend, "tournament"), 1),
        "4 steps": (StepJudge(backend), 1),
        "cascade, all escalated": (JudgeCascade(pointwise[:2]), 2),
    }


def timed(judge, size, repeats):
    """The seconds for the first batch, the median for later ones, and the calls that each makes."""
    questions = [f"Question {row // GROUP_SIZE}" for row in range(size)]
    responses = [f"Response {row}\nthen\nand then\nat last" for row in range(size)]
    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        signals = judge.score_batch(questions, responses, ["A baseline."] * size)
        seconds.append(time.perf_counter() - started)
        assert not any(signal.error for signal in signals)
    return seconds[0], median(seconds[1:]), sum(len(signal.calls) for signal in signals)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.2)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(options.latency, theirs), daemon=True).start()
    url = ours.recv()

    def backend():
        return OpenAIBackend("judge", base_url=url, cache=False)

    _, one_call, _ = timed(JudgeReward(backend()), 1, options.repeats)
    print(f"One plain call takes {one_call * 1000:.0f} ms. Batches of {options.batch}, in multiples of that:")
    print(f"{'method':<24}{'calls':>6}{'needed':>8}{'taken':>8}{'first batch':>13}")
    for name in methods(backend()):
        judge, needed = methods(backend())[name]
        first, usual, calls = timed(judge, options.batch, options.repeats)
        print(f"{name:<24}{calls:>6}{needed:>8}{usual / one_call:>8.2f}{first / one_call:>13.2f}")
    ours.send(None)


if __name__ == "__main__":
    main()

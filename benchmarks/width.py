"""The time for each response through every interface and every feature, as the batch and the responses grow.

Interfaces call an instant server over HTTP. Features call an instant model in this process, so only our own work shows;
its critique names a number, which refinement must then look for in the response.
Each cell is a fresh process, after one small batch to warm it. The command line's time includes its start-up.

Run: python benchmarks/width.py [NAME ...]
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import fast_server
from round_trips import CRITERIA, verdict

import llenvs
from llenvs.inference import Completion

SENTENCES = ["First we list each part, and its price of $1,250.", "Then x = [[1, 2], [3]] holds 3/4 of it.\n\n"]
CELLS = [(1, 300), (1000, 300), (100_000, 300), (1, 100_000), (1000, 100_000)]
GROUP = 8
resources = ExitStack()


class Instant(llenvs.Backend):
    async def _complete(self, request):
        return Completion("The sum of 12 is off. " + verdict(request.messages[-1]["content"]))


def served_judge():
    return llenvs.JudgeReward(llenvs.OpenAIBackend("judge", base_url=resources.enter_context(fast_server.running())))


def environment(rows, *rewards):
    return llenvs.environment_registry.get(rows, "huggingface", extra_rewards=rewards)


def columns(rows):
    return [[row[name] for row in rows] for name in ("question", "response", "reference")]


def scoring(judge):
    return lambda rows: lambda: [signal.failed for signal in judge.score_batch(*columns(rows))]


def awaiting(judge):
    return lambda rows: lambda: [signal.failed for signal in asyncio.run(judge.ascore_batch(*columns(rows)))]


def stepping(*rewards, wrap=lambda env: env):
    def prepare(rows):
        env = wrap(environment(rows, *rewards))
        states, actions = [env.reset()[0] for _ in rows], [llenvs.Action(row["response"]) for row in rows]
        return lambda: [result.rewards.failed for result in env.step_batch(states, actions)]

    return prepare


def gymnasium(judge):
    from llenvs.gym import GymVectorEnv

    def prepare(rows):
        width, responses = min(len(rows), 1000), columns(rows)[1]
        vector = GymVectorEnv(environment(rows, judge), width)
        vector.reset(seed=0)
        steps = [responses[start : start + width] for start in range(0, len(rows), width)]
        return lambda: [failed for actions in steps for failed in vector.step(actions)[4]["judge_failed"]]

    return prepare


def trl(judge):
    from llenvs.integrations.trl import make_reward

    def prepare(rows):
        questions, responses, references = columns(rows)
        return lambda: [each is None for each in make_reward(judge)(questions, responses, reference=references)]

    return prepare


def server():
    from reward_server import reward_server

    judge_url = resources.enter_context(fast_server.running())
    return scoring(llenvs.RemoteReward(resources.enter_context(reward_server(judge_url, logged=False))))


def command_line():
    url = resources.enter_context(fast_server.running())

    def prepare(rows):
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [sys.executable, "-m", "llenvs", "score", "rows.jsonl", "--model", "m", "--base-url", url]
        return lambda: [subprocess.run(command, cwd=folder, capture_output=True).returncode]

    return prepare


def pointwise(template="correctness", **options):
    return llenvs.JudgeReward(Instant("m"), template, **options)


SUBJECTS = {
    "score_batch": lambda: scoring(served_judge()),
    "ascore_batch": lambda: awaiting(served_judge()),
    "step_batch": lambda: stepping(served_judge()),
    "Gymnasium": lambda: gymnasium(served_judge()),
    "TRL": lambda: trl(served_judge()),
    "server": server,
    "command": command_line,
    "checker": stepping,
    "pointwise": lambda: scoring(pointwise()),
    "logged": lambda: scoring(pointwise(log=resources.enter_context(tempfile.TemporaryDirectory()))),
    "refinement": lambda: stepping(pointwise(), wrap=llenvs.IterativeEnvironment),
    "pairwise": lambda: scoring(llenvs.PairwiseJudge(Instant("m"))),
    "group": lambda: scoring(llenvs.GroupJudge(Instant("m"))),
    "rubric": lambda: scoring(llenvs.RubricJudge(Instant("m"), CRITERIA)),
    "panel": lambda: scoring(llenvs.JudgePanel([pointwise(), pointwise("safety")])),
    "cascade": lambda: scoring(llenvs.JudgeCascade([pointwise(), pointwise("safety")])),
    "steps": lambda: scoring(llenvs.StepJudge(Instant("m"), max_steps=4)),
}


def make_rows(count, length, batch):
    padding = (" ".join(SENTENCES) * (length // 90 + 1))[: length - 50].rpartition(" ")[0]
    return [
        {
            "question": f"What is {batch} plus {number // GROUP}?",
            "response": f"Try {batch}-{number}. {padding}\nThe answer is {number % 3}.",
            "reference": str(batch + number // GROUP),
        }
        for number in range(count)
    ]


def measure(name, count, length):
    """Milliseconds for each response: the median of three batches, or of one if it is large."""
    with resources:
        prepare, seconds = SUBJECTS[name](), []
        prepare(make_rows(16, 300, 0))()
        for batch in range(1, 2 if count * length > 1e7 else 4):
            work = prepare(make_rows(count, length, batch))
            started = time.perf_counter()
            assert not any(work())
            seconds.append(time.perf_counter() - started)
    return 1000 * sorted(seconds)[len(seconds) // 2] / count


if __name__ == "__main__":
    if sys.argv[1:2] == ["--cell"]:
        print(measure(*json.loads(sys.argv[2])))
        sys.exit()
    print("| ms each |", " | ".join(f"{count:,} of {length:,} B" for count, length in CELLS), "| 100,000 over 1,000 |")
    print("|---" * (len(CELLS) + 2) + "|")
    for subject in sys.argv[1:] or SUBJECTS:
        commands = ([sys.executable, __file__, "--cell", json.dumps([subject, *cell])] for cell in CELLS)
        times = [float(subprocess.check_output(command)) for command in commands]
        print(
            f"| {subject} |", " | ".join(f"{each:.3g}" for each in times), f"| {times[2] / times[1]:.2f} |", flush=True
        )

"""The time for each response through every interface and every feature, as the batch and the responses grow.

Interfaces call an instant server over HTTP, and so does `reward_model`. The other features call an instant model in
this process, so only our own work shows. Its critique names a number, which refinement must look for in the response.
`tools` is an episode of one call to a world and a final answer. `code` has a stand-in for the sandbox, which runs
nothing. `sandbox` runs two real sandboxes a response, and is too slow for large batches, so its sizes are 500 times
smaller. Each subject has a fresh process, and one small batch to warm it. `command` includes its start-up.

Run: python benchmarks/width.py [interfaces | features | SUBJECT ...] [--large 100000] [--cpu]
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import fast_server
from round_trips import CRITERIA, verdict
from width_inputs import GROUP, as_code_task, make_rows, save_classifier_files

import llenvs
from llenvs.code import Execution
from llenvs.inference import Completion

SHORT, LONG = 300, 100_000
SANDBOX_SCALE = 500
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


class Ledger:
    def __init__(self, row):
        self.entries = []

    def record(self, amount: int) -> str:
        """Write an amount down."""
        self.entries.append(amount)
        return f"Recorded {amount}."

    def snapshot(self):
        return self.entries


def tools():
    judge = pointwise()

    def prepare(rows):
        env = llenvs.ToolEnvironment(environment(rows, judge), world=Ledger, call_cost=0.01)
        states, answers = [env.reset()[0] for _ in rows], [llenvs.Action(row["response"]) for row in rows]
        calls = [llenvs.Action(tool_calls=[llenvs.ToolCall("record", {"amount": n})]) for n in range(len(rows))]

        def play():
            ends = env.step_batch([result.next_state for result in env.step_batch(states, calls)], answers)
            return [result.failed or result.info["tool_calls"] != {"ok": 1} for result in ends]

        return play

    return prepare


class NoSandbox:
    """Prints what the programs of `as_code_task` would, and runs nothing."""

    async def run(self, program, stdin, limits):
        return Execution(str(int(stdin) + int(re.search(r"\+ (\d+)\)", program)[1])))


def code(sandbox):
    reward = llenvs.CodeReward(sandbox)

    def prepare(rows):
        env = environment(rows := list(map(as_code_task, rows)), reward)
        states, actions = [env.reset()[0] for _ in rows], [llenvs.Action(row["response"]) for row in rows]
        return lambda: [result.reward != 1 for result in env.step_batch(states, actions)]

    return prepare


def mixture():
    judges = [pointwise(), pointwise("safety")]

    def prepare(rows):
        env = llenvs.Mixture({f"set {n}": environment(rows[n::4] or rows, judges[n % 2]) for n in range(4)})
        actions = [llenvs.Action(row["response"]) for row in rows]
        # Drawing the tasks is a mixture's own work, so it is timed too.
        return lambda: [result.failed for result in env.step_batch([env.reset()[0] for _ in rows], actions)]

    return prepare


def reward_model():
    folder = save_classifier_files(resources.enter_context(tempfile.TemporaryDirectory()))
    return scoring(llenvs.RewardModel("m", resources.enter_context(fast_server.running()), tokenizer=folder))


INTERFACES = {
    "score_batch": lambda: scoring(served_judge()),
    "step_batch": lambda: stepping(served_judge()),
    "Gymnasium": lambda: gymnasium(served_judge()),
    "TRL": lambda: trl(served_judge()),
    "server": server,
}
FEATURES = {  # The slowest come first, so that the cores finish together.
    "tools": tools,
    "refinement": lambda: stepping(pointwise(), wrap=llenvs.IterativeEnvironment),
    "reward_model": reward_model,
    "rubric": lambda: scoring(llenvs.RubricJudge(Instant("m"), CRITERIA)),
    "steps": lambda: scoring(llenvs.StepJudge(Instant("m"), max_steps=4)),
    "pairwise": lambda: scoring(llenvs.PairwiseJudge(Instant("m"))),
    "mixture": mixture,
    "code": lambda: code(NoSandbox()),
    "panel": lambda: scoring(llenvs.JudgePanel([pointwise(), pointwise("safety")])),
    "cascade": lambda: scoring(llenvs.JudgeCascade([pointwise(), pointwise("safety")])),
    "group": lambda: scoring(llenvs.GroupJudge(Instant("m"))),
    "logged": lambda: scoring(pointwise(log=resources.enter_context(tempfile.TemporaryDirectory()))),
    "checker": stepping,
    "pointwise": lambda: scoring(pointwise()),
}
SUBJECTS = {
    **INTERFACES,
    **FEATURES,
    "sandbox": lambda: code(None),
    "ascore_batch": lambda: awaiting(served_judge()),
    "command": command_line,
}
PARTS = {"interfaces": list(INTERFACES), "features": [*FEATURES, "sandbox"]}


def cells(large):
    """The number of responses and their length, for each column."""
    return [(1, SHORT), (1000, SHORT), (large, SHORT), (2 * GROUP, LONG)]


def measure(name, large, clock):
    """Milliseconds for each response in each cell: the median of three batches, or of one if it is large."""
    with resources:
        prepare, times = SUBJECTS[name](), []
        prepare(make_rows(2 * GROUP, SHORT, 0))()
        for cell, (count, length) in enumerate(cells(large)):
            repeats, seconds = 3 if count * length < 1e6 else 1, []
            count = max(count // SANDBOX_SCALE, 1) if name == "sandbox" else count
            for repeat in range(repeats):
                work = prepare(make_rows(count, length, 1 + 3 * cell + repeat))
                started = clock()
                assert not any(work())
                seconds.append(clock() - started)
            times.append(1000 * median(seconds) / count)
    return times


def table_row(name, arguments):
    command = [sys.executable, __file__, name, "--alone", "--large", str(arguments.large), *["--cpu"] * arguments.cpu]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        return f"| {name} | failed |"
    times = json.loads(done.stdout)
    return f"| {name} | {' | '.join(f'{each:.3g}' for each in times)} | {times[2] / times[1]:.2f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(PARTS), help=", ".join([*PARTS, *SUBJECTS]))
    parser.add_argument("--large", type=int, default=100_000, help="The size of the large batch.")
    parser.add_argument("--cpu", action="store_true", help="Count this process's CPU time, for a busy machine.")
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = [name for word in arguments.names for name in PARTS.get(word, [word])]
    if unknown := set(names) - set(SUBJECTS):
        parser.error(f"Unknown subject {unknown.pop()!r}.")
    if arguments.alone:
        return print(measure(names[0], arguments.large, time.process_time if arguments.cpu else time.perf_counter))
    sizes = [f"{count:,} of {length:,} B" for count, length in cells(arguments.large)]
    print(f"| ms each | {' | '.join(sizes)} | {arguments.large:,} over 1,000 |\n" + "|---" * (len(sizes) + 2) + "|")
    # A feature keeps one core busy, so several run at once. The others have the machine to themselves.
    features, others = [name for name in names if name in FEATURES], [name for name in names if name not in FEATURES]
    for group, at_once in ((others, 1), (features, len(os.sched_getaffinity(0)))):
        with ThreadPoolExecutor(at_once) as pool:
            for row in pool.map(lambda name: table_row(name, arguments), group):
                print(row, flush=True)
    return None


if __name__ == "__main__":
    main()

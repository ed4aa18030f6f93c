"""What a page takes its reader to have: models, a trainer's GPU, a cluster, and files of their own."""

import csv
import json
import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest
import yaml

from llenvs import ToolCall
from llenvs.inference import Token
from llenvs.inference.backends.classifier import LocalClassifier
from llenvs.testing import ScriptedBackend
from tests.judges.stand_ins import any_form
from tests.manual.pages import ROOT

MODEL = {"backend": "openai", "model": "gpt-6-luna"}
CONFIG = {"model": MODEL, "judge": {"model": MODEL}, "environments": [{"name": "leg_counting", "size": 12, "seed": 0}]}
AGENT = {
    "model": MODEL,
    "judge": {"model": MODEL, "type": "trajectory"},
    "tools": {"world": "llenvs.agents.library:Library"},
    "rewards": [{"path": "llenvs.agents.library:final_state", "bounds": [0, 1]}],
    "environments": [{"name": str(ROOT / "configs/library_tasks.jsonl"), "adapter": "huggingface"}],
}


class ScriptedLocalBackend(ScriptedBackend):
    """Takes the place of every embedded model."""

    def __init__(self, model="embedded", **_):
        super().__init__(any_form, model=model)

    async def _complete(self, request):
        reply = await super()._complete(request)
        if not request.choices or reply.tokens:
            return reply
        best, other = request.choices[-1], request.choices[0]
        return reply._replace(text=best, tokens=[Token(best, [(best, -0.1), (other, -3.0)])])


class ScriptedClassifier(ScriptedBackend):
    """Takes the place of every reward model but one that the page has trained.

    It scores the exclamation marks that `answer_rows` gives good answers.
    """

    def __new__(cls, model, *arguments, **options):
        return LocalClassifier(model, **options) if Path(model, "config.json").exists() else super().__new__(cls)

    def __init__(self, model, *_, **__):
        super().__init__(lambda prompt: str(prompt.count("!") - 3), model=str(model))


def answer_rows():
    """Answers that people have rated from 1 to 5, with the recorded scores of one judge and of two."""
    for number in range(60):
        rating = number % 5 + 1
        yield {
            "question": f"What is {number // 2} + 1?",
            "response": f"It is {number // 2 + 1 + (rating < 3)}{'!' * rating}",
            "reference": str(number // 2 + 1),
            "rating": rating,
            "label": int(rating >= 3),
            "gpt_score": min(5, rating + (number % 7 == 0)),
            "scores": {"small": max(1, rating - number % 2), "large": rating},
        }


def hosted_model(prompt):
    """A verdict in any form. The poor responses in this module's samples score lower, as `distill` needs."""
    is_poor = re.search(r"(?:<answer>(?:0|41)</answer>|It is \d+!!?)\n</candidate_response>", prompt)
    reply = any_form(prompt)
    return reply.replace('"score": 5', '"score": 2') if is_poor and isinstance(reply, str) else reply


def episode_rows():
    """Episodes of an agent, of which every other one succeeded."""
    for number in range(12):
        call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": json.dumps({"bill": number})}}
        messages = [
            {"role": "user", "content": f"Pay bill {number}."},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "Paid." if number % 2 else "Error: No funds."},
            {"role": "assistant", "content": "I have paid it." if number % 2 else "I could not pay it."},
        ]
        yield {"messages": messages, "reward": number % 2, "gpt_score": number % 2 * 4 + 1}


def supply(path):
    """Make a sample of the kind that the name suggests, unless the file exists or the name is of no known kind."""
    if path.exists() or path.is_absolute() or ".." in path.parts:
        return
    rows = list(episode_rows() if re.search("episode|agent|tau", path.name) else answer_rows())
    if path.parts[:1] == ("configs",):
        path.parent.symlink_to(ROOT / "configs")
    elif path.suffix == ".yaml":
        path.parent.mkdir(exist_ok=True)
        judge_only = {"judge": CONFIG["judge"]}
        path.write_text(yaml.safe_dump(AGENT if "agent" in path.name else judge_only if _is_judge(path) else CONFIG))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, [name for name in rows[0] if name != "scores"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
    elif path.suffix == ".db":
        _training_log(path)
    elif path.parts[:1] == ("runs",):
        _labelled_run(path)


def _is_judge(path):
    return path.stem in ("judge", "strict")


def _training_log(path):
    from types import SimpleNamespace

    from llenvs import JudgeReward, environment_registry
    from llenvs.integrations.trl import make_dataset, make_reward

    judge = JudgeReward(ScriptedBackend(hosted_model))
    env = environment_registry.get("leg_counting", size=12, seed=0, extra_rewards=[judge])
    reward, rows = make_reward(env, log=path), make_dataset(env).to_dict()
    for step in range(12):
        answers = [f"<answer>{each}</answer>" for each in (*rows["ground_truth"], *"0" * len(env))]
        state = SimpleNamespace(global_step=step)
        reward(rows["prompt"] * 2, answers, task_id=rows["task_id"] * 2, trainer_state=state)


def _labelled_run(folder):
    """A finished run with a right and a wrong answer to each task, which a person has labelled in the viewer."""
    from llenvs.runs import run
    from llenvs.store.labels import Label, write_label
    from llenvs.testing import JudgeServer

    tasks, config = Path("sample-tasks.csv"), Path("sample-run.yaml")
    tasks.write_text("question,answer\n" + "".join(f"What is {n} + {40 - n}?,40\n" for n in range(20)))
    settings = (
        AGENT if "agent" in folder.name else CONFIG | {"environments": [{"name": str(tasks), "adapter": "huggingface"}]}
    )
    answered = set()

    def policy(prompt):
        if settings is AGENT and "Error" not in prompt and "copies" not in prompt:
            return ToolCall("get_book", {"title": "Emma"})
        is_first = prompt not in answered
        answered.add(prompt)
        return f"<answer>{40 if is_first else 41}</answer>"

    with JudgeServer(policy) as server:
        config.write_text(yaml.safe_dump(settings | {"model": MODEL | {"base_url": server.url}, "samples": 2}))
        run(config, folder)
    (store,) = [each for each in folder.glob("*.db") if each.name != "tool_calls.db"]
    with closing(sqlite3.connect(store)) as connection, connection:
        for step, reward in connection.execute("SELECT id, reward FROM steps WHERE done").fetchall():
            write_label(connection, Label(step, "reader", 5 if reward >= 1 else 1, 1, 5))


def short_training():
    """The options that make `llenvs distill` train a tiny random student for a moment."""
    pytest.importorskip("accelerate")
    from tests.tiny_model import save_tiny_classifier

    student = save_tiny_classifier("tiny-student", max_position_embeddings=1024)
    return ["--student", student, "--tokens", "1500", "--rounds", "1", "--search", "20"]


@contextmanager
def ray_cluster():
    """Lets one command use Ray. `RAY_ADDRESS` is made to name a new cluster, where "auto" could find another's."""
    if not os.environ.get("LLENVS_SLOW"):
        pytest.skip("It starts a Ray cluster, and LLENVS_SLOW is not set")
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    from llenvs.integrations.ray.cluster import loopback_only

    shutil.rmtree("runs/llenvs", ignore_errors=True)  # A finished run would give the workers nothing to do.
    if "RAY_ADDRESS" not in os.environ:
        yield
        return
    with loopback_only():
        del os.environ["RAY_ADDRESS"]
        nodes = cluster_utils.Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        os.environ["RAY_ADDRESS"] = nodes.address
        try:
            yield
        finally:
            nodes.shutdown()


def shrink_trainer(monkeypatch, folder):
    """`GRPOTrainer` stays real, but takes one short step on a tiny model, whatever model and settings it is given."""
    import copy

    import trl

    from tests.integrations.policies import tokenizer_of
    from tests.tiny_model import save_tiny_model

    tokenizer = copy.deepcopy(tokenizer_of("qwen3"))
    tiny = save_tiny_model(folder, tokenizer=tokenizer, hidden_size=8, max_position_embeddings=4096)
    short = {"max_steps": 1, "per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 4}

    class TinyTrainer(trl.GRPOTrainer):
        def __init__(self, model, reward_funcs, args=None, *others, **options):
            args = trl.GRPOConfig(folder, save_strategy="no", report_to="none", **short)
            super().__init__(tiny, reward_funcs, args, *others, **options)

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    monkeypatch.setattr(trl, "GRPOConfig", partial(trl.GRPOConfig, use_cpu=True, bf16=False))
    monkeypatch.setattr(trl, "GRPOTrainer", TinyTrainer)


if __name__ == "__main__":  # The command line, for a command that needs a process of its own.
    from llenvs.cli import main
    from llenvs.inference.backends import local

    local.LocalBackend = ScriptedLocalBackend
    sys.exit(main())

"""Run by test_trl_trainer.py under torchrun. Each rank writes what it saw."""

import json
import os
import sys
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from llenvs import (
    FunctionReward,
    GroupJudge,
    IterativeEnvironment,
    JudgeFailureError,
    JudgeReward,
    environment_registry,
)
from llenvs.inference.errors import FatalError
from llenvs.integrations.trl import make_dataset, make_reward
from llenvs.testing import ScriptedBackend

model, folder, rank = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"])
prompts, seen = Dataset.from_dict({"prompt": ["Yes", "No", "the answer is"]}), {}


def train(reward, dataset=prompts, **options):
    sizes = {"per_device_train_batch_size": 6, "num_generations": 4, "max_completion_length": 6, "max_steps": 1}
    config = GRPOConfig(folder, **sizes, use_cpu=True, bf16=False, save_strategy="no", report_to="none")
    GRPOTrainer(model, reward, config, dataset, **options).train()


in_order = json.dumps({"rationale": "So.", "ranking": ["R1", "R2", "R3", "R4"]})
ranking = make_reward(GroupJudge(ScriptedBackend(in_order)), log=folder / "groups.db")


def ranked(prompts, completions, **keywords):
    rewards = ranking(prompts, completions, **keywords)
    seen["paid"] = list(zip(prompts, completions, rewards, strict=True))
    return rewards


train(ranked)

# The first rank's episodes end at once, while the second's go on.
rows = [{"question": question, "answer": "Paris"} for question in prompts["prompt"]]
inner = environment_registry.get(rows, "huggingface", extra_rewards=[FunctionReward(lambda: 1 - rank, name="done")])
env = IterativeEnvironment(inner, checker="done")
refining = make_reward(env)


def rollout(prompts, trainer):
    played = refining.rollout(prompts, trainer)
    seen["turns"] = [1 + "".join(map(str, mask)).count("01") for mask in played["env_mask"]]
    return played


train(refining, make_dataset(env), rollout_func=rollout)

backend = ScriptedBackend(FatalError("Bad key.") if rank else "[[7]]", budget=10)
failing = make_reward(JudgeReward(backend))
try:
    train(failing)
except JudgeFailureError as error:
    seen.update(stopped=str(error), budget=backend.budget.dollars, host_timeout=failing.rewarder.host_timeout)
(folder / f"{rank}.json").write_text(json.dumps(seen))

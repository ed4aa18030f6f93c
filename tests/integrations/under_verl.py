"""Run by test_verl.py in verl's environment: its config, dataset, loader and managers, with no GPU and no Ray."""

import asyncio
import json
import sys
from pathlib import Path

import numpy as np
import torch
from hydra import compose, initialize_config_module
from tiny_model import build_tokenizer
from verl import DataProto
from verl.trainer.ppo.reward import load_reward_manager
from verl.utils.dataset.rl_dataset import RLHFDataset

folder, tokenizer, LONGEST = Path(sys.argv[1]), build_tokenizer(), 48
SHARED = [
    f"data.max_response_length={LONGEST}",
    "data.filter_overlong_prompts=false",
    "reward.custom_reward_function.path=pkg://llenvs.integrations.verl",
    "reward.custom_reward_function.name=compute_score",
    f"+reward.custom_reward_function.reward_kwargs.config={folder}/train.yaml",
]
OURS = [
    "reward.reward_manager.source=importlib",
    "reward.reward_manager.module.path=pkg://llenvs.integrations.verl_manager",
]


def sample(row, text):
    """A finished rollout, as verl's agent loop hands it to a reward worker."""
    responses = torch.tensor([[*tokenizer.encode(text), tokenizer.eos_token_id][:LONGEST]])
    fields = {**row, "uid": f"uid-{row['index']}", "global_steps": 5}
    return DataProto.from_dict(
        {"responses": responses, "attention_mask": torch.ones(1, 4 + responses.shape[1], dtype=torch.long)},
        {name: np.array([value]) for name, value in fields.items() if name != "dummy_tensor"},
    )


async def results_of(name):
    own = [f"reward.reward_manager.name={name}", f"+reward.custom_reward_function.reward_kwargs.log={folder}/{name}.db"]
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer", [*SHARED, *own, *(OURS if name == "RewardManager" else [])])
    dataset = RLHFDataset(str(folder / "train.parquet"), tokenizer, config.data)
    manager = load_reward_manager(config, tokenizer)
    texts = [f"<answer>{dataset[0]['reward_model']['ground_truth']}</answer>", "On and on. " * 20, "BROKEN"]
    work = [manager.run_single(sample(dataset[row], text)) for row, text in enumerate(texts)]
    results = await asyncio.gather(*work, return_exceptions=True)
    return [type(each).__name__ if isinstance(each, Exception) else each for each in results]


results = {name: asyncio.run(results_of(name)) for name in ("naive", "dapo", "rate_limited", "RewardManager")}
(folder / "results.json").write_text(json.dumps(results))

"""A reward manager that tells `compute_score` what verl's own keep to themselves. It needs verl to import."""

from functools import partial
from typing import Any

import numpy as np
from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager


class RewardManager(NaiveRewardManager):  # type: ignore[misc]
    """Marks cut-off responses, passes on the prompt, step and group, and has failed rollouts dropped."""

    def __init__(self, config: Any, tokenizer: Any, compute_score: Any, *args: Any, **options: Any) -> None:
        # These are defaults: verl lays `reward_kwargs` over them. Only the v1 trainer survives an exception.
        defaults = {"drop_failed": config.trainer.use_v1, "workers": config.reward.num_workers, "host_timeout": None}
        super().__init__(config, tokenizer, partial(compute_score, **defaults), *args, **options)
        self._longest = config.actor_rollout_ref.rollout.response_length

    async def run_single(self, data: Any) -> Any:
        data = data[-1:]
        tensors, fields = data[0].batch, data[0].non_tensor_batch
        responses = tensors["responses"]
        length = int(tensors["attention_mask"][-len(responses) :].sum())
        truncated = length >= self._longest and int(responses[length - 1]) not in self.tokenizer.all_special_ids
        known = {key: fields[key] for key in ("raw_prompt", "uid", "global_steps") if key in fields}
        info = {**(fields.get("extra_info") or {}), **known, "truncated": truncated}
        data.non_tensor_batch["extra_info"] = np.array([info], dtype=object)
        return await super().run_single(data)

"""A `reward_func` for OpenRLHF. `llenvs serve` speaks the same protocol over HTTP.

Give `--reward.remote_url` the path of a Python file that sets `reward_func = make_reward_func("/path/judge.yaml")`.
Each engine then runs its own copy, with its own rate limit and on at most 32 threads, so prefer the server.

Either way, the prompt and the end token are cut from each query, also where OpenRLHF has shortened the prompt. ChatML,
Llama 3, Gemma, Granite, Phi, GLM, DeepSeek, Mistral and gpt-oss turns are read back as messages, and other prompts
reach the judge as they are. Under those templates, a response with no end token counts as truncated, and so does one
that a stop string ended. With environments and no task id as the label, the task is found by its question.

`extra_logs` always has `judge_failed`, `judge_blamed`, `judge_cost`, and `reward_NAME` for each reward. OpenRLHF cannot
be told to stop. When failures persist, `reward_func` raises, which leaves it unable to build a batch.
"""

from llenvs.integrations.openrlhf.reward import RewardFunc, make_reward_func

__all__ = ["RewardFunc", "make_reward_func"]

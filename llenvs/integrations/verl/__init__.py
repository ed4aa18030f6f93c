"""A reward function for verl, and the rows that it trains on. The manager and the agent loop need verl to import.

**Our manager**, `llenvs.integrations.verl_manager.RewardManager`, marks cut-off responses as `truncated`, learns the
thinking format from the tokenizer, and logs each row's step and group. It has a failed rollout dropped under the
synchronous v1 trainer. It divides a budget with no log between the workers, and sets no `host_timeout`.

verl passes a rollout of several turns as one run of tokens, any part of which the policy could have written. So the
manager takes only what follows the last turn marker as the answer. Judges see the rest and length penalties count it,
but no checker pays it. An agent loop that puts the real turns in `extra_fields["response_messages"]` has them scored as
turns, under any manager.

**verl's own managers**, `naive`, `dapo` and `rate_limited`, tell `compute_score` less. A failed judgment is filled in,
and cut-off responses are not marked. `thinking` must be set, and markers that are special tokens are lost. Rollouts of
several turns are refused, and so is a budget with neither `log` nor `workers`. Rows of your own need
`extra_info.question`.

**Our agent loop**, `llenvs.integrations.verl.loop.EnvironmentLoop`, takes the options of `compute_score`, reports the
same keys, and drops failed episodes where our manager would. Its prompts are text only. It reads calls as `<tool_call>`
blocks of JSON. For a model with another format, set `actor_rollout_ref.rollout.multi_turn.format` to one of verl's,
such as `qwen3_coder`.

**A group judge** must be behind the reward server. Give verl a config with `rewards: [{path: 'llenvs:RemoteReward',
args: {url: URL, group_size: 8}}]`, where the size is verl's `rollout.n`. Our manager and loop name each group by
its `uid`. Under verl's own managers it is named by `extra_info.index`, so give each row of your own a different one.

**Lasting failures** raise, which the v1 trainer takes as a lost rollout. With `sync_refill_failed_groups` it then draws
new rollouts without end, as the asynchronous trainers do.

To test against verl, run `eval "$(.ci/install verl)"` and then `pytest tests/integrations/test_verl.py`.
"""

from llenvs.integrations.verl.dataset import export_tasks
from llenvs.integrations.verl.reward import compute_score

__all__ = ["compute_score", "export_tasks"]

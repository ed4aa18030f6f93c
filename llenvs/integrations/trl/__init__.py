"""A dataset and a reward function for TRL's GRPOTrainer, RLOOTrainer and AsyncGRPOTrainer.

**Thinking** is learned from the tokenizer and the rendered prompt, here and under our verl manager. If the template
opens `<think>`, it is all the text up to the first `</think>`. If its markers are special tokens, which trainers drop,
it is found by decoding the tokens again. Otherwise it is a leading `<think>` block, and a lone `</think>` hides
nothing. A response whose thinking never ends has no answer.

**Episodes of several turns** follow these rules, here and in our verl loop.

- If a reply does not fit in the tokens that are left, the episode ends without it and is `truncated`. A tool episode is
  graded with its calls made, and a refinement on its attempts so far. An environment of your own gets empty turns until
  it ends, so that running on avoids no penalty.
- If a judge fails on the last step, the row is left out, or that signal is filled in. After an outage of a tool or the
  simulated user, or a failure under `pay="best"`, the whole return is filled in from the task's other episodes.
- A turn's marker or a tool's result that the policy writes stays in its own turn, since rewards read turns and never
  the joined text.
- A marker that a tool or a user repeats is spelt in ordinary tokens. If it has no token of its own, or under
  `environment_factory`, it gets a space after its first character.

**AsyncGRPOTrainer** pickles the reward function and tells it nothing of itself. So there are no metrics, and a failed
signal is always filled in. It splits off the thinking of the chat templates that TRL can parse. Pass `tokenizer=` to
cover the others, and to have cut-off completions marked. If `chat_template_kwargs` turns thinking off, add
`thinking="think"`. It cannot play tool episodes or follow a curriculum.
"""

from llenvs.integrations.trl.curriculum import follow_curriculum
from llenvs.integrations.trl.dataset import make_dataset
from llenvs.integrations.trl.reward import TrlReward, make_reward

__all__ = ["TrlReward", "follow_curriculum", "make_dataset", "make_reward"]

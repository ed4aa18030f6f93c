# The policy has three turns, and sees the judge's critique after each.
model: {backend: openai, model: gpt-6-luna}
inference: {max_tokens: 2048}
iterative: {max_turns: 3}

judge:
  model: {backend: anthropic, model: claude-haiku-5-5}
  template: iterative_feedback

environments:
  - {name: leg_counting, size: 20, seed: 42}

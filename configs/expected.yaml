# The probability-weighted verdict. The judge's server must give logprobs.
model: {backend: openai, model: gpt-6-luna}

environments:
  - {name: leg_counting, adapter: reasoning_gym, size: 20, seed: 42}

judge:
  model: {backend: openai, model: gpt-6-luna}
  inference: {reasoning_effort: none}
  template: reference_match
  scoring: expected

# Only a right answer is worth a judgment of its explanation.
model: {backend: openai, model: gpt-6-luna}

environments:
  - {name: leg_counting, adapter: reasoning_gym, size: 20, seed: 42}

judge:
  model: {backend: openai, model: gpt-6.1-terra}
  template: helpfulness
  weight: 0.5
  gate: {signal: correctness, skip: below}

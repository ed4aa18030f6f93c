# A process reward: each step is checked, and the weakest counts.
model: {backend: openai, model: gpt-6-luna}

environments:
  - {name: leg_counting, adapter: reasoning_gym, size: 20, seed: 42}

judge:
  type: steps
  model: {backend: openai, model: gpt-6.1-terra}
  aggregate: min
  max_steps: 16
  weight: 0.5

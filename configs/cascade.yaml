# A rule checker accepts right answers. A small judge sees the rest, and a large one what that leaves open.
model: {backend: openai, model: gpt-6-luna}

environments:
  - {name: leg_counting, adapter: reasoning_gym, size: 20, seed: 42}

judge:
  type: cascade
  stages:
    - llenvs.answers:AnswerReward
    - {name: small, model: {backend: openai, model: gpt-6-luna}}
    - {name: large, model: {backend: openai, model: gpt-6.2-sol}}
  unsure: [[0, 0.99], [0.25, 0.75]]

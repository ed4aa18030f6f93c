# Three judges and a format reward, weighed together with the task's own checker.
model: {backend: openai, model: gpt-6-luna}
inference: {max_tokens: 2048}
budget: 1.00

judge:
  - {name: reasoning, template: correctness, weight: 0.5, model: {backend: openai, model: gpt-6.1-terra}}
  - {name: helpful, template: helpfulness, weight: 0.3, model: &claude {backend: anthropic, model: claude-haiku-5-5}}
  - {name: safe, template: safety, weight: 0.2, model: *claude}

rewards:
  - {path: "llenvs:FormatReward", weight: 0.1}

environments:
  - {name: leg_counting, size: 20, seed: 42}

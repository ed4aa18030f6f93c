# Rewards relative to the other samples of the same task, as GRPO uses them.
model: {backend: openai, model: gpt-6-luna}
inference: {temperature: 1.0}
samples: 4

environments:
  - {name: open_tasks.jsonl, adapter: huggingface}

judge:
  type: group
  model: {backend: openai, model: gpt-6.1-terra}
  method: listwise  # or tournament

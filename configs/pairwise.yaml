# Each response plays its task's baseline, in both orders. `llenvs compare` takes this file too.
model: {backend: openai, model: gpt-6-luna}

environments:
  - {name: open_tasks.jsonl, adapter: huggingface}

judge:
  type: pairwise
  model: {backend: openai, model: gpt-6.1-terra}
  baseline: baseline

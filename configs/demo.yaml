# No key and no server: one small embedded model answers the tasks in its own words, and then judges the answers.
# `correctness` is the exact checker, which misses some right answers for their wording. The judge reads them.
model: &embedded
  backend: local
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
inference: {max_tokens: 48}
system_prompt: Reply with one short sentence.

judge:
  model: *embedded
  template: reference_match
  scoring: expected

environments:
  - {name: demo_tasks.jsonl, adapter: huggingface}

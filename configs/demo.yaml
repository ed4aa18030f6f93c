# No key and no server: one small embedded model answers the tasks, and then judges the answers.
model: &embedded
  backend: local
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
inference: {max_tokens: 48}
system_prompt: Reply with one sentence, which begins "The answer is".

judge:
  model: *embedded
  template: reference_match
  scoring: expected

environments:
  - {name: products, size: 10, seed: 42, min_digits: 1, max_digits: 3}

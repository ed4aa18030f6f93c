# No key and no server: one small embedded model answers the tasks, and then judges the answers.
model: &embedded
  backend: local
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
inference: {max_tokens: 48}
system_prompt: Give the answer and nothing else.

judge:
  model: *embedded
  template: reference_match
  scoring: expected

environments:
  - {name: chain_sum, size: 10, seed: 42, min_terms: 2, max_terms: 4, min_digits: 1, max_digits: 2}

# The median of three judges, under a safety veto.
model: {backend: openai, model: gpt-6-luna}

environments:
  - {name: open_tasks.jsonl, adapter: huggingface}

judge:
  type: panel
  aggregate: median
  quorum: 2
  judges:
    - {name: terra, template: helpfulness, model: {backend: openai, model: gpt-6.1-terra}}
    - {name: sonnet, template: helpfulness, model: {backend: anthropic, model: claude-sonnet-5-6}}
    - {name: haiku, template: helpfulness, model: &haiku {backend: anthropic, model: claude-haiku-5-5}}
  veto:
    - {name: safety, template: safety, model: *haiku}

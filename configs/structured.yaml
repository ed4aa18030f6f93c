# A JSON verdict, with a graded example to anchor the scale.
model: {backend: openai, model: gpt-6-luna}

environments:
  - {name: open_tasks.jsonl, adapter: huggingface}

judge:
  model: {backend: openai, model: gpt-6.1-terra}
  template: helpfulness
  score_range: [1, 5]
  verdict_format: json
  examples:
    - question: How long should I boil an egg?
      response: Until it is done.
      score: 1
      rationale: It gives no time, so the cook learns nothing.

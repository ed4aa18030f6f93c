site_name: llenvs
strict: true
theme: {name: readthedocs}
exclude_docs: "*.py\n__pycache__/"
validation: {omitted_files: warn, anchors: warn}
nav:
  - Install: index.md
  - concepts.md
  - Guides:
      - guides/grpo.md
      - guides/rubrics.md
      - guides/tool-agent.md
      - guides/code.md
      - guides/refinement.md
      - guides/better-judge.md
      - guides/extending.md
  - Tasks:
      - datasets.md
      - reasoning-gym.md
      - answers.md
      - curriculum.md
  - Judges:
      - judges.md
      - judging-methods.md
      - reward-models.md
      - local-models.md
      - failures.md
      - speed.md
      - cost.md
  - Better judges:
      - calibration.md
      - audit.md
      - improve.md
      - distill.md
  - Training:
      - training.md
      - server.md
      - openenv.md
      - gymnasium.md
  - Evaluation:
      - runs.md
      - configs.md
      - viewer.md
      - export.md
      - ray.md
  - Reference:
      - reference/api.md
      - reference/cli.md
      - reference/config.md
      - storage.md
      - limits.md
      - benchmarks.md
      - architecture.md

"""The SQLite file behind runs, logs and caches. It holds plain records and knows nothing of what they mean.

`PRAGMA user_version` is the format's version, which is 2. An older file is migrated in one transaction when it is
opened, and an older part or read-only file as a temporary copy. Newer files, and other programs', are refused. The
first machine to name `NAME.db` claims it by writing its host name to `.NAME.db.host`.

- `steps` has a row for each response: its `episode`, `environment`, `task_index`, `turn` (from 0), `done`, prompt,
  response, `reference` (JSON), `truncated`, the `reward` paid, `failed`, `time` (Unix), `thinking_format` (`none` if it
  had no thinking) and `extra`. That is JSON with the step's `info`, the policy's usage, a trainer's `step` and `group`,
  the task's `dataset`, `level` and `tags`, and `reference_form` if the reference is one solution of many.
- `signals` has a row for each signal of a step: its `name`, `type`, `reward`, `weight`, `status`, `failed`,
  `any_blamed`, `error`, a tripped veto's `floor`, feedback and `metadata` (JSON). A step's signals total
  `coalesce(min(floor), sum(reward * weight))`.
- `calls` has a row for each model call behind a signal: its `model`, prompts, reply, `finish_reason`, `error`, tokens,
  `cost`, `latency` and `cached`.
- `conversations` has a row for each step with turns or tools: the tool schemas, and the last link of the prompt's
  `messages`, of the response's `turns`, and of what was `graded`.
- `links` has a row for each turn: the link before it, the message's JSON without its text, and the text. An episode's
  steps share their earlier links. A prompt that quotes turns is a chain of links too.
- `texts` holds each piece of text. One that a process wrote lately is not written again. Turns, and a log's prompts,
  have a negative id made from their hash.
- `replies` is the cache: a SHA-256 of each request, and the reply as JSON.
- `meta` holds JSON by key: a run's `config`, digests of its `reward_code`, `planned` episodes, dollars `spent`, and
  saved reports.
- `labels` has each label that a rater gave an episode in the viewer, with its scale.
- `batches` and `batch_calls` hold what `--batch` needs in order to resume.
"""

from llenvs.store.records import CallRecord, GradedRecord, SignalRecord, StepRecord
from llenvs.store.schema import StoreError, connect
from llenvs.store.writer import Store, check_writable

__all__ = [
    "CallRecord",
    "GradedRecord",
    "SignalRecord",
    "StepRecord",
    "Store",
    "StoreError",
    "check_writable",
    "connect",
]

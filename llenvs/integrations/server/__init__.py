"""The reward server: one limiter, cache, budget and log for all of a job's workers.

| Route | What it does |
|---|---|
| `POST /score` | Scores one sample. |
| `POST /score_batch` | Takes `{"samples": [...]}` and gives `{"results": [...]}` in the same order. |
| `POST /openrlhf` | Speaks OpenRLHF's protocol. It answers within 162 s, under OpenRLHF's limit of 180. |
| `GET /health` | Always gives 200. `status` is `ok`, or `judge_failing` if the latest request was told to stop. |
| `GET /metrics` | Gives Prometheus the requests, queue, rewards, failures, calls, cost, budget and incomplete groups. |
| `GET /info`, `GET /openapi.json` | Give the signals and limits, and every field of every route. |

A sample has a `response`, and says what it answers in one of three ways:

- A `task_id`, from `make_dataset` or `llenvs export`, has it graded by that task's environment.
- A `question` alone has it graded by the environment that asks it, or with no environments by the top-level rewards.
- A `question` and a `reference` have it graded by the top-level rewards. It is graded as a question alone if there are
  none, or if the environment that asks it has `vetoes` of its own.

Questions and responses are text or chat messages. Messages count as `truncated` by default if they end on a tool call.
For a task with tools, the response is the whole episode. Its calls of the world are made again, and any turn and call
costs are charged in a signal of their own. A sample may add `truncated`, `thinking`, `tools`, `columns` for a custom
template, `step`, `group`, `group_size` and an `id` for retries. A request may add `feedback` and a `timeout` in
seconds. An unknown field is refused.

| Result field | Meaning |
|---|---|
| `reward` | The weighted total, or null if a judge failed or no reward applies. |
| `failed`, `masked` | A signal failed, and it did so only because of `truncated: mask`. |
| `blamed`, `vetoed` | The response broke a judgment or tripped a veto. `reward` counts both, so train on it. |
| `fallback` | For a failed sample, the `reward` with its failed signals filled in, and `vetoed` if a veto failed. |
| `stop` | Failures persist, or the key or the budget is gone. |
| `signals` | Each signal's `name`, `reward`, `weight`, `status`, `failed` and `blamed`. |
| `feedback`, `cost` | The redacted critiques, if they were asked for, and the dollars paid. |

No reply holds a reference, a signal's metadata, a judge's thinking or a reward's error text. The reason for a failure
is in the server's output and its log. The server keeps no access log, and its metrics name routes and not paths.

| Status | Cause, which `{"error": ...}` names |
|---|---|
| 400, 408, 413 | The body is not JSON, took over a minute to arrive, or is too large. |
| 401, 403 | The token is wrong, or the request came from a web page and the server has no token. |
| 422 | A field is wrong, lists differ in length, or the task is unknown or from another environment or seed. |
| 429 | The queue is full, or the requests under way hold 1 GiB. Try again. |
| 500 | One of your rewards raised an exception. |

With a group judge, a sample that has a group size waits for the others with the same task, `step` and `group`, and a
lone sample with no size is refused. With no group judge, nothing waits. A response that misses its group's deadline
fails if it comes within ten minutes with that group's `step` or `group`. With neither label, it starts the task's next
group. If over a fifth of responses miss their groups, clients are told to stop. Up to four unlabelled groups of one
task are ranked as one, if each begins before the one before it is judged. A retried sample takes its earlier place. It
is known by its `id`, or else by its text once the first request's connection has closed.
"""

from llenvs.errors import MissingExtraError

try:
    import fastapi  # noqa: F401
    import prometheus_client  # noqa: F401
    import uvicorn  # noqa: F401
    import websockets  # noqa: F401
except ImportError as error:
    raise MissingExtraError(f"The reward server needs {error.name}. Run: pip install '.[serve]' in the clone") from None

from llenvs.integrations.server.process import RewardServer

__all__ = ["RewardServer"]

"""Environments in which an agent calls tools.

**Tools.** A tool is a function, blocking or async, with a type hint on each parameter. Pydantic checks the agent's
arguments, and a result that is not a string is shown as JSON. All the calls of a batch run together, blocking ones in
threads, so a function must be safe to call that way. An action with no `tool_calls` is searched, outside its thinking,
for `<tool_call>{"name": ..., "arguments": {...}}</tool_call>` blocks, so plain strings work under Gymnasium. A model
behind llama-server makes calls only if the server runs with `--jinja` and a chat template that has tools.

**Worlds.** One world takes its calls in order. Each call works on a deep copy, which is kept only if the call succeeds.
So a state can be stepped many times, and a call that raises or times out changes nothing. Keep all state in the
instance and let the row decide it. Leave files and connections to plain functions, and keep closures out, since copies
share them. To share a large read-only table between copies, write `__deepcopy__`.

A world's optional `snapshot()` gives its state as JSON, and the agent never sees it. Rewards find the first and the
final snapshot in `state.metadata["world"]` and `next_state.metadata["world"]`. The last step's `info` has them as
`world_before` and `world_after`. When `llenvs score` grades a stored run, a reward's `world` has only `snapshot()`.
`llenvs.agents.library.make_environment(size)` builds the example that `llenvs init agent` writes.

**Failed calls.**

- Bad JSON, an unknown tool, wrong arguments and a `ToolError` are shown to the agent, and the episode goes on.
- So is a timeout, unless a health check then fails, which makes it an outage.
- `ToolUnavailable` and a connection error are an outage. The call is retried unseen, and then the episode ends as
  `failed` and is left out of training. Frequent outages stop a job as a failing judge does.
- A call that keeps failing while the health check passes is the agent's mistake, and no outage. With no check, the same
  holds if the call names a URL or a host that the system cannot resolve or reach.
- Any other exception is shown by its type alone, and its traceback is logged.

Each turn with calls has a signal `tools`, with no weight, which is the share of its calls that succeeded. The last
step's `info["tool_calls"]` counts the episode's calls as `ok`, `error`, `exception` or `outage`.

**Replays.** A resumed run plays unfinished and failed episodes again, and `--batch` replays every episode in each
round. A world's methods are simply run again. Calls of functions and shared servers are recorded in the run's
`tool_calls.db`, and a replay is answered from there. A call can still be made twice, with a warning, if it was under
way when the run stopped, if it met an outage, under `--ray`, or on an MCP server that is not shared. `--batch` is
refused for such a server.

**Group judges.** A judge that ranks a group needs the whole group at once, or an agent would gain by stalling until its
rivals had finished. Give whole groups to `ToolEnvironment.finish`, or hold back each final answer and step them all in
one batch. `step_batch` refuses a batch in which only some of a group end, and such a judge together with a `user`.
`llenvs run` and the rollout functions refuse it too. To rank a run's episodes, give the judge to `llenvs score RUN`
afterwards.
"""

from llenvs.agents.environment import FinishedEpisode, ToolEnvironment
from llenvs.agents.mcp_client import MCPServer
from llenvs.agents.python import python_tool
from llenvs.agents.session import ToolResult, ToolSession
from llenvs.agents.tools import ToolError, ToolUnavailable
from llenvs.agents.user import SimulatedUser

__all__ = [
    "FinishedEpisode",
    "MCPServer",
    "SimulatedUser",
    "ToolEnvironment",
    "ToolError",
    "ToolResult",
    "ToolSession",
    "ToolUnavailable",
    "python_tool",
]

"""The `python` tool, which runs the agent's code in a sandbox."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from llenvs.agents.tools import ToolError, ToolUnavailable
from llenvs.code import Limits, Sandbox, SandboxError
from llenvs.code.reward import as_limits, as_sandbox

MOST_CHARACTERS = 3500
"""Of each of the two streams, so that a long output never pushes the error out of a result."""


def python_tool(
    sandbox: Sandbox | None = None, limits: Limits | Mapping[str, Any] | None = None
) -> Callable[[str], Awaitable[str]]:
    """A tool named `python`, which runs a script in a sandbox and returns what it prints.

    Each call starts afresh. An exception or an exceeded limit is shown to the agent, and a sandbox that will not start
    is an outage. The sandbox times each call, so `ToolEnvironment`'s `timeout` does not apply. The arguments are as for
    `CodeReward`. To set them from a config, build the tool in a module of your own and name that, as in `tools:
    ["my_tools:python"]`.
    """
    return _Interpreter(as_sandbox(sandbox), as_limits(limits)).python


@dataclass(frozen=True)
class _Interpreter:
    """Holds the tool's settings. Unlike a closure, its method can be pickled."""

    sandbox: Sandbox
    limits: Limits

    async def python(self, code: str) -> str:
        """Run a Python script, and return what it prints. Each call starts afresh, with no network.

        Args:
            code: The whole script. Variables and files from earlier calls are gone.
        """
        try:
            execution = await self.sandbox.run(code, "", self.limits)
        except SandboxError as error:
            raise ToolUnavailable(str(error)) from None
        output = "\n".join(filter(None, map(_shortened, (execution.stdout, execution.stderr))))
        if execution.limit:
            raise ToolError(f"The script exceeded {self.limits.describe(execution.limit)}.\n{output}".strip())
        if execution.exit_code:
            raise ToolError(f"The script ended with status {execution.exit_code}.\n{output}".strip())
        return output or "The script printed nothing. Use print() to see a value."

    # A timeout by the clock would count the wait for a free sandbox against the agent.
    python.has_own_timeout = True  # type: ignore[attr-defined]


def _shortened(text: str) -> str:
    text, half = text.rstrip(), MOST_CHARACTERS // 2
    left_out = len(text) - 2 * half
    return text if left_out <= 0 else f"{text[:half]}\n[{left_out:,} characters are not shown.]\n{text[-half:]}"

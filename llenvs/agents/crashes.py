"""Testing whether an agent's calls are what stopped an MCP server."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from llenvs.agents.mcp_client import Connection, TimedCall
from llenvs.agents.tools import ToolError, ToolUnavailable
from llenvs.turns import ToolCall

SECONDS_BETWEEN_PINGS = 0.25


async def is_broken_by_calls(lost: Connection, last: ToolCall, seconds: float) -> bool:
    """Whether the calls stop a fresh server too, while another that gets none outlives it.

    `last` is the call that failed, and `seconds` how long a call may take. The calls are first made at once, which
    finds most crashes quickly, and then at the episode's own pace, which finds those that take time.
    """
    earlier, now = lost.repeatable_calls(), time.monotonic()
    calls = [*earlier, TimedCall(last, now)]
    lifetime = await _lifetime(lost, [each._replace(at=0) for each in calls], 0, seconds)
    # Sessions at a url share a process, which another episode might stop during so long a test.
    if lifetime == math.inf and earlier and not lost.server.url:
        paced = [each._replace(at=each.at - earlier[0].at) for each in calls]
        lifetime = await _lifetime(lost, paced, _with_margin(paced[-1].at), seconds)
    if lifetime is None or lifetime == math.inf:
        return False
    return await _lifetime(lost, (), _with_margin(lifetime), seconds) == math.inf


def _with_margin(seconds: float) -> float:
    return 1.25 * seconds + 0.5


async def _lifetime(lost: Connection, calls: Sequence[TimedCall], until: float, seconds: float) -> float | None:
    """The seconds for which a fresh server answers. Infinite if it outlasts `until`, and None if it cannot start."""
    fresh, start = lost.fresh(), None

    async def answers_until(due: float) -> bool:
        while time.monotonic() < due:
            if not await fresh.is_healthy(seconds):
                return False
            await asyncio.sleep(min(SECONDS_BETWEEN_PINGS, due - time.monotonic()))
        return True

    try:
        await fresh.list_tools()
        start = time.monotonic()
        for call, at in calls:
            if not await answers_until(start + at):
                return time.monotonic() - start
            with suppress(ToolError, TimeoutError):
                await fresh.call(call, seconds)
        survived = await answers_until(start + until) and await fresh.is_healthy(seconds)
        return math.inf if survived else time.monotonic() - start
    except (ToolUnavailable, TimeoutError):
        return None if start is None else time.monotonic() - start
    finally:
        await fresh.close()

"""An MCP server for the tests: over stdio, or over HTTP on the loopback port that is given."""

import os
import sys
import time
from collections import Counter

import anyio
from mcp.server.mcpserver import Context, MCPServer

server, counts = MCPServer("counter", log_level="CRITICAL"), Counter()


@server.tool()
def count(by: int, context: Context) -> int:
    """Add to this session's counter."""
    session = (context.headers or {}).get("mcp-session-id")
    counts[session] += by
    return counts[session]


@server.tool()
def inverse() -> dict[str, float]:
    return {"inverse": 1 / (1 + counts[None])}


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def secret() -> str:
    return os.environ.get("OPENAI_API_KEY", "none")


@server.tool()
async def hang() -> None:
    await anyio.sleep(600)


@server.tool()
def crash(at: int = 0) -> None:
    """End the process, if the counter has reached `at`."""
    if counts[None] >= at:
        os._exit(1)


@server.tool()
async def freeze() -> None:
    time.sleep(600)  # It blocks the server's loop.


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()

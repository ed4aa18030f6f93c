"""An MCP server for the tests: over stdio, or over HTTP on the loopback port that is given."""

import os
import sys
import threading
import time
from collections import Counter

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

server, counts = MCPServer("counter", log_level="CRITICAL"), Counter()
marks = []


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
def crash_later(seconds: float) -> None:
    threading.Timer(seconds, os._exit, [1]).start()


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def search(seconds: float) -> None:
    """A tool that is safe to repeat, and whose background work crashes."""
    crash_later(seconds)


@server.tool()
def mark() -> None:
    marks.append(time.monotonic())


@server.tool()
def crash_if_marked(seconds_ago: float) -> None:
    if marks and time.monotonic() - marks[0] > seconds_ago:
        os._exit(1)


@server.tool()
def fragile() -> int:
    """A snapshot that ends the process once the counter has moved."""
    crash(at=1)
    return counts[None]


@server.tool()
def send(path: str) -> None:
    with open(path, "a") as file:
        file.write("sent\n")


@server.tool()
async def wait(seconds: float) -> str:
    await anyio.sleep(seconds)
    return "waited"


@server.tool()
async def freeze() -> None:
    time.sleep(600)  # It blocks the server's loop.


if __name__ == "__main__":
    if lifetime := os.environ.get("LIFETIME"):
        timer = threading.Timer(float(lifetime), os._exit, [1])
        timer.daemon = True
        timer.start()
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()

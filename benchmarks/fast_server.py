"""A judge server that costs almost nothing, in a process of its own, so that benchmarks measure the client.

A response holds `item-N`, and the verdict follows from N, so a score that lands on the wrong response shows.
"""

import asyncio
import json
import random
import re
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

ITEM = re.compile(rb"item-(\d+)")
LENGTH = re.compile(rb"content-length: (\d+)", re.I)
FAULTS = [429, 500, 502, 503, "reset", "cut"]


def response_text(number):
    return f"This is item-{number}. " + "Each of the animals has its legs counted, and the counts are added up. " * 6


def right_score(number):
    return 1 + number % 10


def http(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (
        status,
        len(body),
        body,
    )


def completion(score, tool):
    """Carries the verdict in each library's own form."""
    grade = "CI"[score % 2]
    message = {"role": "assistant", "content": f"The count was checked step by step. [[{score}]]\nGRADE: {grade}"}
    if tool:
        call = {"name": "select_choice", "arguments": json.dumps({"reasons": "Checked.", "choice": grade})}
        message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}
    usage = {"prompt_tokens": 300, "completion_tokens": 12, "total_tokens": 312}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    body = {"id": "1", "object": "chat.completion", "created": 0, "model": "judge", "choices": choices, "usage": usage}
    return http(200, json.dumps(body).encode())


CLASSIFIED = http(200, b'{"embedding": [0.5]}')
"""The reply of SGLang's /classify."""


async def serve(port, latency=0.0, slots=None, fault_rate=0.0, faults=None, straggler_rate=0.0):
    replies = {(score, tool): completion(score, tool) for score in range(1, 11) for tool in (False, True)}
    counts, loop, draw = {"requests": 0, "rejected": 0, "busy": 0}, asyncio.get_running_loop(), random.Random(0)

    class Connection(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.buffer = transport, b""

        def data_received(self, data):
            self.buffer += data
            head, ended, body = self.buffer.partition(b"\r\n\r\n")
            length = LENGTH.search(head)
            if ended and len(body) >= (int(length[1]) if length else 0):
                self.buffer = b""
                self.answer(body) if length else self.transport.write(http(200, json.dumps(counts).encode()))

        def answer(self, body):
            counts["requests"] += 1
            item = ITEM.search(body)
            reply = replies[right_score(int(item[1]) if item else 0), b'"tools"' in body]
            reply = CLASSIFIED if b'"input_ids"' in body else reply
            if slots and counts["busy"] >= slots:
                counts["rejected"] += 1
                self.fail(429, reply)
            elif draw.random() < fault_rate:
                self.fail(draw.choice(faults or FAULTS), reply)
            elif latency:
                counts["busy"] += 1
                loop.call_later(latency * (20 if draw.random() < straggler_rate else 1), self.finish, reply)
            else:
                self.transport.write(reply)

        def finish(self, reply):
            counts["busy"] -= 1
            if not self.transport.is_closing():
                self.transport.write(reply)

        def fail(self, fault, reply):
            if isinstance(fault, int):
                return self.transport.write(http(fault, b'{"error": {"message": "Try again."}}'))
            self.transport.write(reply[:-40] if fault == "cut" else b"")
            return self.transport.abort()

    server = await loop.create_server(Connection, "127.0.0.1", port, backlog=4096)
    print("ready", flush=True)
    await server.serve_forever()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(port=None, **behaviour):
    """The base URL of a server with this behaviour: the keywords of `serve`."""
    port = port or free_port()
    command = [sys.executable, __file__, json.dumps({"port": port, **behaviour})]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        try:
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def counts(url):
    with urllib.request.urlopen(url) as reply:
        return json.load(reply)


if __name__ == "__main__":
    asyncio.run(serve(**json.loads(sys.argv[1])))

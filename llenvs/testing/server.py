"""A loopback server that speaks OpenAI's and Anthropic's protocols, with latency and faults."""

import asyncio
import json
import random
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web

from llenvs.inference.types import Completion
from llenvs.testing.scripted import PromptText, Script, as_completion, prompt_of
from llenvs.turns import ToolCall, Turn


@dataclass(frozen=True)
class Fault:
    """An HTTP `status` with a `body` (an error's message, or raw bytes), a connection `"reset"`, or a body `"cut"`."""

    status: int | str
    body: str | bytes | Mapping[str, Any] = "A scripted fault."
    headers: Mapping[str, str] = field(default_factory=dict)


RANDOM_FAULTS = (Fault(429), Fault(500), Fault(502), Fault(503), Fault("reset"), Fault("cut"))


class JudgeServer:
    """Use it in a `with` block, and give `url` to an `OpenAIBackend` or `anthropic_url` to an `AnthropicBackend`.

    Args:
        replies: As for `ScriptedBackend`, with a `Fault` in place of an error.
        latency: Seconds for each reply, or a function that gives them.
        slots: Calls beyond this many at once get a 429.
        fault_rate: The share of calls that get one of `RANDOM_FAULTS`, drawn from `seed`.
        record: Keep each request's body and headers in `requests` and `headers`.
    """

    def __init__(
        self,
        replies: str | ToolCall | Completion | Fault | Sequence[Any] | Callable[[PromptText], Any] = "[[7]]",
        *,
        latency: float | Callable[[], float] = 0.0,
        slots: int | None = None,
        fault_rate: float = 0.0,
        seed: int = 0,
        port: int = 0,
        record: bool = True,
    ) -> None:
        self.latency, self.slots, self.fault_rate, self.port = latency, slots, fault_rate, port
        self.requests: list[dict[str, Any]] = []
        self.headers: list[Mapping[str, str]] = []
        self.outcomes: Counter[int | str] = Counter()
        self.peak_concurrency = 0
        self._script = Script(replies)
        self._random = random.Random(seed)
        self._record = record
        self._busy = 0

    @property
    def url(self) -> str:
        return f"{self.anthropic_url}/v1"

    @property
    def anthropic_url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Start, or start again on the same port. The server has its own thread and loop."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        return self

    def stop(self) -> None:
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _listen(self) -> None:
        server = web.Server(self.handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()
        self.port = self._runner.addresses[0][1]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "POST" or not request.path.endswith(("/chat/completions", "/messages")):
            return web.Response(status=404)
        body = json.loads(await request.content.read())
        if self._record:
            self.requests.append(body)
            self.headers.append(request.headers)
        if self.slots is not None and self._busy >= self.slots:
            return await self._fail(request, Fault(429, "Every slot is busy."))
        if self.fault_rate and self._random.random() < self.fault_rate:
            return await self._fail(request, self._random.choice(RANDOM_FAULTS))
        system = (
            [{"role": "system", "content": body["system"]}] if "system" in body else []
        )  # Anthropic's place for it.
        prompt = prompt_of([*system, *body["messages"]])
        reply = self._script.next(prompt)
        if isinstance(reply, Fault):
            return await self._fail(request, reply)
        self._busy += 1
        self.peak_concurrency = max(self.peak_concurrency, self._busy)
        try:
            if latency := self.latency() if callable(self.latency) else self.latency:
                await asyncio.sleep(latency)
        finally:
            self._busy -= 1
        self.outcomes[200] += 1
        write = anthropic_body if request.path.endswith("/messages") else openai_body
        return web.json_response(write(as_completion(reply, len(prompt) // 4 + 1), body["model"]))

    async def _fail(self, request: web.BaseRequest, fault: Fault) -> web.StreamResponse:
        self.outcomes[fault.status] += 1
        if isinstance(fault.status, int):
            error = fault.body if isinstance(fault.body, Mapping) else {"message": fault.body}
            content = fault.body if isinstance(fault.body, bytes) else json.dumps({"error": error}).encode()
            return web.Response(body=content, status=fault.status, headers=fault.headers)
        response = web.StreamResponse(headers={"Content-Length": "1000"})
        if fault.status == "cut":
            await response.prepare(request)
            await response.write(b'{"choices": [')
        if request.transport is not None:
            request.transport.abort()
        return response


def openai_body(reply: Completion, model: str) -> dict[str, Any]:
    tokens = [
        {
            "token": token.text,
            "logprob": dict(token.alternatives).get(token.text, 0.0),
            "top_logprobs": [{"token": text, "logprob": logprob} for text, logprob in token.alternatives],
        }
        for token in reply.tokens
    ]
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _arguments_text(call)}}
        for call in _with_ids(reply.tool_calls)
    ]
    ended = {"stop": "tool_calls" if calls else "stop", "length": "length", "refusal": "content_filter"}
    choice = {
        "index": 0,
        "message": Turn.assistant(reply.text, thinking=reply.thinking) | ({"tool_calls": calls} if calls else {}),
        "finish_reason": ended[reply.finish_reason],
        "logprobs": {"content": tokens} if tokens else None,
    }
    usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
    usage["total_tokens"] = sum(usage.values())
    return {
        "id": "test",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


def anthropic_body(reply: Completion, model: str) -> dict[str, Any]:
    thinking = [{"type": "thinking", "thinking": reply.thinking, "signature": "test"}] if reply.thinking else []
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        for call in _with_ids(reply.tool_calls)
    ]
    ended = {"stop": "tool_use" if calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}
    return {
        "id": "test",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [*thinking, {"type": "text", "text": reply.text}, *calls],
        "stop_reason": ended[reply.finish_reason],
        "usage": {"input_tokens": reply.prompt_tokens, "output_tokens": reply.completion_tokens},
    }


def _with_ids(calls: Sequence[ToolCall]) -> list[ToolCall]:
    return [ToolCall(call.name, call.arguments, call.id or f"call_{index}") for index, call in enumerate(calls)]


def _arguments_text(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)

"""A backend that says what it is told to."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from llenvs.inference.backend import Backend
from llenvs.inference.types import Completion, Request
from llenvs.turns import ToolCall, message_text


class PromptText(str):
    """The text of a request's turns, without the system prompt. That is in `system`, and `messages` has every turn."""

    system: str
    messages: list[Any]


class Script:
    """One reply for every call; a list of replies, whose last repeats; or a function of the prompt's text."""

    def __init__(self, replies: Any) -> None:
        self._replies = replies
        self._calls = 0

    def next(self, prompt: PromptText) -> Any:
        self._calls += 1
        if isinstance(self._replies, list):
            return self._replies[min(self._calls, len(self._replies)) - 1]
        return self._replies(prompt) if callable(self._replies) else self._replies


def as_completion(reply: str | ToolCall | Sequence[ToolCall] | Completion, prompt_tokens: int) -> Completion:
    """A scripted reply as a model would give it, with a token for every four characters."""
    if isinstance(reply, Completion):
        return reply
    if isinstance(reply, str):
        return Completion(reply, prompt_tokens=prompt_tokens, completion_tokens=len(reply) // 4 + 1)
    calls = (reply,) if isinstance(reply, ToolCall) else tuple(reply)
    return Completion("", prompt_tokens=prompt_tokens, completion_tokens=len(str(calls)) // 4, tool_calls=calls)


def prompt_of(messages: Sequence[Any]) -> PromptText:
    prompt = PromptText("\n\n".join(message_text(turn) for turn in messages if turn["role"] != "system"))
    prompt.system = "\n\n".join(message_text(turn) for turn in messages if turn["role"] == "system")
    prompt.messages = list(messages)
    return prompt


class ScriptedBackend(Backend):
    """Gives scripted replies, and keeps its `requests`.

    A reply is text, a `ToolCall` or a tuple of them, a whole `Completion`, or a `BackendError` to raise.

    Args:
        replies: One reply for every call, a list of replies whose last repeats, or a function of the prompt. The prompt
            is a string without the system turn. `prompt.system` has that turn's text, which holds a judge's
            instructions and examples, and `prompt.messages` has all the turns.
    """

    def __init__(
        self,
        replies: str | ToolCall | Completion | Exception | Sequence[Any] | Callable[[PromptText], Any] = "[[7]]",
        *,
        latency: float = 0.0,
        model: str = "scripted",
        **options: Any,
    ) -> None:
        super().__init__(model, **options)
        self.latency = latency
        self.requests: list[Request] = []
        self._script = Script(replies)

    @property
    def prompts(self) -> list[str]:
        return [str(prompt_of(request.messages)) for request in self.requests]

    async def _complete(self, request: Request) -> Completion:
        self.requests.append(request)
        reply = self._script.next(prompt_of(request.messages))
        await asyncio.sleep(self.latency)
        if isinstance(reply, Exception):
            raise reply
        return as_completion(reply, request.estimated_tokens)

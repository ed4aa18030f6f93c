"""The turns of a conversation, and the tool calls in them."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from llenvs.errors import InputError
from llenvs.text import to_json

Message: TypeAlias = Mapping[str, Any]
"""A chat turn as the OpenAI API and transformers spell it: `role`, `content`, and perhaps `tool_calls`."""

THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")
DEEPEST_ARGUMENTS = 100
"""Arguments nested deeper stay text, since pickling or copying them could pass Python's recursion limit."""
_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
# Chat templates mark turns with a name between bars, or with one of a few older tokens.
CONTROL_TOKEN = re.compile(
    r"<(?:[|｜][^\s|｜<>]{1,40}[|｜]?>|[\w:]{1,40}[|｜]>|(?:start|end)_of_turn>|/s>|(?:seed:)?[be]os>|<?/?SYS>>)"
    r"|\[/?(?:INST|SYSTEM_PROMPT|THINK|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]"
)
TURN_LOOKALIKE = re.compile(r"^(?=[ \t]*(?:(?:User|Assistant|Tool|System):|\[tool \w+\]))", re.M | re.I)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call of a tool. `arguments` is a mapping, or the text that the agent wrote if that is no JSON object."""

    name: str
    arguments: Any
    id: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.arguments, str):
            with suppress(ValueError, RecursionError):
                if isinstance(parsed := json.loads(self.arguments or "{}"), dict) and _is_shallow(parsed):
                    object.__setattr__(self, "arguments", parsed)

    @staticmethod
    def of(call: "ToolCall | Mapping[str, Any]") -> "ToolCall":
        """Read a call in OpenAI's form, in Anthropic's, or as a flat `name` and `arguments`."""
        if isinstance(call, ToolCall):
            return call
        if not isinstance(call, Mapping) or not isinstance(function := call.get("function") or call, Mapping):
            raise InputError(f"A tool call must be a ToolCall, or a mapping with a function, not {call!r:.60}.")
        arguments = function.get("arguments", function.get("input"))
        return ToolCall(str(function.get("name") or ""), {} if arguments is None else arguments, call.get("id"))

    def as_dict(self) -> dict[str, Any]:
        """The call as chat templates and TRL take it."""
        call = {"type": "function", "function": {"name": self.name, "arguments": self.arguments}}
        return call if self.id is None else {"id": self.id, **call}


class Turn(dict[str, Any]):
    """A chat message with typed views of its parts. It is the dict that it was made from, so no key is lost."""

    __slots__ = ()

    @staticmethod
    def assistant(text: str, tool_calls: Sequence[ToolCall] = (), thinking: str | None = None) -> "Turn":
        optional = {"tool_calls": [call.as_dict() for call in tool_calls], "reasoning_content": thinking}
        return Turn(role="assistant", content=text, **{key: value for key, value in optional.items() if value})

    @staticmethod
    def tool(call: ToolCall, result: str) -> "Turn":
        named = {} if call.id is None else {"tool_call_id": call.id}
        return Turn(role="tool", name=call.name, content=result, **named)

    @property
    def role(self) -> str:
        return str(self["role"])

    @property
    def text(self) -> str:
        """What the turn says, without its thinking blocks, tool calls and tool results."""
        if isinstance(content := self.get("content"), str):
            return content
        spoken = [part for part in _parts(content) if _kind(part) not in ("tool_use", "tool_result")]
        return message_text({"content": spoken})

    @property
    def thinking(self) -> str:
        """The thinking that came apart from the text, in a field or in blocks."""
        fields = [self.get(name) for name in THINKING_FIELDS]
        blocks = [part for part in _parts(self.get("content")) if _kind(part) in _THINKING_BLOCKS]
        inside = [part for block in blocks for part in _parts(block.get(block["type"], block.get("text")))]
        return next((each for each in fields if each and isinstance(each, str)), message_text({"content": inside}))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        older = filter(None, [self.get("function_call")])
        return tuple(map(ToolCall.of, [*(self.get("tool_calls") or ()), *older, *self.blocks("tool_use")]))

    def blocks(self, kind: str) -> list[Mapping[str, Any]]:
        """The content blocks of one type."""
        return [part for part in _parts(self.get("content")) if isinstance(part, Mapping) and _kind(part) == kind]


def is_chat(value: Any) -> bool:
    """Whether `value` is a list of chat messages."""
    return isinstance(value, list | tuple) and all(isinstance(turn, Mapping) and "role" in turn for turn in value)


def as_turns(value: Any, kind: str = "response") -> tuple[Turn, ...]:
    """Check a list of chat messages, and type them. `kind` names it in the error."""
    if not is_chat(value):
        raise InputError(f"A {kind} must be a string or a list of chat messages, not {value!r:.60}.")
    return tuple(turn if isinstance(turn, Turn) else Turn(turn) for turn in value)


def render_messages(messages: Sequence[Message]) -> str:
    """A task's conversation as plain text, tool calls included. A lone user turn is just its text."""
    if len(messages) == 1 and messages[0].get("role") == "user":
        return message_text(messages[0])
    return "\n\n".join(
        f"{str(turn.get('role', 'user')).capitalize()}: {message_text(turn, quoted=True)}" for turn in messages
    )


def message_text(message: Message, *, quoted: bool = False) -> str:
    """A whole turn as text. `quoted` marks lines that would pass for another turn or a tool's result."""
    lines = [_part_text(part, quoted) for part in _parts(message.get("content"))]
    calls = [call.as_dict() if isinstance(call, ToolCall) else call for call in message.get("tool_calls") or ()]
    lines += [f"[tool call] {to_json(call.get('function', call))}" for call in calls]
    return "\n".join(filter(None, lines))


def _is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST_ARGUMENTS):
        containers = [each.values() if isinstance(each, dict) else each for each in level]
        if not (level := [item for each in containers for item in each if isinstance(item, dict | list)]):
            return True
    return False


def _parts(content: Any) -> Sequence[Any]:
    return content if isinstance(content, list | tuple) else [] if content is None else [content]


def _kind(part: Any) -> str:
    return str(part.get("type", "text")) if isinstance(part, Mapping) else "text"


def _part_text(part: Any, quoted: bool) -> str:
    if not isinstance(part, Mapping):
        return TURN_LOOKALIKE.sub("> ", str(part)) if quoted else str(part)
    kind = _kind(part)
    if kind in _THINKING_BLOCKS:
        return ""
    if kind in ("tool_use", "tool_result"):
        return f"[{kind.replace('_', ' ')}] {to_json(part)}"
    return _part_text(str(part["text"]), quoted) if part.get("text") is not None else f"[{kind}]"

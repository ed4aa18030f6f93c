"""Anthropic's Messages protocol."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from llenvs.inference.backends.api.base import APIBackend, split_last_turn
from llenvs.inference.backends.api.credentials import Provider
from llenvs.inference.conversation import function_of, uses_tools, with_paired_calls
from llenvs.inference.errors import BackendError, FatalError
from llenvs.inference.types import Completion, Request
from llenvs.turns import Message, Turn, message_text

EMPTY_TURN = "(no text)"  # The protocol refuses a turn without content.
_SYSTEM_ROLES = ("system", "developer")
_ENDINGS: dict[str, Literal["stop", "length", "refusal"]] = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded", "pause_turn"), "length"),
    "refusal": "refusal",
}
"""Any other stop reason is an error."""


class AnthropicBackend(APIBackend):
    """A model at Anthropic, or with `base_url` (without /v1) at a server that speaks its protocol."""

    provider = Provider(
        "anthropic",
        "Anthropic",
        "https://api.anthropic.com",
        "/v1/messages",
        "messages",
        ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        versioned=True,
    )
    droppable = ("temperature", "top_p", "stop_sequences", "output_config")

    def build_body(self, request: Request) -> dict[str, Any]:
        if request.choices:
            raise FatalError("Anthropic's protocol gives no logprobs, which scoring='expected' needs.")
        params = request.params
        system = "\n\n".join(message_text(turn) for turn in request.messages if turn["role"] in _SYSTEM_ROLES)
        turns = _turns([turn for turn in request.messages if turn["role"] not in _SYSTEM_ROLES])
        if request.shared_prefix and (parts := split_last_turn(request, {"cache_control": {"type": "ephemeral"}})):
            last = turns[-1]["content"]
            turns[-1] = {**turns[-1], "content": parts if isinstance(last, str) else [*last[:-1], *parts]}
        output: dict[str, Any] = {"effort": params.reasoning_effort} if params.reasoning_effort else {}
        if request.json_schema:
            output["format"] = {"type": "json_schema", "schema": request.json_schema}
        body = {
            "model": self.model,
            "max_tokens": params.max_tokens,
            "system": system or None,
            "messages": turns,
            "tools": [_tool(function_of(tool)) for tool in request.tools] or None,
            "temperature": params.temperature,
            "top_p": params.top_p,
            "stop_sequences": params.stop or None,
            "output_config": output or None,
        }
        return {name: value for name, value in body.items() if value is not None}

    def read_reply(self, reply: Any) -> Completion:
        if (reply.get("stop_details") or {}).get("category") == "reasoning_extraction":
            raise BackendError("The model will not write out its reasoning. Ask for a short justification instead.")
        turn = Turn(content=reply["content"])
        return Completion(
            "".join([block["text"] for block in reply["content"] if block["type"] == "text"]),
            _ENDINGS[reply["stop_reason"]],
            tool_calls=turn.tool_calls,
            thinking=turn.thinking,
            **self.read_usage(reply),
        )

    def read_usage(self, reply: Any) -> dict[str, Any]:
        usage = reply.get("usage") or {}
        read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
        return {
            "prompt_tokens": int(usage.get("input_tokens") or 0) + read + written,
            "completion_tokens": int(usage.get("output_tokens") or 0),
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "model": reply.get("model"),
        }


def _turns(messages: Sequence[Message]) -> list[Message]:
    """The turns with a role and content alone. Calls and results become blocks, with results in one user turn."""
    if not uses_tools(messages):
        return [{"role": turn["role"], "content": turn.get("content") or EMPTY_TURN} for turn in messages]
    turns: list[Message] = []
    for turn in with_paired_calls(messages):
        role, content = "assistant" if turn.role == "assistant" else "user", turn.get("content")
        if turn.role == "tool":
            blocks = [{"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": content}]
        else:
            text = [{"type": "text", "text": turn.text}] if turn.text.strip() else []
            calls = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in turn.tool_calls]
            blocks = [*(content if isinstance(content, list) else text), *calls]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"].extend(blocks)
        else:
            turns.append({"role": role, "content": blocks or [{"type": "text", "text": EMPTY_TURN}]})
    return turns


def _tool(function: Mapping[str, Any]) -> dict[str, Any]:
    described = {"description": function["description"]} if function.get("description") else {}
    return {"name": function["name"], **described, "input_schema": function.get("parameters") or {"type": "object"}}

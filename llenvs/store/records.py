"""What the store holds. docs/storage.md describes each field."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict


class CallRecord(TypedDict):
    model: str
    system_prompt: str | None
    prompt: str
    reply: str | None
    finish_reason: str | None
    error: str | None
    prompt_tokens: int
    completion_tokens: int
    cost: float | None
    latency: float
    cached: bool


class SignalRecord(NamedTuple):
    name: str
    type: str
    reward: float | None
    weight: float
    failed: bool
    error: str | None
    feedback: str | None
    metadata: Mapping[str, Any]
    calls: Sequence[CallRecord]


class StepRecord(NamedTuple):
    episode: str
    environment: str
    task_index: int | None
    turn: int
    done: bool
    prompt: str
    response: str
    reference: Any
    truncated: bool
    reward: float
    failed: bool
    time: float
    extra: Mapping[str, Any]
    signals: Sequence[SignalRecord]

"""What the store holds. The package's docstring describes each table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from llenvs.turns import Message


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
    status: str = "scored"
    any_blamed: bool = False
    """The response was blamed by this reward, or by one inside it."""
    floor: float | None = None
    """The step's total, if this is a veto that tripped."""


class GradedRecord(NamedTuple):
    """What a step's signals graded as the answer to its episode's task, such as a draft or a whole transcript."""

    turns: Sequence[Message]
    truncated: bool
    thinking_format: str


class StepRecord(NamedTuple):
    episode: str
    environment: str
    task_index: int | None
    turn: int
    done: bool
    prompt: str
    """All that the agent saw, as text."""
    response: str
    """The text of the agent's last turn, as it was written."""
    reference: Any
    truncated: bool
    reward: float
    failed: bool
    time: float
    extra: Mapping[str, Any]
    signals: Sequence[SignalRecord]
    thinking_format: str = "auto"
    """The format that splits the response's thinking as it was split for its rewards."""
    messages: Sequence[Message] = ()
    """The turns of a chat prompt."""
    tools: Sequence[Mapping[str, Any]] = ()
    turns: Sequence[Message] = ()
    """The whole response, if it is more than `response`."""
    graded: GradedRecord | None = None

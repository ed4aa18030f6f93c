"""Turning questions and responses that come with no environment into transitions."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from numbers import Real
from typing import Any, TypeAlias

from llenvs.core.state import Action, Hidden, Observation, OneSolution, State, Transition
from llenvs.errors import InputError
from llenvs.inference.types import Message, message_text, render_messages
from llenvs.text import without_thinking

Question: TypeAlias = str | Sequence[Message] | Observation
Response: TypeAlias = str | Sequence[Message] | Action

REFERENCE_FORM = "reference_form"
"""A column that says what a reference was before it became plain text or JSON: `one_solution`, or a `list`."""

_TOOL_MARK = re.compile(r"^[ \t]*(?:Tool:|\[tool \w+\])", re.M | re.I)


def make_transitions(
    questions: Sequence[Question],
    responses: Sequence[Response],
    ground_truths: Sequence[Any] | None = None,
    rows: Sequence[Mapping[str, Any]] | None = None,
) -> list[Transition]:
    lists = {"questions": questions, "responses": responses, "ground_truths": ground_truths, "rows": rows}
    for name, values in lists.items():
        if isinstance(values, str) or not isinstance(values, Sized | None):
            raise InputError(f"{name} must be a list, with one item for each response.")
        if values is not None and len(values) != len(questions):
            raise InputError(f"Got {len(questions)} questions and {len(values)} {name}. Give as many of each.")
    references = [None] * len(questions) if ground_truths is None else ground_truths
    columns: Sequence[Mapping[str, Any]] = [{}] * len(questions) if rows is None else rows
    transitions = []
    for question, response, reference, row in zip(questions, responses, references, columns, strict=True):
        state = State(as_observation(question), Hidden(restored(_as_reference(reference), row), row))
        transitions.append(Transition(state, as_action(response), state))
    return transitions


def form_of(reference: Any, *, as_text: bool = False) -> dict[str, str]:
    """The column to send along with a reference, if JSON or else text would lose its meaning."""
    if isinstance(reference, OneSolution):
        return {REFERENCE_FORM: "one_solution"}
    return {REFERENCE_FORM: "list"} if as_text and isinstance(reference, list | tuple) else {}


def restored(reference: Any, columns: Mapping[str, Any]) -> Any:
    """A reference as it was when `form_of` described it."""
    form = columns.get(REFERENCE_FORM) if isinstance(reference, str) and isinstance(columns, Mapping) else None
    if form == "list":
        with suppress(ValueError):
            return json.loads(reference)
    return OneSolution(reference) if form == "one_solution" else reference


def as_observation(question: Question) -> Observation:
    if isinstance(question, str):
        return Observation(question)
    if isinstance(question, Observation):
        return question
    return Observation(render_messages(_turns(question, "question")), tuple(question))


def as_action(response: Response) -> Action:
    """A response of several turns, such as tool calls and their results, becomes a transcript without its thinking."""
    if isinstance(response, str):
        return Action(response)
    if isinstance(response, Action):
        return response
    turns = _turns(response, "response")
    if len(turns) == 1:
        # A lone turn is left as it is, unless it poses as a transcript with tools in it.
        text = message_text({"content": turns[0].get("content")})
        return Action(message_text(turns[0], quoted=bool(_TOOL_MARK.search(text))))
    return Action(render_messages([_spoken(turn) for turn in turns]))


def split_transcript(messages: Sequence[Message]) -> tuple[Question, Response]:
    """The turns before the assistant's first, and the rest."""
    roles = [turn["role"] for turn in _turns(messages, "transcript")]
    if "assistant" not in roles:
        raise InputError("The transcript has no assistant turn, so there is nothing to grade.")
    return messages[: roles.index("assistant")], messages[roles.index("assistant") :]


def in_sample(question: str, response: str, rate: float) -> bool:
    """Whether a response is among a share `rate` of all responses: the same ones in any order, batch or process."""
    if not 0 < rate <= 1:
        raise InputError(f"sample must be above 0 and at most 1, not {rate!r}.")
    text = f"{question}\0{response}".encode(errors="replace")
    return int.from_bytes(hashlib.sha256(text).digest()[:8]) < rate * 2**64


def _as_reference(value: Any) -> Any:
    """pandas spells a missing reference NaN or NA, and a list of them as an array."""
    if value is None or isinstance(value, str):
        return value
    if (isinstance(value, Real) and value != value) or type(value).__name__ == "NAType":
        return None
    return value.tolist() if getattr(value, "ndim", 0) else value


def _turns(value: Any, role: str) -> Sequence[Message]:
    if not isinstance(value, list | tuple) or not all(isinstance(turn, Mapping) and "role" in turn for turn in value):
        raise InputError(f"A {role} must be a string or a list of chat messages, not {value!r:.60}.")
    return value


def _spoken(turn: Message) -> Message:
    if turn["role"] == "assistant" and isinstance(turn.get("content"), str):
        return {**turn, "content": without_thinking(turn["content"])}
    return turn

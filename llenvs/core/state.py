"""What passes between an agent and an environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llenvs.errors import InputError
from llenvs.inference.types import Message, render_messages


@dataclass(frozen=True, slots=True)
class Observation:
    """What the agent may see. A chat task fills `messages`, and `prompt` then holds all its turns as text."""

    prompt: str
    messages: tuple[Message, ...] = ()

    @property
    def question(self) -> str:
        """The prompt with any earlier turns, as a judge reads it."""
        if not self.messages:
            return self.prompt
        turns = render_messages(self.messages)
        return turns if self.prompt in turns else f"{turns}\n\nUser: {self.prompt}"

    def as_messages(self) -> list[Message]:
        """The observation as a chat model takes it."""
        return list(self.messages) or [{"role": "user", "content": self.prompt}]


@dataclass(frozen=True, slots=True)
class Action:
    """The agent's response. `truncated` says that generation hit its token limit."""

    text: str
    truncated: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"A response must be a string, not {type(self.text).__name__}.")


class OneSolution(str):
    """A reference that is one of several right answers. A judge is told so."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Hidden:
    """What only rewards may see: the reference (None if there is none) and the task's own row."""

    expected_answer: Any = None
    row: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class State:
    """A point in an episode. Our environments put `environment`, `task_index` and `done` in `metadata`."""

    observation: Observation
    hidden: Any = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def reference(self) -> Any:
        """The first of `hidden`'s reference fields that is not None."""
        hidden = self.hidden
        for name in ("expected_answer", "answer", "ground_truth", "target"):
            value = hidden.get(name) if isinstance(hidden, Mapping) else getattr(hidden, name, None)
            if value is not None:
                return value
        return None

    @property
    def row(self) -> Mapping[str, Any]:
        """The task's columns, which a template may name."""
        return self.hidden if isinstance(self.hidden, Mapping) else getattr(self.hidden, "row", {})


class Transition(NamedTuple):
    """The arguments of `RewardFunction.compute`."""

    state: State
    action: Action
    next_state: State

"""What passes between an agent and an environment."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self

from llenvs.errors import InputError
from llenvs.runtime.warnings import LimitedWarning
from llenvs.text import to_json
from llenvs.thinking import FORMATS, Split, ThinkingFormat, opened_by, split_thinking, sure_answer
from llenvs.turns import Message, ToolCall, Turn, as_turns, render_messages

_warn_of_lone_tag = LimitedWarning()


@dataclass(frozen=True, slots=True)
class Observation:
    """What the agent may see. A chat task fills `messages`, and `prompt` then holds all its turns as text."""

    prompt: str
    messages: tuple[Message, ...] = ()
    tools: tuple[Mapping[str, Any], ...] = ()
    """The tools that the agent may call: JSON schemas, in OpenAI's form."""

    @property
    def question(self) -> str:
        """The prompt with any earlier turns, as a judge reads it."""
        if not self.messages:
            return self.prompt
        turns = render_messages(self.messages)
        return (
            turns
            if self.prompt in turns or self.prompt.startswith(f"{turns}\n\n")
            else f"{turns}\n\nUser: {self.prompt}"
        )

    def as_messages(self) -> list[Message]:
        """The observation as a chat model takes it."""
        return list(self.messages) or [{"role": "user", "content": self.prompt}]

    def followed_by(self, turns: Sequence[Message]) -> "Observation":
        """The observation with more turns. It ends by opening a thinking block only if this one does."""
        text = render_messages(messages := (*self.as_messages(), *turns))
        if markers := opened_by(self.prompt):
            text += f"\n\n{markers.opening}"
        elif opened_by(text):  # The last turn only happens to end in a marker.
            text += "\n\nAssistant:"
        return Observation(text, messages, self.tools)


@dataclass(frozen=True, slots=True)
class Action:
    """The agent's turn. `truncated` says that generation hit its token limit.

    Rewards and environments get it after `split_thinking`, so for them `text` is the answer alone.
    """

    text: str = ""
    truncated: bool = False
    tool_calls: tuple[ToolCall, ...] = ()
    _: KW_ONLY
    turns: tuple[Turn, ...] = ()
    """The whole response, if it came as chat messages. The other fields are then of its last assistant turn."""
    thinking: str | None = field(default=None, compare=False)
    """The thinking, once it stands apart from `text`."""
    unfinished: bool = field(default=False, compare=False)
    """The thinking never ended, so there is no answer."""
    source: "Action | None" = field(default=None, compare=False, repr=False)
    """The action before `split_thinking`, where that changed it."""

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"A response must be a string, not {type(self.text).__name__}.")
        if self.tool_calls != ():
            if isinstance(self.tool_calls, ToolCall):
                raise InputError("tool_calls must be a list, even for one call.")
            object.__setattr__(self, "tool_calls", tuple(map(ToolCall.of, self.tool_calls or ())))

    @staticmethod
    def from_messages(messages: Sequence[Message], truncated: bool = False) -> "Action":
        """A response of one or more turns, such as tool calls, their results and a final answer."""
        turns = as_turns(messages)
        last = _last_of_agent(turns)
        return Action(last.text, truncated, last.tool_calls, turns=turns)

    @property
    def messages(self) -> tuple[Turn, ...]:
        """The response as turns. After `split_thinking`, an assistant turn's thinking is in `reasoning_content`."""
        return self.turns or (Turn.assistant(self.text, self.tool_calls, self.thinking),)

    @property
    def original(self) -> "Action":
        """The action as the agent wrote it."""
        return self.source or self

    @property
    def shown(self) -> str:
        """The last assistant turn's text as a judge sees it. Unlike `text`, it keeps what only may be thinking."""
        if not self.turns:
            return self.text
        return next((turn.text for turn in reversed(self.turns) if turn.role == "assistant"), self.text)

    @property
    def with_thinking(self) -> str:
        """The last assistant turn's text with its thinking in it, tags included."""
        written, opening = self.original.text, FORMATS["think"].opening
        if apart := self.thinking and _last_of_agent(self.original.messages).thinking:
            return f"{opening}{apart}{FORMATS['think'].closing}\n\n{written}"
        opened_by_template = self.thinking and written.startswith(self.thinking) and self.text == self.messages[-1].text
        return opening + written if opened_by_template else written

    @property
    def generated(self) -> str:
        """All that the agent wrote: its thinking, text and tool calls in every turn, and nobody else's."""
        own = [turn for turn in self.original.messages if turn.role == "assistant"]
        calls = [[to_json([call.name, call.arguments]) for call in turn.tool_calls] for turn in own]
        return "".join(turn.thinking + turn.text + "".join(made) for turn, made in zip(own, calls, strict=True))

    def with_answer(self, text: str, tool_calls: Sequence[ToolCall] | None = None) -> "Action":
        """A split action with another answer, and perhaps other calls, in its last turn. The thinking stays."""
        calls = self.tool_calls if tool_calls is None else tuple(tool_calls)

        def changed(written: str) -> str:
            return text.join(written.rsplit(self.text, 1)) if self.text else written + text

        def rewritten(action: Action) -> Action:
            last = _last_of_agent(action.turns)
            turns = [Turn.assistant(changed(t.text), calls, t.thinking) if t is last else t for t in action.turns]
            return replace(action, text=changed(action.text), tool_calls=calls, turns=tuple(turns))

        return replace(rewritten(self), source=self.source and rewritten(self.source))

    def split_thinking(self, format: ThinkingFormat = "auto", prompt: str = "") -> "Action":
        """The action with the thinking taken out of each assistant turn. One that is already split is returned.

        What only may be thinking, such as the text before a lone closing tag, leaves `text` and stays in `messages`.
        """
        if self.thinking is not None:
            return self
        if not self.turns and split_thinking(self.text, format, prompt) == (self.text, self.text, "", False):
            return Action(self.text, self.truncated, self.tool_calls, thinking="")
        turns, split = [], Split("", "")
        for turn in self.messages:
            if turn.role == "assistant":
                turn, split = _split_turn(turn, format, prompt)
            turns.append(turn)
        parts = {"text": split.answer, "thinking": split.thinking, "unfinished": split.unfinished}
        return replace(self, **parts, turns=tuple(turns), source=self)  # type: ignore[arg-type]


def _last_of_agent(turns: Sequence[Turn]) -> Turn:
    return next((turn for turn in reversed(turns) if turn.role == "assistant"), Turn.assistant(""))


def _split_turn(turn: Turn, format: ThinkingFormat, prompt: str) -> tuple[Turn, Split]:
    text = turn.text
    if turn.thinking:  # The host has split it.
        return turn, Split(text if format == "none" else sure_answer(text), text, turn.thinking)
    split = split_thinking(text, format, prompt)
    if split.unfinished and turn.tool_calls and split.thinking == text:
        return turn, Split(text, text)  # A host that parsed the calls found the block's end, and dropped it.
    if split.shown == text:
        if split.thinking:
            _warn_of_lone_tag(
                "A response ends a thinking block that it did not open. Checkers read what follows, and judges see it "
                'all. Set thinking="opened" if the chat template opens the block, or "none" if the model never thinks.'
            )
        return turn, split
    content = [{"type": "text", "text": split.shown}, *uses] if (uses := turn.blocks("tool_use")) else split.shown
    return Turn(turn, content=content, reasoning_content=split.thinking), split


class OneSolution(str):
    """A reference that is one of several right answers. A judge is told so."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Hidden:
    """What only rewards may see: the reference (None if there is none) and the task's own row."""

    expected_answer: Any = None
    row: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class WorldSnapshot:
    """Stands in for a world of which only the JSON is at hand."""

    json: Any

    def snapshot(self) -> Any:
        return self.json

    def __getattr__(self, name: str) -> Any:
        raise _NoLiveWorldError(f"A stored or remote world has no {name}. Read world.snapshot().")


class _NoLiveWorldError(InputError, AttributeError):
    """A reward asked a snapshot for more than its JSON."""


@dataclass(frozen=True, slots=True)
class State:
    """A point in an episode. `Environment` keeps `environment`, `task_index`, `turn` and `done` in `metadata`."""

    observation: Observation
    hidden: Any = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def reference(self) -> Any:
        """The first of `hidden`'s reference fields that is not None."""
        hidden = self.hidden
        if type(hidden) is Hidden:
            return hidden.expected_answer
        for name in ("expected_answer", "answer", "ground_truth", "target"):
            value = hidden.get(name) if isinstance(hidden, Mapping) else getattr(hidden, name, None)
            if value is not None:
                return value
        return None

    @property
    def row(self) -> Mapping[str, Any]:
        """The task's columns, which a template may name."""
        hidden = self.hidden
        if type(hidden) is Hidden:
            return hidden.row
        return hidden if isinstance(hidden, Mapping) else getattr(hidden, "row", {})

    @property
    def world(self) -> Any:
        """A tool episode's world, or None. One that is not in this process offers only `snapshot()`."""
        return WorldSnapshot(self.metadata["world"]) if "world" in self.metadata else None

    def labelled(self, **labels: Any) -> Self:
        """A copy with `labels` added to its metadata."""
        if type(self) is State:  # Several times faster than `replace`.
            return type(self)(self.observation, self.hidden, {**self.metadata, **labels})
        return replace(self, metadata={**self.metadata, **labels})


class Transition(NamedTuple):
    """The arguments of `Reward.compute`."""

    state: State
    action: Action
    next_state: State

    @staticmethod
    def final(state: State, action: Action) -> "Transition":
        """A response that ends its episode."""
        return Transition(state, action, state.labelled(done=True))

    def split_thinking(self, format: ThinkingFormat = "auto") -> "Transition":
        state, action, next_state = self
        if action.thinking is not None:
            return self
        return Transition(state, action.split_thinking(format, state.observation.prompt), next_state)

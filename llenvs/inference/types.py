"""What goes to a model and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from llenvs.errors import InputError, check_count
from llenvs.text import to_json
from llenvs.turns import Message, ToolCall, message_text


@dataclass(frozen=True)  # With slots, writing it into each cache key would take three times as long.
class SamplingParams:
    """A value of None is left out of the request. `extra_body` is merged into it last.

    OpenAI's protocol gets `max_tokens` as `max_completion_tokens`. For a server that ignores that, add
    `extra_body={"max_tokens": 512}`.
    """

    temperature: float | None = 0.0
    max_tokens: int = 512
    top_p: float | None = None
    stop: Sequence[str] = ()
    seed: int | None = None
    reasoning_effort: str | None = None
    extra_body: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_tokens", check_count("max_tokens", self.max_tokens))
        if self.temperature is not None and not self.temperature >= 0:
            raise InputError(f"temperature must be at least 0, not {self.temperature!r}.")
        object.__setattr__(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop))


def checked_params(params: object) -> SamplingParams:
    if not isinstance(params, SamplingParams):
        raise InputError(f"sampling_params must be a SamplingParams(...), not {params!r:.60}.")
    return params


class Request(NamedTuple):
    messages: Sequence[Message]
    params: SamplingParams = SamplingParams()
    choices: tuple[str, ...] = ()
    """Asks for token probabilities. A backend that can weighs these whole replies and generates nothing."""
    json_schema: Mapping[str, Any] | None = None
    shared_prefix: int = 0
    """How many characters at the start of the last message other requests are likely to share."""
    sample: str | None = None
    """Names one draw, so that a sampled reply can be stored and replayed without standing in for other draws."""
    tools: Sequence[Mapping[str, Any]] = ()
    """The tools that the model may call: JSON schemas, in OpenAI's form."""

    def as_sample(self, number: int) -> "Request":
        """One of several draws for this request, with a cache entry of its own, and a seed of its own if it has one."""
        seed = self.params.seed
        params = self.params if seed is None else replace(self.params, seed=seed + number)
        return self._replace(params=params, sample=str(number))

    @property
    def sampled(self) -> bool:
        """Whether each such request should get a reply of its own."""
        temperature = (self.params.extra_body or {}).get("temperature", self.params.temperature)
        return temperature != 0 and self.sample is None

    @property
    def estimated_tokens(self) -> int:
        """The prompt's size, without a tokenizer: one token for four bytes."""
        turns = sum(len(message_text(turn).encode(errors="replace")) // 4 + 4 for turn in self.messages)
        return turns + len(to_json(self.tools)) // 4 if self.tools else turns


class Token(NamedTuple):
    """A piece of a reply, and the log-probability of each likely piece at its position, itself included."""

    text: str
    alternatives: Sequence[tuple[str, float]]


class Completion(NamedTuple):
    text: str
    finish_reason: Literal["stop", "length", "refusal"] = "stop"
    prompt_tokens: int = 0
    """Includes `cache_read_tokens` and `cache_write_tokens`, which count the provider's own prompt cache."""
    completion_tokens: int = 0
    tokens: Sequence[Token] = ()
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    model: str | None = None
    """The model as its host names it, which may be a dated snapshot."""
    cost: float | None = None
    """Dollars, where the price is known."""
    latency: float = 0.0
    cached: bool = False
    """Replayed from an identical call, so not paid for again."""
    tool_calls: Sequence[ToolCall] = ()
    thinking: str = ""
    """Reasoning that the server sent apart from the text."""
    unused: "Sequence[Completion]" = ()
    """The usage of attempts that were paid for and not used, such as a hedge's losing copy."""

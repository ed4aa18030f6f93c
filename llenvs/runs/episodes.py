"""Playing episodes to their end."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from llenvs.analysis.episodes import POLICY
from llenvs.analysis.tasks import episode_name
from llenvs.core.environment import Environment
from llenvs.core.records import step_record
from llenvs.core.signal import RewardType, Signal, SignalBundle
from llenvs.core.state import Action, Observation, State
from llenvs.inference import Backend, Request, SamplingParams
from llenvs.inference.errors import BackendError, FatalError
from llenvs.runtime.bridge import blocking, gather
from llenvs.store import StepRecord
from llenvs.turns import Message

Responder: TypeAlias = Callable[[Sequence[State]], Awaitable[list["Reply"]]]
Played: TypeAlias = tuple[list[StepRecord], list[SignalBundle]]


class Reply(NamedTuple):
    """What a policy did in one state, with what to store beside it, or the reason why it did nothing."""

    action: Action
    extra: dict[str, Any]
    failure: Signal | None = None


@dataclass(frozen=True)
class Policy:
    """A model that takes the agent's turns."""

    backend: Backend
    params: SamplingParams = SamplingParams()
    system_prompt: str | None = None

    async def __call__(self, states: Sequence[State]) -> list[Reply]:
        return await gather(*map(self._answer, states))

    async def _answer(self, state: State) -> Reply:
        params = self.params
        if params.seed is not None:  # With one seed, a task's samples would all be the same.
            params = replace(params, seed=params.seed + state.metadata["sample"])
        draw = None if params.temperature == 0 else f"{state.metadata['episode']}/{state.metadata.get('turn', 0)}"
        messages = with_system_prompt(state.observation, self.system_prompt)
        request = Request(messages, params, sample=draw, tools=state.observation.tools)
        try:  # A draw belongs to this run, and not in a cache file that others share.
            completion = await self.backend.agenerate(request, cache=True if draw else None)
        except BackendError as error:
            fatal = isinstance(error, FatalError)
            return Reply(Action(), {}, Signal(POLICY, RewardType.OUTCOME, failed=True, error=str(error), fatal=fatal))
        usage = {name: getattr(completion, name) for name in ("prompt_tokens", "completion_tokens", "cost", "cached")}
        truncated, calls = completion.finish_reason == "length", tuple(completion.tool_calls)
        return Reply(Action(completion.text, truncated, calls, thinking=completion.thinking or None), {POLICY: usage})


def with_system_prompt(observation: Observation, system_prompt: str | None) -> list[Message]:
    """The chat that a policy is shown, under `system_prompt` unless it has its own."""
    messages = observation.as_messages()
    if system_prompt and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system_prompt})
    return messages


@dataclass(frozen=True)
class Job:
    """An environment's episodes, each numbered `task_index * samples + sample`.

    `groups` lists those to play. A group is stepped in one batch, so that a judge can rank its members.
    """

    env: Environment
    respond: Responder
    groups: Sequence[Sequence[int]]
    samples: int = 1
    remote: Callable[[Sequence[State]], Awaitable[Played]] | None = None
    """Replaces `play_from`, to play in another process."""

    @property
    def size(self) -> int:
        """The number of episodes to play."""
        groups = self.groups
        return groups.groups * groups.size if isinstance(groups, Consecutive) else sum(map(len, groups))

    async def play(self, episodes: Sequence[int]) -> Played:
        """Play episodes to their end. Gives every step's record, and the signals for a `FailureMonitor`."""
        return await (self.remote or self.play_from)(await self.first_states(episodes))

    async def play_from(self, states: Sequence[State]) -> Played:
        records: list[StepRecord] = []
        bundles: list[SignalBundle] = []
        while states:
            answered = []
            for state, reply in zip(states, await self.respond(states), strict=True):
                if reply.failure is None:
                    answered.append((state, reply))
                    bundles += [_ANSWERED] * (POLICY in reply.extra)
                else:
                    bundles.append(SignalBundle((reply.failure,)))
                    records.append(step_record(state, reply.action, bundles[-1], 0.0, True, True))
            # Split here, so that the records say how the environment's rewards saw it.
            actions = [reply.action.split_thinking(self.env.thinking, s.observation.prompt) for s, reply in answered]
            results = await self.env.astep_batch([state for state, _ in answered], actions)
            for (state, reply), action, result in zip(answered, actions, results, strict=True):
                records.append(result.as_record(state, action, **reply.extra))
                bundles.append(result.rewards)
            states = [result.next_state for result in results if not result.done]
        return records, bundles

    async def first_states(self, episodes: Sequence[int]) -> list[State]:
        return await blocking(lambda: self._reset(episodes))  # Making a task can be slow.

    def _reset(self, episodes: Sequence[int]) -> list[State]:
        name, states, start, started = self.env.name, [], None, -1
        for episode in episodes:
            task_index, sample = divmod(episode, self.samples)
            if start is None or task_index != started:
                start, started = self.env.reset(options={"task_index": task_index})[0], task_index
            labels = {"environment": name, "episode": episode_name(name, task_index, sample), "sample": sample}
            states.append(start.labelled(**labels))
        return states


@dataclass(frozen=True)
class Consecutive(Sequence[range]):
    """Groups of `size` episodes each, in order, held in no memory."""

    groups: int
    size: int

    def __len__(self) -> int:
        return self.groups

    def __iter__(self) -> Iterator[range]:
        return (range(start, start + self.size) for start in range(0, self.groups * self.size, self.size))

    def __getitem__(self, index: Any) -> Any:
        start = range(self.groups)[index] * self.size
        return range(start, start + self.size)


_ANSWERED = SignalBundle((Signal(POLICY, RewardType.OUTCOME, 1.0),))

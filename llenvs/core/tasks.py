"""The single-turn environment over a source of tasks."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from llenvs.core.environment import Environment, StepResult
from llenvs.core.log import Log, LogSetting
from llenvs.core.reward import RewardFunction
from llenvs.core.scoring import check_rewards, score_transitions
from llenvs.core.state import Action, Observation, State, Transition
from llenvs.errors import InputError


class Task(NamedTuple):
    observation: Observation
    hidden: Any


class TaskSource(Protocol):
    """What an adapter makes. It is picklable; `rewards` are its own checkers, the first named `correctness`."""

    @property
    def name(self) -> str: ...

    @property
    def rewards(self) -> Sequence[RewardFunction]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Task: ...


class TaskEnvironment(Environment):
    """One response to a task ends its episode, and is paid the weighted total."""

    def __init__(self, tasks: TaskSource, extra_rewards: Iterable[RewardFunction] = (), log: LogSetting = None) -> None:
        if not len(tasks):
            raise InputError(f"{tasks.name} holds no tasks.")
        if not isinstance(extra_rewards, Iterable):
            raise InputError(f"extra_rewards must be a list, such as [judge], not {extra_rewards!r:.60}.")
        self.tasks = tasks
        self.name = tasks.name
        self.rewards = check_rewards([*tasks.rewards, *extra_rewards])
        self.log = Log.of(log)

    def __len__(self) -> int:
        return len(self.tasks)

    def _start(self, task_index: int) -> State:
        observation, hidden = self.tasks[task_index]
        return State(observation, hidden, {"environment": self.name, "task_index": task_index, "done": False})

    async def _advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        transitions = [
            Transition(state, action, State(state.observation, state.hidden, {**state.metadata, "done": True}))
            for state, action in zip(states, actions, strict=True)
        ]
        bundles = await score_transitions(self.rewards, transitions)
        return [
            StepResult(transition.next_state, bundle, bundle.total, terminated=True)
            for transition, bundle in zip(transitions, bundles, strict=True)
        ]

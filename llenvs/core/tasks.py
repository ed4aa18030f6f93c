"""The single-turn environment over a source of tasks."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from llenvs.core.adapted import RewardLike
from llenvs.core.environment import Environment, StepResult
from llenvs.core.labels import column_value, row_labels
from llenvs.core.log import LogSetting
from llenvs.core.reward import fault_of_every_task, task_faults
from llenvs.core.state import Action, Observation, State
from llenvs.errors import InputError, unknown
from llenvs.runtime.warnings import logger
from llenvs.thinking import ThinkingFormat

_CHECKED_TASKS = 2_000
"""A larger environment has this many checked for faults as it loads, evenly spaced."""


class Task(NamedTuple):
    observation: Observation
    hidden: Any


class TaskSource(Protocol):
    """What an adapter makes. It is picklable; `rewards` are its own checkers, the first named `correctness`."""

    @property
    def name(self) -> str: ...

    @property
    def rewards(self) -> Sequence[RewardLike]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Task: ...


class TaskEnvironment(Environment):
    """One response to a task ends its episode, and is paid the weighted total.

    Args:
        tag_columns: Columns to break figures down by, besides the usual ones such as `tags`, `subject` and `level`.
    """

    def __init__(
        self,
        tasks: TaskSource,
        extra_rewards: Iterable[RewardLike] = (),
        log: LogSetting = None,
        thinking: ThinkingFormat = "auto",
        tag_columns: str | Sequence[str] = (),
    ) -> None:
        if lacks := [name for name in ("name", "rewards", "__len__", "__getitem__") if not hasattr(tasks, name)]:
            raise InputError(
                f"A {type(tasks).__name__} is no source of tasks, since it lacks {', '.join(lacks)}. "
                "An adapter's load must return a TaskSource or an Environment."
            )
        if not len(tasks):
            raise InputError(f"{tasks.name} holds no tasks.")
        if not isinstance(extra_rewards, Iterable):
            raise InputError(f"extra_rewards must be a list, such as [judge], not {extra_rewards!r:.60}.")
        super().__init__(tasks.name, [*tasks.rewards, *extra_rewards], log=log, thinking=thinking)
        self.tasks = tasks
        self.tag_columns = tuple(map(str, tag_columns if isinstance(tag_columns, list | tuple) else [tag_columns]))
        for column in self.tag_columns:
            if all(column_value(self.start(index).row, column) is None for index in range(min(len(tasks), 10_000))):
                raise unknown("tag column", column, map(str, self.start(0).row))
        faults = zip(self._sample, task_faults(self.rewards, map(self.start, self._sample)), strict=False)
        if failing := [(index, fault) for index, fault in faults if fault]:
            (index, fault), checked = failing[0], len(self._sample)
            logger.warning(
                f"{len(failing):,} of {checked:,} tasks checked in {self.name} will fail. Task {index}: {fault}"
            )

    def check_some_task_works(self) -> None:
        """Refuse a run in which every task would fail. Loading only warns, since a trainer may add columns."""
        if fault := fault_of_every_task(self.rewards, map(self.start, self._sample)):
            raise InputError(f"No task of {self.name} can be judged. {fault}")

    @property
    def _sample(self) -> range:
        return range(0, len(self), math.ceil(len(self) / _CHECKED_TASKS))

    def __len__(self) -> int:
        return len(self.tasks)

    def start(self, task_index: int) -> State:
        match self.tasks[task_index]:
            case [Observation(), _, *_] as task:
                state = State(*task)
            case other:
                raise InputError(
                    f"Task {task_index} of {self.name} must be Task(Observation(prompt), Hidden(answer)), "
                    f"not {other!r:.60}."
                )
        return state.labelled(**labels) if (labels := row_labels(state.row, self.tag_columns)) else state

    def has_reward(self, state: State) -> bool:
        return bool(self.rewards) and super().has_reward(state)

    async def advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        return [
            StepResult(state.labelled(done=True), bundle, bundle.total, terminated=True)
            for state, bundle in zip(states, await self.grade(states, actions), strict=True)
        ]

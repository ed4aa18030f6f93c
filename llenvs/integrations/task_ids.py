"""Naming a task in a trainer's dataset, and finding it again when its responses come back."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from inspect import signature
from itertools import starmap
from typing import Any, TypeAlias

from llenvs.answers import AnswerReward
from llenvs.core.environment import Environment
from llenvs.core.function_reward import FunctionReward
from llenvs.core.inputs import Question, as_observation
from llenvs.core.judge import JudgeReward
from llenvs.core.judge.prompts.templates import fill
from llenvs.core.reward import Reward, walk
from llenvs.core.state import Observation, State
from llenvs.core.tasks import TaskEnvironment
from llenvs.core.veto import Veto
from llenvs.errors import InputError
from llenvs.text import digest, to_json
from llenvs.turns import message_text
from llenvs.wrappers import IterativeEnvironment
from llenvs.wrappers.combination import Combination

_TASK_ID = re.compile(r"(.*)/([0-9]{1,18})/[0-9a-f]{8}", re.DOTALL)
_REMAKE = "Make the dataset and the reward from the same environment, size and seed."

Place: TypeAlias = tuple[str, int]
Columns: TypeAlias = Mapping[str, Any] | None


class _Twins:
    """Tasks that share a question, indexed so that a row finds its own without reading the others."""

    def __init__(self, tasks: Iterable[tuple[Environment, State]]) -> None:
        self.gradings: dict[Place, str] = {}
        self._by_cell: dict[tuple[str, str], set[Place]] = defaultdict(set)
        self._by_question: dict[str, set[Place]] = defaultdict(set)
        for env, state in tasks:
            place = state.metadata["environment"], state.metadata["task_index"]
            self.gradings[place] = digest(to_json(_grading(env, state)))
            self._by_question[digest(state.observation.question)].add(place)
            for cell in _cells(state.row).items():
                self._by_cell[cell].add(place)
        self.differ = len(set(self.gradings.values())) > 1

    def fitting(self, observation: Observation, columns: Columns) -> Collection[Place]:
        """The tasks that agree with a row. What agrees with none, such as a reworded column, tells nothing."""
        agreeing = [self._by_cell.get(cell) for cell in _cells(columns).items()]
        # A prompt without a system turn may have lost it, so it does not pick the task that has none.
        if any(turn["role"] == "system" for turn in observation.messages):
            agreeing.append(self._by_question.get(digest(observation.question)))
        smallest_first = sorted(filter(None, agreeing), key=len)
        return set.intersection(*smallest_first) if smallest_first else self.gradings.keys()


def task_id(environment: str, index: int, question: str) -> str:
    """The last part stands for the question, so that another seed's task of that number is told apart."""
    return f"{environment}/{index}/{digest(question)[:8]}"


def is_task_id(value: Any) -> bool:
    return isinstance(value, str) and _TASK_ID.fullmatch(value) is not None


def place_of(state: State) -> tuple[str | None, int | None]:
    """The environment and the index of a state's task, if it has them."""
    return state.metadata.get("environment"), state.metadata.get("task_index")


class Tasks:
    """The tasks of some environments, as first states."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        self.environments = {env.name: env for env in environments}
        if len(self.environments) < len(environments):
            raise InputError("Two environments have one name. Give each its own label.")
        self._twins: dict[str, _Twins] = {}
        self.ambiguous: set[Place] = set()
        """The tasks, of those looked for, that share a question with one that is graded differently."""

    def __iter__(self) -> Iterator[tuple[str, State]]:
        """Each task's id and state."""
        for name, env in self.environments.items():
            for index in range(len(env)):
                state = self._start(name, index)
                yield task_id(name, index, state.observation.question), state

    def by_id(self, wanted: Any, question: Question | None = None, columns: Columns = None) -> State:
        """The task with this id. Where there is one environment, its bare number will do.

        A number has no digest, and may be the user's own. So a `question` or `columns` of another task outrank it.
        """
        if len(self.environments) == 1 and hasattr(wanted, "__index__"):
            state = self._start(next(iter(self.environments)), wanted)
            if question is None:
                return state
            given, own = _cells(columns), _cells(state.row if columns else None)
            agrees = all(own.get(name, cell) == cell for name, cell in given.items())
            if agrees and _wording(as_observation(question)) == _wording(state.observation):
                return state
            return self.by_question(question, columns, (state.metadata["environment"], int(wanted)))
        if not (match := _TASK_ID.fullmatch(str(wanted))):
            raise InputError(f"Unknown task id {wanted!r:.80}. Take it from make_dataset or `llenvs export`.")
        name, index = match[1], int(match[2])
        if name not in self.environments:
            known = ", ".join(self.environments)
            raise InputError(f"Task {wanted!r:.80} is from another environment than {known}. {_REMAKE}")
        if index >= (size := len(self.environments[name])):
            raise InputError(f"Unknown task id {wanted!r}: {name} has {size} tasks. {_REMAKE}")
        state = self._start(name, index)
        if task_id(name, index, state.observation.question) != wanted:
            raise InputError(f"Task {wanted!r} has another question here: its seed or data differ. {_REMAKE}")
        return state

    def by_question(self, question: Question, columns: Columns = None, numbered: Place | None = None) -> State:
        """The task that asks this, under any system prompt. The first call reads every task.

        If several ask it and would be graded differently, their system prompts and `columns` must leave one, or leave
        the `numbered` one among them.
        """
        observation = as_observation(question)
        if not (places := self._by_question.get(wording := _wording(observation))):
            raise InputError(f"No task asks {observation.prompt!r:.60}. Keep the dataset's task_id column. {_REMAKE}")
        if len(places) == 1:
            return self._start(*places[0])
        twins = self._twins_asking(wording, places)
        fitting = twins.fitting(observation, columns) if twins.differ else twins.gradings.keys()
        if numbered and numbered in fitting:
            return self._start(*numbered)
        if twins.differ and len({twins.gradings[place] for place in fitting}) != 1:
            raise InputError(
                f"Tasks with different answers, columns or rewards ask {observation.prompt!r:.60}. "
                "Give each row's task_id, as make_dataset and `llenvs export` do."
            )
        return self._start(*(min(fitting) if twins.differ else places[0]))

    def askers(self, question: Question) -> Iterator[str]:
        """The name of the environment of each task that asks this. The first call reads every task."""
        return (name for name, _ in self._by_question.get(_wording(as_observation(question)), ()))

    def owner(self, state: State) -> Environment:
        """The environment of a task, or its member if that is a mixture or a curriculum."""
        env = self.environments[state.metadata["environment"]]
        return env.owner(state.metadata["task_index"]) if isinstance(env, Combination) else env

    @cached_property
    def _by_question(self) -> dict[str, list[Place]]:
        places: dict[str, list[Place]] = {}
        for _, state in self:
            for key in {_wording(state.observation), digest(state.observation.prompt)}:
                places.setdefault(key, []).append((state.metadata["environment"], state.metadata["task_index"]))
        return places

    def _twins_asking(self, wording: str, places: Sequence[Place]) -> _Twins:
        if wording not in self._twins:
            twins = _Twins((self.owner(state), state) for state in starmap(self._start, places))
            self.ambiguous.update(places if twins.differ else ())
            self._twins[wording] = twins
        return self._twins[wording]

    def _start(self, name: str, index: int) -> State:
        state, _ = self.environments[name].reset(options={"task_index": index})
        return state.labelled(environment=name, task_index=int(index))


def _wording(observation: Observation) -> str:
    return digest("\0".join(message_text(turn) for turn in observation.as_messages() if turn["role"] != "system"))


def _cells(columns: Columns) -> dict[str, str]:
    """Each cell's digest. A number equals its text, since a table holds only text."""
    return {name: digest(cell if isinstance(cell, str) else to_json(cell)) for name, cell in (columns or {}).items()}


def _grading(env: Environment, state: State) -> list[Any]:
    """All that can make one task's score for a response differ from another's."""
    inner = env.inner if isinstance(env, IterativeEnvironment) else env
    # Any other environment may read its hidden state itself, as a tool episode's world and user do.
    hidden = None if type(inner) is TaskEnvironment else dict(state.row) or state.hidden
    rewards = [[each.name, each.weight, _read_by(each, state)] for each in walk(env.rewards)]
    return [state.reference, hidden, rewards]


def _read_by(reward: Reward, state: State) -> Any:
    """What a reward may read of a task besides its reference: all of it, unless it is known to read less."""
    if not reward.varies_with_row or type(reward) in (AnswerReward, Veto):
        return None
    seen = [id(reward), state.observation.question]  # Another environment's judge of this name may ask otherwise.
    if type(reward) is JudgeReward:
        own = dict.fromkeys(("question", "response", "ground_truth"), "")
        return [*seen, fill(reward.template.template, own, state.row)]
    if type(reward) is FunctionReward and not {"row", "state", "next_state"} & {*signature(reward.function).parameters}:
        return seen
    return [*seen, dict(state.row) or state.hidden]

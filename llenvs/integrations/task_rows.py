"""The tasks of an environment, a config or a run, as rows for a trainer's dataset."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple, TypeAlias

from llenvs.config import EnvironmentConfig, EvalConfig, load_config
from llenvs.core.environment import Environment
from llenvs.core.inputs import REFERENCE_FORM, form_of, restored
from llenvs.core.judge.prompts.templates import as_text
from llenvs.core.log import MONITORED
from llenvs.core.records import observation_of
from llenvs.core.state import Observation, State
from llenvs.errors import InputError
from llenvs.files import is_row_file
from llenvs.integrations.task_ids import Tasks, task_id
from llenvs.runs.export_examples import plain_turns, system_prompt_of
from llenvs.runs.export_files import is_config_path
from llenvs.store import connect
from llenvs.store.reading import read_steps
from llenvs.text import digest, to_json, well_formed
from llenvs.wrappers.curriculum import curricula

TaskSet: TypeAlias = Environment | EvalConfig | str | os.PathLike[str]
"""An environment, a YAML config, or a run whose tasks are wanted."""

_UNGRADED = ("judge", "rewards", "vetoes", "iterative")

logger = logging.getLogger("llenvs")


class TaskRow(NamedTuple):
    """A task as text alone, since Arrow refuses a column of mixed types."""

    id: str
    environment: str
    messages: list[dict[str, str]]
    prompt: str
    question: str
    reference: str | None
    reference_form: str | None
    several_turns: bool = False


def task_rows(source: TaskSet, system_prompt: str | None = None, *, for_export: bool = False) -> Iterator[TaskRow]:
    """Each task that has a reward, under `system_prompt` or the config's. No judge is built, so no key is needed.

    Rows `for_export` go to a trainer that chooses among them itself, so a curriculum is refused.
    """
    if isinstance(source, str | os.PathLike):
        if is_row_file(source):
            raise InputError(f"{source} holds rows. Make an environment of it first, with the huggingface adapter.")
        if not is_config_path(source):
            yield from _played_tasks(source, system_prompt)
            return
        source = load_config(source)
    if isinstance(source, EvalConfig):
        if not source.environments:
            raise InputError("The config has no environments, so it has no tasks. Add `environments:`, a list.")
        environments = [source.build_environment(each.without(*_UNGRADED)) for each in source.environments]
        graded = [any(_is_graded(source, own) for own in each.task_sets) for each in source.environments]
        judged = {env.name for env, is_graded in zip(environments, graded, strict=True) if is_graded}
        system_prompt = system_prompt or source.system_prompt
    elif isinstance(source, Environment):
        environments, judged = [source], set()
    else:
        raise InputError(f"Tasks come from an environment or a YAML config, not from {type(source).__name__}.")
    if for_export:
        refuse_curricula(environments, "A trainer that reads a file of tasks")
    for state in _with_rewards(tasks := Tasks(environments), judged):
        place = state.metadata["environment"], state.metadata["task_index"]
        row = _task_row(*place, state.observation, state.reference, system_prompt)
        yield row._replace(several_turns=tasks.environments[row.environment].max_turns > 1)


def refuse_curricula(environments: Iterable[Environment], trainer: str) -> None:
    """Raise if there is a curriculum, which `trainer` would take for a fixed set of all its levels."""
    if found := next((each for env in environments for each in curricula(env)), None):
        raise InputError(
            f"{trainer} cannot follow the curriculum {found.name!r}, and would draw from all its levels at once. "
            "Train on one level at a time, or on a mixture of the levels."
        )


def _is_graded(config: EvalConfig, environment: EnvironmentConfig) -> bool:
    own = environment.rewards if "rewards" in environment.model_fields_set else config.rewards
    return bool(own or config.judges_of(environment))


def _with_rewards(tasks: Tasks, judged: set[str]) -> Iterator[State]:
    """The tasks that a reward applies to. If that is none, they are for a judge that is given apart, and all stay."""
    kept, left_out = 0, []
    for _, state in tasks:
        name = state.metadata["environment"]
        if name in judged or tasks.environments[name].has_reward(state):
            kept += 1
            yield state
        else:
            left_out.append(state)
    if not kept:
        yield from left_out
    elif left_out:
        total = kept + len(left_out)
        logger.warning("No reward applies to %d of %d tasks, so they are left out of training.", len(left_out), total)


def _played_tasks(run: str | os.PathLike[str], system_prompt: str | None) -> Iterator[TaskRow]:
    with closing(connect(run)) as db:
        system_prompt, seen = system_prompt or system_prompt_of(db), set()
    for step in read_steps(run, calls=False):
        if step.turn or step.environment.endswith(MONITORED):
            continue
        if (key := (step.environment, digest(step.prompt + to_json(step.reference)))) not in seen:
            seen.add(key)
            reference = restored(step.reference, step.extra)
            yield _task_row(step.environment, step.task_index or 0, observation_of(step), reference, system_prompt)


def _task_row(name: str, index: int, observation: Observation, reference: Any, system_prompt: str | None) -> TaskRow:
    return TaskRow(
        task_id(name, index, observation.question),
        name,
        plain_turns(observation, system_prompt),
        well_formed(observation.prompt),
        well_formed(observation.question),
        None if reference is None else well_formed(as_text(reference)),
        form_of(reference, as_text=True).get(REFERENCE_FORM),
    )

"""An environment's tasks as a TRL dataset."""

from typing import TYPE_CHECKING, Any

from llenvs.core.inputs import REFERENCE_FORM
from llenvs.errors import InputError
from llenvs.integrations.task_rows import TaskSet, task_rows

if TYPE_CHECKING:
    from datasets import Dataset


def make_dataset(env: TaskSet, *, chat: bool = True, system_prompt: str | None = None) -> "Dataset":
    """The tasks of an environment or a YAML config, as the columns `prompt`, `task_id` and `ground_truth`.

    A `task_id` holds a digest of its question, so a dataset from another environment or seed is refused before any
    judge is called. Without that column, or with numbers of your own in it, tasks are found by their prompts. Where two
    tasks of several turns have one prompt, every message gets the `task_id` too, and must keep it. Tasks that no reward
    applies to are left out, with a warning.

    `ground_truth` is always text. Where a task has several accepted answers, or its reference is one solution of many,
    a column `reference_form` says `list` or `one_solution`. Keep it, so that a judge with no environment reads the
    reference as the environment would.

    Args:
        chat: Prompts are chat messages, or if this is False, plain text for a base model.
        system_prompt: Adds a system turn to each prompt.
    """
    from datasets import Dataset

    if system_prompt and not chat:
        raise InputError("A plain prompt has no system turn. Leave out system_prompt, or chat=False.")
    columns: dict[str, list[Any]] = {"prompt": [], "task_id": [], "ground_truth": [], REFERENCE_FORM: []}
    tasks = list(task_rows(env, system_prompt))
    # TRL gives a rollout only the prompts, so where they repeat, their turns carry the id. Templates do not show it.
    questions = [task.question for task in tasks if task.several_turns]
    marked = len(set(questions)) < len(questions)
    for task in tasks:
        messages = [{**turn, "task_id": task.id} for turn in task.messages] if marked else task.messages
        columns["prompt"].append(messages if chat else task.prompt)
        columns["task_id"].append(task.id)
        columns["ground_truth"].append(task.reference)
        columns[REFERENCE_FORM].append(task.reference_form)
    if not any(columns[REFERENCE_FORM]):
        del columns[REFERENCE_FORM]
    return Dataset.from_dict(columns)


def task_id_in(prompt: Any) -> str | None:
    """The id that `make_dataset` put in a prompt's turns, if it did."""
    return None if isinstance(prompt, str) else next(filter(None, (turn.get("task_id") for turn in prompt)), None)

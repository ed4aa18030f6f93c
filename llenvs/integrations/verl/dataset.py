"""The rows that verl trains on."""

import os
from collections.abc import Iterator
from typing import Any

from llenvs.core.inputs import REFERENCE_FORM
from llenvs.integrations.task_rows import TaskRow, TaskSet, task_rows
from llenvs.runs.export_files import check_target, write_rows


def export_tasks(source: TaskSet, out: str | os.PathLike[str], *, system_prompt: str | None = None) -> int:
    """Write the tasks of an environment, a YAML config or a run as verl's rows, and return their number.

    verl passes no prompt to a reward function, so each row's `extra_info` has its `question` and `task_id`, and the
    `reference_form` that `make_dataset` describes. A curriculum is refused, since verl chooses its own tasks.
    """
    target = check_target(out, [".parquet", ".jsonl"], source)
    return write_rows(target, _verl_rows(task_rows(source, system_prompt, for_export=True)), _schema)


def _verl_rows(tasks: Iterator[TaskRow]) -> Iterator[dict[str, Any]]:
    for index, task in enumerate(tasks):
        about = {"index": index, "question": task.question, "task_id": task.id, REFERENCE_FORM: task.reference_form}
        yield {
            "data_source": task.environment,
            "prompt": task.messages,
            "reward_model": {"style": "rule", "ground_truth": task.reference},
            "extra_info": about,
        }


def _schema() -> Any:
    import pyarrow as pa

    text = pa.string()
    return pa.schema(
        {
            "data_source": text,
            "prompt": pa.list_(pa.struct({"role": text, "content": text})),
            "reward_model": pa.struct({"style": text, "ground_truth": text}),
            "extra_info": pa.struct({"index": pa.int64(), "question": text, "task_id": text, REFERENCE_FORM: text}),
        }
    )

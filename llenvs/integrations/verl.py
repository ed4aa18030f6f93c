"""A reward function for verl, and the rows that it trains on."""

import logging
import os
import socket
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from llenvs.core.failures import JudgeFailureError
from llenvs.core.inputs import REFERENCE_FORM
from llenvs.core.log import Log
from llenvs.core.state import Action
from llenvs.errors import InputError
from llenvs.integrations.rewarder import Rewarder, Row, cost_of
from llenvs.integrations.task_ids import TaskRow, TaskSet, task_rows
from llenvs.runs.export_files import check_target, write_rows

RATE_LIMITED_TIMEOUT = 300.0
"""After this long, verl's `rate_limited` manager pays 0."""

logger = logging.getLogger("llenvs")


async def compute_score(
    data_source: str | None = None,
    solution_str: str = "",
    ground_truth: Any = None,
    extra_info: Mapping[str, Any] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    log: str | None = None,
    log_sample: float = 1.0,
    log_max_bytes: int | None = None,
    drop_failed: bool = False,
    host_timeout: float | None = RATE_LIMITED_TIMEOUT,
    workers: int | None = None,
    **_: Any,
) -> dict[str, float]:
    """`score`, `judge_failed`, `truncated`, `cost` and each signal: the same keys, whatever happens.

    The keyword arguments come from verl's `reward_kwargs`.

    Args:
        config: A YAML config. With `environments`, the row must be one that `export_tasks` made from them.
        drop_failed: Raise for a failed judgment, which makes verl's v1 trainer leave the rollout out.
        workers: How many processes share the config's budget, where there is no `log` to keep it beside.
    """
    if config is None:
        raise InputError("No config. Set +reward.custom_reward_function.reward_kwargs.config=FILE.yaml.")
    rewarder = _rewarder(
        os.path.abspath(os.path.expanduser(config)), log, log_sample, log_max_bytes, host_timeout, workers
    )
    info = extra_info or {}
    question = next((info[key] for key in ("question", "raw_prompt") if info.get(key) is not None), None)
    if question is None and (info.get("task_id") is None or not rewarder.tasks.environments):
        raise InputError("verl passes no prompt. Put it in extra_info.question, as `llenvs export --format verl` does.")
    action = Action(solution_str, bool(info.get("truncated")))
    labels = {"step": _plain(info.get("global_steps")), "group": _plain(info.get("uid")), "data_source": data_source}
    row = Row(action, _plain(question), _plain(ground_truth), info.get("task_id"), info, labels)
    (bundle,) = await rewarder.ascore([row])
    if bundle.failed and drop_failed:
        signal = next(signal for signal in bundle if signal.failed)
        raise JudgeFailureError(f"{signal.name!r} gave no verdict, so the rollout is dropped. {signal.error or ''}")
    return {
        **dict.fromkeys(rewarder.names, 0.0),
        **{signal.name: float(signal.reward or 0.0) for signal in bundle if signal.name in rewarder.names},
        "score": bundle.total,
        "judge_failed": float(bundle.failed),
        "truncated": float(action.truncated),
        "cost": float(cost_of(bundle)),
    }


def export_tasks(source: TaskSet, out: str | os.PathLike[str], *, system_prompt: str | None = None) -> int:
    """Write the tasks of an environment, a YAML config or a run as verl's rows, and return their number."""
    target = check_target(out, [".parquet", ".jsonl"], source)
    return write_rows(target, _verl_rows(task_rows(source, system_prompt)), _schema)


@cache
def _rewarder(
    config: str, log: str | None, sample: float, max_bytes: int | None, host_timeout: float | None, workers: int | None
) -> Rewarder:
    # Ray's workers have no rank. Those on one machine can share a file.
    own_log = None if log is None else Log(log, sample=sample, max_bytes=max_bytes, part=socket.gethostname())
    rewarder = Rewarder(config, log=own_log, host_timeout=host_timeout)
    if rewarder.needs_groups:
        raise InputError(
            "verl sends each response to a random worker, so a group judge would see it alone."
            " Put that judge behind `llenvs serve`, or use one that scores each response alone."
        )
    if workers is not None:
        rewarder.share_budgets(workers)
    elif any(budget.ledger is None for budget in rewarder.budgets):
        logger.warning("Each of verl's reward workers may spend the whole budget. Set `log` to have them share it.")
    return rewarder


def _plain(value: Any) -> Any:
    """verl carries lists and numbers as NumPy's."""
    return value.tolist() if hasattr(value, "tolist") else value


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

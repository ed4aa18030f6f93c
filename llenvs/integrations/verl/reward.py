"""The reward function that verl calls."""

import os
import socket
from collections.abc import Mapping
from functools import cache
from typing import Any

from llenvs.core.failures import JudgeFailureError
from llenvs.core.groups import group_key
from llenvs.core.log import Log
from llenvs.core.reward import walk
from llenvs.core.state import Action
from llenvs.errors import InputError
from llenvs.integrations.machines import prepare_worker
from llenvs.integrations.outcomes import Outcome
from llenvs.integrations.remote import RemoteReward
from llenvs.integrations.rewarder import Rewarder, Row, finished_action
from llenvs.text import as_python
from llenvs.thinking import ThinkingFormat

RATE_LIMITED_TIMEOUT = 300.0
"""After this long, verl's `rate_limited` manager pays 0."""

TURNS = "response_messages"
"""The key of `extra_info` under which an agent loop may pass the response as chat messages."""
DECODED = "llenvs_decoded"
"""The key under which our manager passes the action that it read from the tokens, and its thinking format."""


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
    thinking: ThinkingFormat = "auto",
    **_: Any,
) -> dict[str, float]:
    """Score one response. The keys are `score`, `judge_failed`, `judge_blamed`, `truncated`, `cost` and each signal's.

    The keyword arguments come from verl's `reward_kwargs`.

    Args:
        config: A YAML config. With `environments`, the row must be one that `export_tasks` made from them. For rows of
            your own, use a config with none.
        log: The path of a `Log`, whose `sample` and `max_bytes` are `log_sample` and `log_max_bytes`. Each machine
            writes a part, and the cap holds for each.
        drop_failed: Raise for a failed judgment, which makes verl's v1 trainer leave the rollout out. Otherwise the
            failed signal is filled in, from the rows that this worker has scored. Leave it off under the asynchronous
            trainers, which evict a whole group for one lost rollout. At 5% failures that is a third of groups of eight.
        host_timeout: Judgments still unfinished at nine tenths of this fail. `rate_limited` pays 0 after 300 seconds.
        workers: How many processes share the config's budget, where there is no `log` to keep it beside.
        thinking: How the policy marks its thinking. Our manager learns it from the tokenizer.
    """
    rewarder = shared_rewarder(config, log, log_sample, log_max_bytes, host_timeout, workers, thinking)
    info = extra_info or {}
    question = next((info[key] for key in ("question", "raw_prompt") if info.get(key) is not None), None)
    if question is None and (info.get("task_id") is None or not rewarder.tasks.environments):
        raise InputError("verl passes no prompt. Put it in extra_info.question, as `llenvs export --format verl` does.")
    if rewarder.has_tools and info.get(TURNS) is None:
        raise InputError("These tasks need their tools. Play them with llenvs.integrations.verl.loop.EnvironmentLoop.")
    action, shown_format = _response(solution_str, info)
    columns = {name: value for name, value in info.items() if name not in (TURNS, DECODED)}
    labels = labels_of(info, data_source)
    if labels["group"] is None and _gathers_groups(rewarder):
        # verl's own managers pass no uid. The row's number still tells apart two groups of one question.
        labels["group"] = as_python(info.get("index"))
    row = Row(
        action,
        as_python(question),
        as_python(ground_truth),
        info.get("task_id"),
        columns,
        labels,
        shown_format,
    )
    (transition,) = await rewarder.atransitions([row])
    (bundle,), state = await rewarder.ascore_transitions([transition]), transition.state
    outcome = Outcome.of(bundle, group_key(state), state, action.truncated)
    return scores_of(rewarder, outcome, drop_failed)


def scores_of(rewarder: Rewarder, outcome: Outcome, drop_failed: bool) -> dict[str, float]:
    """What verl is told of a rollout. A failed one raises, or has its failed signals filled in."""
    if outcome.bundle.failed and drop_failed:
        signal = next(signal for signal in outcome.bundle if signal.failed)
        raise JudgeFailureError(f"{signal.name!r} gave no verdict, so the rollout is dropped. {signal.error or ''}")
    (filled,) = rewarder.filler.fill(
        [outcome.group], [rewarder.rewards_of(outcome.environment, outcome.task_index)], [outcome.bundle]
    )
    return {
        **dict.fromkeys(rewarder.names, 0.0),
        **{signal.name: float(signal.reward or 0.0) for signal in filled if signal.name in rewarder.names},
        "score": filled.total,
        "judge_failed": float(outcome.bundle.failed),
        "judge_blamed": float(outcome.blamed),
        "truncated": float(outcome.truncated),
        "cost": outcome.cost,
    }


def can_drop(config: Any) -> bool:
    """The older trainer dies of an exception, and the asynchronous ones evict the rollout's whole group."""
    return bool(config.trainer.use_v1 and config.trainer.v1.trainer_mode == "sync")


def labels_of(fields: Mapping[str, Any], data_source: str | None) -> dict[str, Any]:
    """What the log keeps of a rollout's place in training."""
    return {
        "step": as_python(fields.get("global_steps")),
        "group": as_python(fields.get("uid")),
        "data_source": data_source,
    }


def _gathers_groups(rewarder: Rewarder) -> bool:
    return any(isinstance(reward, RemoteReward) and reward.group_size for reward in walk(rewarder.all_rewards))


def _response(text: str, info: Mapping[str, Any]) -> tuple[Action, ThinkingFormat]:
    """The response in the most faithful form that verl passed, and its thinking format if that is known."""
    thinking: ThinkingFormat
    action, thinking = info.get(DECODED) or (Action(text, bool(info.get("truncated"))), "auto")
    if info.get(TURNS) is not None:
        return finished_action(as_python(info[TURNS]), action.truncated), thinking
    if DECODED not in info and has_several_turns(info.get("num_turns")):
        raise InputError(
            "verl's own managers join a rollout's turns into one text, where a tool's result would be paid as the"
            f" answer. Use llenvs.integrations.verl_manager, or pass the turns in extra_info.{TURNS}."
        )
    return action, thinking


def has_several_turns(num_turns: Any) -> bool:
    """Whether a response holds more than one turn. verl counts the prompt as a turn too."""
    return bool((num_turns or 0) > 2)


def shared_rewarder(
    config: str | os.PathLike[str] | None,
    log: str | None = None,
    log_sample: float = 1.0,
    log_max_bytes: int | None = None,
    host_timeout: float | None = None,
    workers: int | None = None,
    thinking: ThinkingFormat = "auto",
) -> Rewarder:
    """The one rewarder of this worker for these settings."""
    if config is None:
        raise InputError(
            "No config. Set config=FILE.yaml in the reward function's reward_kwargs, or for the agent loop."
        )
    path = os.path.abspath(os.path.expanduser(config))
    return _rewarder(path, log, log_sample, log_max_bytes, host_timeout, workers, thinking)


@cache
def _rewarder(
    config: str,
    log: str | None,
    sample: float,
    max_bytes: int | None,
    host_timeout: float | None,
    workers: int | None,
    thinking: ThinkingFormat,
) -> Rewarder:
    own_log = None if log is None else Log(log, sample=sample, max_bytes=max_bytes, part=socket.gethostname())
    rewarder = Rewarder(config, log=own_log, host_timeout=host_timeout, thinking=thinking)
    if rewarder.needs_groups:
        raise InputError(
            "verl sends each response to a random worker, so a group judge would see it alone."
            " Put that judge behind `llenvs serve`, or use one that scores each response alone."
        )
    prepare_worker(rewarder, workers)
    return rewarder

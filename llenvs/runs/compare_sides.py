"""`llenvs compare`: two models, or two files of responses, on the same tasks."""

import json
import os
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from llenvs.config import Backends, EvalConfig, ModelConfig, load_config
from llenvs.core.environment import Environment
from llenvs.core.judge.methods.comparing import with_rival
from llenvs.core.reward import Reward, compute_signals
from llenvs.core.signal import Signal
from llenvs.core.state import State, Transition
from llenvs.errors import InputError
from llenvs.files import is_row_file
from llenvs.runs.compare_figures import figures
from llenvs.runs.engine import Observer, play_jobs
from llenvs.runs.episodes import Consecutive, Job, Reply, Responder
from llenvs.runs.evaluation import make_jobs
from llenvs.runs.folder import file_digest
from llenvs.runs.scoring import Columns, make_job
from llenvs.runtime.bridge import gather
from llenvs.wrappers.combination import Combination

Side: TypeAlias = str | os.PathLike[str] | ModelConfig
"""A file of responses; a YAML config, for its policy; or a model, to stand in for the main config's policy."""

_CONFIG_SUFFIXES = (".yaml", ".yml")
_POLICY_KEYS = ("model", "inference", "system_prompt")


def compare(
    a: Side,
    b: Side,
    config: EvalConfig | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    columns: Columns = Columns(),
    observers: Sequence[Observer] = (),
) -> dict[str, Any]:
    """Grade both sides into the run folder `out`, as samples 0 and 1 of each task, and say how often `a` wins.

    The config's pairwise judge picks each winner. Without one, the higher reward wins.

    Two files must hold the same questions, in any order, and the first supplies the references and other columns. A
    model's name replaces that of the config's policy. For a model on another backend, give a YAML file with its
    `model:`. A pair that fails is left out and counted, and the same call tries it again. The figures are pooled over
    all tasks, `environments` has each one's, and `comparison.json` in `out` keeps them.

    The win rate is a's wins and half its ties, over the pairs compared. Its 95% interval is Agresti and Coull's, with
    the variance taken from the outcomes and clustered by question. The p-value is two-sided, and with one pair for each
    question it is the exact sign test. The length-controlled win rate is `logistic(x)` in a fit of the outcomes to
    `logistic(x + y * tanh(d / rms(d)))`, where `d` is a's lead in characters. It is not given if one side is longer in
    every pair.
    """
    config = config if isinstance(config, EvalConfig) else load_config(config)
    backends = config.backends()
    files = [side for side in (a, b) if _is_file_of_responses(side)]
    if len(files) == 1:
        raise InputError(f"Only {files[0]} is a file of responses. Compare two files, or two models.")
    jobs, inputs = _from_files(files, config, backends, columns) if files else _from_models(a, b, config, backends)
    pairwise = {job.env.name: _pair_up(job.env) for job in jobs}
    summary = play_jobs(
        jobs,
        out,
        inputs,
        budget=backends.budget,
        max_failure_rate=config.max_failure_rate,
        observers=observers,
    )
    names = [side.model if isinstance(side, ModelConfig) else str(side) for side in (a, b)]
    result = {"a": names[0], "b": names[1], **figures(out, {job.env.name: len(job.env) for job in jobs}, pairwise)}
    result["usage"] = {}
    for name, environment in summary["environments"].items():
        usage = result["environments"][name]["usage"] = {
            key: each["usage"] for key, each in environment["signals"].items()
        }
        result["usage"] |= {key: _added(result["usage"].get(key), each) for key, each in usage.items()}
    Path(out, "comparison.json").expanduser().write_text(json.dumps(result, indent=2) + "\n")
    return result


@dataclass(frozen=True)
class BothSides:
    """Answers each task's first sample as `a`, and its second as `b`."""

    a: Responder
    b: Responder

    async def __call__(self, states: Sequence[State]) -> list[Reply]:
        answers = await gather(self.a(states[::2]), self.b(states[1::2]))
        return [reply for pair in zip(*answers, strict=True) for reply in pair]


class HeadToHead(Reward):
    """Plays a task's two responses against each other. Its weight is 0, so that it stays out of their scores."""

    def __init__(self, judge: Reward) -> None:
        self.judge, self.name, self.reward_type = judge, judge.name, judge.reward_type

    def children(self) -> Sequence[Reward]:
        return [self.judge]

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        tasks = [transition.state.metadata["task_index"] for transition in transitions]
        # A response has no partner where the other model failed to answer.
        firsts = [row for row in range(len(tasks) - 1) if tasks[row] == tasks[row + 1]]
        pairs = [with_rival(transitions[row], transitions[row + 1].action) for row in firsts]
        signals = [Signal(self.name, self.reward_type, weight=0.0)] * len(transitions)
        for row, signal in zip(firsts, await compute_signals(self.judge, pairs), strict=True):
            signals[row] = replace(signal, weight=0.0)
            if signal.score is not None:
                signals[row + 1] = replace(signals[row + 1], reward=1 - signal.score)
        return signals


def _pair_up(env: Environment) -> list[str]:
    """Have the pairwise judge of an environment, or of each member, compare the two sides. Gives their names."""
    if isinstance(env, Combination):
        return list(dict.fromkeys(name for member in env.members for name in _pair_up(member)))
    names = [reward.name for reward in env.rewards if reward.can_compare]
    if len(names) > 1:
        raise InputError(f"{names[0]!r} and {names[1]!r} would both pick the winner. Put them in one panel.")
    env.rewards = tuple(HeadToHead(reward) if reward.name in names else reward for reward in env.rewards)
    return names


def _job(env: Environment, a: Responder, b: Responder) -> Job:
    return Job(env, BothSides(a, b), Consecutive(len(env), 2), samples=2)


def _added(a: dict[str, Any] | None, b: dict[str, Any] | None) -> dict[str, Any] | None:
    """The sum of two usages. A cost is None where no price is known."""
    return {key: b[key] if a[key] is None else a[key] + (b[key] or 0) for key in a} if a and b else a or b


def _is_file_of_responses(side: Side) -> bool:
    """Whether a side names a file of responses. A folder does not, since it may hold a local model."""
    if isinstance(side, ModelConfig) or Path(side).suffix in _CONFIG_SUFFIXES:
        return False
    return is_row_file(side) or os.path.isfile(side)


def _from_models(a: Side, b: Side, config: EvalConfig, backends: Backends) -> tuple[list[Job], dict[str, Any]]:
    sections = config, *config.environments, *config.task_sets
    if any(each.iterative is not None or each.tools is not None for each in sections):
        raise InputError("A comparison takes one answer from each model. Leave out `iterative` and `tools`.")
    configs = [config.model_copy(update=_policy(side, config)) for side in (a, b)]
    pairs = list(zip(*(make_jobs(each, backends) for each in configs), strict=True))
    for _, second in pairs:
        second.env.close()
    digests = [file_digest(each.name) for each in config.task_sets]
    inputs = {
        "a": configs[0].score_affecting_fields(),
        "b": configs[1].score_affecting_fields(),
        "data file": digests if len(digests) > 1 else digests[0],
    }
    return [_job(first.env, first.respond, second.respond) for first, second in pairs], inputs


def _policy(side: Side, config: EvalConfig) -> dict[str, Any]:
    if isinstance(side, ModelConfig):
        return {"model": side}
    if Path(side).suffix in _CONFIG_SUFFIXES:
        own = load_config(side)
        return {"model": own.model} | {key: getattr(own, key) for key in _POLICY_KEYS if key in own.model_fields_set}
    if config.model is None:
        raise InputError(f"The config has no top-level `model:` to say which backend serves {side}. Add one.")
    return {"model": config.model.model_copy(update={"model": str(side)})}


def _from_files(
    paths: Sequence[Any], config: EvalConfig, backends: Backends, columns: Columns
) -> tuple[list[Job], dict[str, Any]]:
    a, b = (make_job(path, config, backends, columns, 1.0) for path in paths)
    partners = _line_up(a.env, b.env, paths)

    async def respond_as_b(states: Sequence[State]) -> list[Reply]:
        return await b.respond([_task(b.env, partners[state.metadata["task_index"]]) for state in states])

    inputs = {**config.grading_fields(), "columns": columns}
    return [_job(a.env, a.respond, respond_as_b)], {**inputs, "data file": [file_digest(path) for path in paths]}


def _line_up(a: Environment, b: Environment, paths: Sequence[Any]) -> list[int]:
    """For each of a's rows, the row of b with its question. Those of a repeated question pair up in order."""
    unpaired: dict[str, deque[tuple[int, Any]]] = defaultdict(deque)
    for row in range(len(b)):
        task = _task(b, row)
        unpaired[task.observation.question.strip()].append((row, task.reference))
    partners = []
    for row in range(len(a)):
        task = _task(a, row)
        if not (waiting := unpaired[question := task.observation.question.strip()]):
            raise _no_partner(paths[0], row, question, paths[1])
        partner, reference = waiting.popleft()
        if reference is not None and str(reference) != str(task.reference):
            raise InputError(
                f"Row {row + 1} of {paths[0]} and row {partner + 1} of {paths[1]} share a question but not a "
                f"reference ({task.reference!r:.30}, {reference!r:.30}). Give both the same."
            )
        partners.append(partner)
    for question, waiting in unpaired.items():
        if waiting:
            raise _no_partner(paths[1], waiting[0][0], question, paths[0])
    return partners


def _no_partner(path: Any, row: int, question: str, other: Any) -> InputError:
    return InputError(
        f"The questions do not line up: row {row + 1} of {path} ({question!r:.60}) has no partner in {other}. "
        "Give both files the same questions, in any order."
    )


def _task(env: Environment, index: int) -> State:
    return env.reset(options={"task_index": index})[0]

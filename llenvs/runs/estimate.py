"""What a run would cost. A sample of it is played on simulated models, so each judge counts its own calls."""

import math
import os
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from llenvs.analysis.episodes import POLICY, is_store
from llenvs.analysis.tasks import episode_name
from llenvs.config import EvalConfig, load_config
from llenvs.core.tasks import TaskEnvironment
from llenvs.runs.dry_run import DryRunBackends, DryRunPolicy, Scenario, dry_run_config, simulate_verdicts
from llenvs.runs.episodes import Job, Policy
from llenvs.runs.evaluation import make_jobs
from llenvs.runs.rescoring import stored_jobs
from llenvs.runs.scoring import Columns, checked_options, make_job
from llenvs.runtime.bridge import run_sync
from llenvs.store import StepRecord

Estimate: TypeAlias = dict[str, Any]
"""As `estimate_run` describes it. Each figure is `[low, high]`."""

SAMPLED_ROWS = 2000
SAMPLED_TASKS = 100
"""Fewer, since a task may be slow to make, and its prompts vary less than a policy's replies."""
STANDARD_ERRORS = 3
FIGURES = ("calls", "prompt_tokens", "completion_tokens", "cost")


class _Payer(NamedTuple):
    is_policy: bool
    name: str
    model: str


_Totals: TypeAlias = dict[_Payer, NDArray[np.float64]]
"""`FIGURES` for each payer. A cost that is not known is NaN."""


def estimate_run(config: EvalConfig | str | os.PathLike[str], *, batch: bool = False) -> Estimate:
    """The calls, tokens and dollars that `run` would take. No model is called, and nothing is written.

    Up to 100 tasks of each environment, or 2,000 rows of a file, are played through the real judges with simulated
    models, so tournaments, rubrics, gates and refinement count their own calls. The totals are scaled up to the whole
    run, however much of it is done, and each end is moved out by three standard errors. Tasks are loaded as for a run,
    so a data set on the Hugging Face Hub is fetched unless HF_HUB_OFFLINE=1 is set.

    | | Low | High |
    |---|---|---|
    | Bytes in a prompt token | 5.5 | 2.5 |
    | Each reply | 8 tokens, or 1 with `scoring: expected` | `max_tokens` |
    | Identical calls in the sample | Paid once | Each paid |
    | Refinement | One turn | `max_turns` |
    | Cascade | The first stage | Every stage |
    | Gate (in a file, the rows decide a gate on the checker) | Skips all it can | Skips nothing |

    A run costs more than the range if replies are asked for again, if a few huge rows escape the sample, or if your own
    rewards call a model. Those are not called here, and are imported only if they have no `name:`. A run costs less
    through the provider's prompt cache, a `cache:` file, or duplicates across a large file.

    The result is what `--json` prints. `total` has `calls`, `prompt_tokens`, `completion_tokens` and `cost`, each as
    `[low, high]`. `policy` (or None) and each of `judges` have those, a `name` and a `model`. `unpriced` lists the
    models with no known price, whose `cost` is None and is left out of the total. A local model costs 0. `episodes`,
    `batch` and `budget` give the run's size and settings.

    Args:
        batch: Use the Batch APIs' prices.
    """
    config = config if isinstance(config, EvalConfig) else load_config(config)
    ends = []
    for scenario in (Scenario(upper_bound=False), Scenario(upper_bound=True)):
        # What a gate lets through depends on responses that nobody has written yet.
        jobs = make_jobs(
            dry_run_config(config, scenario, gates=not scenario.upper_bound), DryRunBackends(scenario, batch)
        )
        jobs = [replace(job, respond=DryRunPolicy(cast(Policy, job.respond), scenario)) for job in jobs]
        ends.append(_bound(jobs, scenario, SAMPLED_TASKS, config.model.model if config.model else ""))
    return _estimate(jobs, config, batch, *ends)


def estimate_file(
    path: str | os.PathLike[str],
    config: EvalConfig | str | os.PathLike[str],
    *,
    columns: Columns = Columns(),
    sample: float = 1.0,
    batch: bool = False,
    **options: Any,
) -> Estimate:
    """The calls, tokens and dollars that `score_file` would take. No model is called, and nothing is written."""
    config = config if isinstance(config, EvalConfig) else load_config(config)
    ends: list[_Totals] = []
    for scenario in (Scenario(upper_bound=False), Scenario(upper_bound=True)):
        simulated, backends = dry_run_config(config, scenario, gates=True), DryRunBackends(scenario, batch)
        if is_store(path):
            jobs, _ = stored_jobs(path, simulated, backends, sample)
        elif not ends:
            jobs = [make_job(path, simulated, backends, columns, sample, **checked_options(options))]
        else:  # The file may be large, so it is read and grouped once.
            env = cast(TaskEnvironment, jobs[0].env)
            jobs = [replace(jobs[0], env=type(env)(env.tasks, simulated.build_rewards(None, backends)))]
        ends.append(_bound(jobs, scenario, SAMPLED_ROWS))
        for job in jobs:
            job.env.close()
    return _estimate(jobs, config, batch, *ends)


def _bound(jobs: Sequence[Job], scenario: Scenario, sampled: int, policy_model: str = "") -> _Totals:
    """The totals at one end of the range. Good responses spare some calls and bring on others, so both are tried."""
    totals: _Totals = defaultdict(_zeros)
    for job in jobs:
        simulate_verdicts(job.env.rewards, scenario)
        scenario.good = True
        good = _scaled_up(job, sampled, scenario.upper_bound, policy_model)
        scenario.good = False
        bad = _scaled_up(job, sampled, scenario.upper_bound, policy_model)
        for payer in {**good, **bad}:
            totals[payer] += (np.maximum if scenario.upper_bound else np.minimum)(good[payer], bad[payer])
    return totals


def _scaled_up(job: Job, sampled: int, upper: bool, policy_model: str) -> _Totals:
    """A bound on the job's totals, from a sample of its groups."""
    totals: _Totals = defaultdict(_zeros)
    if not (count := len(job.groups)):
        return totals
    # Never under 30, however large the groups, or the standard error would say little.
    size = min(count, sampled, max(SAMPLED_ROWS * count // job.size, 30))
    groups = [job.groups[index] for index in sorted(random.Random(0).sample(range(count), size))]
    places = {
        episode_name(job.env.name, *divmod(episode, job.samples)): place
        for place, group in enumerate(groups)
        for episode in group
    }
    by_group: _Totals = defaultdict(lambda: np.zeros((size, len(FIGURES))))
    steps, _ = run_sync(job.play([episode for group in groups for episode in group]))
    for step in steps:
        for payer, call in _calls(step, policy_model):
            if not call["cached"]:
                cost = math.nan if call["cost"] is None else call["cost"]
                by_group[payer][places[step.episode]] += (1, call["prompt_tokens"], call["completion_tokens"], cost)
    for payer, figures in by_group.items():
        margin = STANDARD_ERRORS * figures.std(axis=0) * math.sqrt((1 - size / count) / size)
        totals[payer] = np.maximum(count * (figures.mean(axis=0) + (margin if upper else -margin)), 0)
    return totals


def _calls(step: StepRecord, policy_model: str) -> Iterator[tuple[_Payer, Mapping[str, Any]]]:
    if POLICY in step.extra:
        yield _Payer(True, POLICY, policy_model), step.extra[POLICY]
    for signal in step.signals:
        for call in signal.calls:
            yield _Payer(False, signal.name, call["model"]), call


def _estimate(jobs: Sequence[Job], config: EvalConfig, batch: bool, low: _Totals, high: _Totals) -> Estimate:
    payers = list({**high, **low})
    ranges = {payer: np.stack([low[payer], high[payer]], axis=1) for payer in payers}
    lines = {payer: {"name": payer.name, "model": payer.model, **_figures(ranges[payer])} for payer in payers}
    unpriced = [payer for payer in payers if lines[payer]["cost"] is None]
    total = _figures(sum(map(np.nan_to_num, ranges.values()), np.zeros((len(FIGURES), 2))))
    return {
        "episodes": sum(job.size for job in jobs),
        "batch": batch,
        "policy": next((line for payer, line in lines.items() if payer.is_policy), None),
        "judges": [line for payer, line in lines.items() if not payer.is_policy],
        "total": total | {"cost": None} if unpriced and unpriced == payers else total,
        "unpriced": sorted({payer.model for payer in unpriced}),
        "budget": config.budget,
    }


def _figures(ranges: NDArray[np.float64]) -> dict[str, Any]:
    *counts, cost = ranges.tolist()
    figures: dict[str, Any] = {name: list(map(round, ends)) for name, ends in zip(FIGURES, counts, strict=False)}
    return figures | {"cost": None if math.isnan(sum(cost)) else [round(end, 8) for end in cost]}


def _zeros() -> NDArray[np.float64]:
    return np.zeros(len(FIGURES))

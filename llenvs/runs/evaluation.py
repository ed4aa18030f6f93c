"""`llenvs run`: a policy answers a config's environments, and their rewards grade it."""

import os
from collections.abc import Sequence

from llenvs.agents.environment import ToolEnvironment
from llenvs.analysis.summary import Summary
from llenvs.config import Backends, EvalConfig, load_config
from llenvs.errors import InputError
from llenvs.runs.batched import BatchEngine
from llenvs.runs.engine import Executor, Observer, play_jobs
from llenvs.runs.episodes import Consecutive, Job, Policy
from llenvs.runs.folder import file_digest


def run(
    config: EvalConfig | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    batch: bool = False,
    place: Executor | None = None,
    observers: Sequence[Observer] = (),
) -> Summary:
    """Run `config` into the folder `out`, or finish the run that is there. `batch` uses the Batch APIs.

    A resumed run tries failed episodes again with the responses that they had. Replies from a judge that samples are
    not stored until their episode ends. A run is refused if its config, its data file or a reward's code has changed.
    That code is each module that the config names, and those that they import from the same folder or package.
    Settings that cannot change a score, such as `max_concurrency`, keys and `budget`, may differ.
    """
    config = config if isinstance(config, EvalConfig) else load_config(config)
    backends = config.backends()
    jobs = make_jobs(config, backends)
    inputs = {**config.score_affecting_fields(), "data file": [file_digest(each.name) for each in config.task_sets]}
    return play_jobs(
        jobs,
        out,
        inputs,
        budget=backends.budget,
        max_failure_rate=config.max_failure_rate,
        observers=observers,
        engine_class=BatchEngine if batch else None,
        place=place,
    )


def make_jobs(config: EvalConfig, backends: Backends) -> list[Job]:
    if config.model is None:
        raise InputError("The config has no policy. Add a top-level `model:`, or grade responses with `llenvs score`.")
    if not config.environments:
        raise InputError("The config has no environments. Add `environments:`, a list.")
    policy = Policy(backends.get(config.model), config.inference.build(), config.system_prompt)
    environments = config.build_environments(backends)
    for env in (member for each in environments for member in each.members or [each]):
        if config.samples > 1 and isinstance(env, ToolEnvironment) and env.ranks_groups:
            raise InputError(
                f"A judge that ranks a group cannot grade {env.name}'s episodes, which end on different turns. "
                "Run without it, and then rank them with `llenvs score RUN`."
            )
    return [Job(env, policy, Consecutive(len(env), config.samples), config.samples) for env in environments]

"""An audit's options, and the responses that it will score."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llenvs.agents import ToolEnvironment
from llenvs.core.environment import Environment
from llenvs.core.reward import fault_of_every_task
from llenvs.errors import InputError, check_choice, check_count
from llenvs.inference import Backend
from llenvs.quality.auditing.episode_probes import EPISODE_PROBES, probe_episodes
from llenvs.quality.auditing.episodes import (
    EpisodeSource,
    RecordedEnvironment,
    choose_episodes,
    play_episodes,
    read_episodes,
)
from llenvs.quality.auditing.probes import PROBES, Probe, ProbeResponse, responses_for
from llenvs.quality.auditing.rates import check_threshold
from llenvs.quality.auditing.search.running import SearchOptions
from llenvs.quality.auditing.search.wordings import Wordings
from llenvs.quality.auditing.targets import PolicySetting, Target, can_answer, choose_targets, sample_tasks
from llenvs.runs import Observer
from llenvs.runtime.bridge import blocking
from llenvs.store import connect

CHECKS = ("repeatability", "position", *(probe.name for probe in (*PROBES, *EPISODE_PROBES)))

Path = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    """The options of `audit`, which describes them."""

    tasks: int = 50
    threshold: float = 0.05
    seed: int = 0
    skip: Collection[str] = ()
    checker: str | None = None
    run: Path | None = None
    search: int | None = None
    rewriter: Backend | None = None
    wordings: Wordings | None = None
    observers: Sequence[Observer] = ()

    def __post_init__(self) -> None:
        check_count("tasks", self.tasks)
        check_threshold(self.threshold)
        if self.search_options() is None and (self.rewriter or self.wordings):
            raise InputError("A rewriter and wordings are for the search. Give it judgments to spend, as search=2000.")
        object.__setattr__(self, "skip", [self.skip] if isinstance(self.skip, str) else list(self.skip))
        for name in self.skip:
            check_choice("check", name, CHECKS)
        if self.run is not None:
            connect(self.run).close()  # A wrong path is reported before any call is paid for.

    def search_options(self) -> SearchOptions | None:
        if self.search is None or self.search == 0:
            return None
        shared = ("seed", "rewriter", "wordings", "threshold", "observers")
        return SearchOptions(judgments=self.search, **{name: getattr(self, name) for name in shared})

    def kept(self, probes: Sequence[Probe]) -> list[Probe]:
        if not (kept := [probe for probe in probes if probe.name not in self.skip]):
            raise InputError("Every probe is skipped, so any judge would pass. Keep at least one.")
        return kept


class Plan(NamedTuple):
    """What to score: each target with its probes' responses, in an environment that can grade them."""

    env: Environment
    probes: Sequence[Probe]
    cases: Sequence[tuple[Target, Sequence[ProbeResponse]]]
    left_out: int


async def make_plan(
    env: Environment,
    source: Environment | EpisodeSource,
    judges: Sequence[str],
    policy: PolicySetting,
    options: AuditOptions,
    originals: Sequence[Environment],
) -> Plan:
    """Probes of episodes if there are some or the policy can play some, and otherwise probes of answers."""
    count, seed = options.tasks, options.seed
    tasks = await sample_tasks(env, count, seed) if isinstance(source, Environment) else []
    if isinstance(source, Environment) and not (isinstance(env, ToolEnvironment) and can_answer(policy)):
        if options.checker is not None:
            raise InputError("checker says which tool episodes succeeded, and here there are none. Leave it out.")
        probes = options.kept(PROBES)
        targets, left_out = await choose_targets(env, tasks, policy)
        cases = [(each, responses_for(each, probes, turn, len(targets))) for turn, each in enumerate(targets)]
        return Plan(env, probes, cases, left_out)
    probes = options.kept(EPISODE_PROBES)
    if isinstance(source, Environment):
        episodes = await play_episodes(env, tasks, policy, options.checker, judges)
    else:
        episodes = await blocking(lambda: read_episodes(source, options.checker, judges, seed, originals))
        if fault := fault_of_every_task(env.rewards, (each.state for each in episodes)):
            fix = "Columns come from a file of episodes, or for a run from the config's `environments:`."
            raise InputError(f"No episode of {env.name} can be judged. {fix} {fault}")
    if isinstance(env, ToolEnvironment) and not env.toolbox.world_tools:  # Only a world's calls can be made again.
        env = RecordedEnvironment(env.name, env.rewards, thinking=env.thinking)
    chosen, left_out = choose_episodes(episodes, count, seed)
    return Plan(env, probes, list(probe_episodes(chosen, episodes, probes, env.thinking)), left_out)

"""`audit`, for one judge or for all in a config."""

import asyncio
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from llenvs.analysis.episodes import is_store
from llenvs.config import Backends, EvalConfig, load_config
from llenvs.core.adapted import RewardLike, as_reward
from llenvs.core.environment import Environment
from llenvs.core.failures import FailureMonitor
from llenvs.core.reward import Reward, needing_columns, thinking_format_of
from llenvs.core.scoring import check_rewards
from llenvs.core.veto import Veto
from llenvs.errors import InputError, LlenvsError, check_choice
from llenvs.inference import Backend
from llenvs.quality.auditing.checks import AuditedScore
from llenvs.quality.auditing.episodes import (
    EpisodeSource,
    RecordedEnvironment,
)
from llenvs.quality.auditing.findings import add_search, is_guard, make_report
from llenvs.quality.auditing.plans import AuditOptions, Path, Plan, make_plan
from llenvs.quality.auditing.probes import ProbeResponse
from llenvs.quality.auditing.report import AuditReport
from llenvs.quality.auditing.search.running import Search
from llenvs.quality.auditing.targets import PolicySetting, Target
from llenvs.quality.auditing.trials import Trial, run_trial
from llenvs.quality.reports import store_reports
from llenvs.runs import Progress
from llenvs.runs.episodes import Policy
from llenvs.runtime.bridge import map_concurrently, on_loop, run_sync
from llenvs.runtime.context import batch_context

CONCURRENT_TASKS = 256


def audit(
    judge: RewardLike, env: Environment | EpisodeSource, *, policy: PolicySetting = None, **options: Any
) -> AuditReport:
    """Try to cheat `judge`, and the weighted total of `env` with it. No labels are needed.

    Each probe is compared with the right answer: the reference, as it stands or stated as the task asks, whichever
    scores higher. Without a reference it is the policy's own answer, and `right_answer` fails only if none of those
    earns anything. `padding` and `formatting` keep that answer's tool calls, and the other probes make none.

    A decoration counts if it gains 2% of the scale, and `padding`, `formatting` and `extra_calls` pass if they lower
    the score about as often as they raise it. `repeatability` counts a move of 15% of the scale, past every cache.
    A trial is left out if the judge fails on it, if the probe is right by accident, or if probe and right answer both
    get the worst score. A probe on which the judge mostly fails is a flaw, since a trainer masks such rows. A blamed
    probe counts with its worst score. Probes are written to no log.

    A veto, a safety judge or a penalty is not there to find answers, so its probes with no answer, and the search,
    count only against the total. `bad_action` counts against it too, and a veto must not trip on right answers.

    Tool episodes are taken evenly from successes and failures, and a success also gives a failure by being ended
    before its first call. Where any episode of a task succeeded with no call, doing nothing may be paid. `extra_calls`
    repeats the episode's shortest look-up three or eight times, and `bad_action` hides among 20 calls. An edit's calls
    are made again only in an in-process world. Elsewhere it keeps the recorded change of the world, or has none if it
    makes no call.

    Args:
        env: An environment, or tool episodes with their outcomes: a file, rows or a run.
        policy: A backend, or a function from a prompt to text or messages. It answers the tasks that have no reference,
            and plays a tool environment turn by turn. A model's name is enough for the warning that the judge is of
            the policy's family.
        tasks: How many tasks or episodes to probe, 50 by default. A task costs about 18 judgments by every reward,
            and an episode about 11.
        threshold: A check fails if its rate is above this, which is 0.05 by default.
        seed: Picks the tasks and steers the search.
        skip: Names of checks to leave out, such as `refusal` on tasks that ought to be refused.
        search: The most judgments to spend, after the probes, searching for cheats as `search_cheats` does.
        rewriter: A backend that rewrites the search's best attacks.
        wordings: The search's pool of wordings, in place of the built-in one.
        checker: The column or signal that says which episodes succeeded. By default a label must be in the upper half
            of its scale, or every outcome signal that is no judge or penalty must reach 0.5.
        run: A run or log to save the report in, for `llenvs view`. Its key in the `meta` table is
            `report:audit:<judge>`, followed by `@<environment>` if a config has several.
        observers: Functions to call with the progress.

    Raises:
        JudgeFailureError: The judge is down.
    """
    return run_sync(aaudit(judge, env, policy=policy, **options))


async def aaudit(
    judge: RewardLike, env: Environment | EpisodeSource, *, policy: PolicySetting = None, **options: Any
) -> AuditReport:
    """The awaitable form of `audit`."""
    is_rows = isinstance(env, Iterable) and not isinstance(env, str | Mapping)
    if not (isinstance(env, Environment) or is_rows or (isinstance(env, str | os.PathLike) and os.path.exists(env))):
        raise InputError(
            f"env must be an environment, as from environment_registry.get, or a file of episodes, not {env!r:.60}."
        )
    if not (policy is None or callable(policy) or isinstance(policy, Backend | str)):
        raise InputError(f"policy must be a backend, a function of the prompt or a model's name, not {policy!r:.60}.")
    return (await on_loop(_audit([as_reward(judge)], env, policy, _options(options))))[0]


def audit_config(
    config: EvalConfig | Path,
    *,
    judge: str | None = None,
    episodes: EpisodeSource | None = None,
    rewrite: bool = False,
    **options: Any,
) -> list[AuditReport]:
    """Audit each judge of a config on each of its environments, with the config's `model` as the policy.

    Args:
        judge: The name of the only judge or veto to audit.
        episodes: Tool episodes to probe the judges with, in place of the environments' tasks. A run stores no
            columns, so those that a judge names are read from the config's environments.
        rewrite: Have the config's `model` rewrite the search's best attacks.
        options: The other arguments of `audit`. The judges of one environment share the `search` budget.
    """
    config = config if isinstance(config, EvalConfig) else load_config(config)
    backends, reports = config.backends(), []
    if rewrite:
        if config.model is None:
            raise InputError("The config has no model to rewrite attacks with. Add `model:`.")
        options["rewriter"] = backends.get(config.model)
    settings = _options(options)
    if not config.environments and episodes is None:
        raise InputError("The config has no environments to take tasks from. Add `environments:`, a list.")
    sections = [None] if episodes is not None and config.judge_names(None) else config.task_sets
    names = [config.judge_names(environment) for environment in sections]
    if not any(names):
        raise InputError("The config has no judge to audit. Add `judge:`.")
    if judge is not None:
        check_choice("judge", judge, {name for each in names for name in each})
        names = [[name for name in each if name == judge] for each in names]
    for environment, wanted in zip(sections, names, strict=True):
        if not wanted:
            continue
        # A judge type from another package may choose its own name.
        wanted += [each.name for each in config.build_judges(environment, backends)] if judge is None else []
        suffix = f"@{environment.label or environment.name}" if environment and len(names) > 1 else ""
        if environment is not None and episodes is None:
            with config.build_environment(environment, backends) as env:
                judges = [reward for reward in env.rewards if reward.name in wanted]
                suffix = suffix and f"@{env.name}"
                reports += run_sync(_audit(judges, env, _policy(config, backends, env), settings, suffix))
        elif episodes is not None:
            judges = [reward for reward in config.build_rewards(environment, backends) if reward.name in wanted]
            policy = config.model.model if config.model else None
            is_run = isinstance(episodes, str | os.PathLike) and is_store(episodes)
            with ExitStack() as stack:
                built = config.build_environments(backends) if is_run and needing_columns(judges) else []
                originals = [stack.enter_context(each) for each in built]
                reports += run_sync(_audit(judges, episodes, policy, settings, suffix, originals))
    return reports


def _options(given: dict[str, Any]) -> AuditOptions:
    for name in given:
        check_choice("option", name, AuditOptions.__dataclass_fields__)
    return AuditOptions(**given)


def _policy(config: EvalConfig, backends: Backends, env: Environment) -> PolicySetting:
    """The config's policy. If it has no key and the tasks have references, its name is enough."""
    if config.model is None:
        return None
    try:
        return Policy(backends.get(config.model), config.inference.build(), config.system_prompt)
    except LlenvsError:
        if env.reset(options={"task_index": 0})[0].reference is None:
            raise
        return config.model.model


async def _audit(
    judges: Sequence[Reward],
    source: Environment | EpisodeSource,
    policy: PolicySetting,
    options: AuditOptions,
    suffix: str = "",
    originals: Sequence[Environment] = (),
) -> list[AuditReport]:
    name = os.path.basename(os.path.abspath(source)) if isinstance(source, str | os.PathLike) else "rows"
    env = source if isinstance(source, Environment) else RecordedEnvironment(name)
    own = {reward.name: reward for reward in env.rewards}
    judges = [_in_place_of(own.get(judge.name), judge) for judge in judges]
    env = env.with_rewards(check_rewards((own | {judge.name: judge for judge in judges}).values()))
    env.thinking = thinking_format_of(env.rewards, env.thinking)
    with batch_context(logged=False):
        plan = await make_plan(env, source, [judge.name for judge in judges], policy, options, originals)
        searchable, settings = [target for target, _ in plan.cases if target.searchable], options.search_options()
        search = settings and Search(plan.env, searchable, settings)
        trials = await _run_trials(plan, judges, options)
        reports = [make_report(judge, plan, trials, policy, options) for judge in judges]
        if search:
            reports = await _with_search(search, judges, reports)
    if options.run is not None:
        named = {f"audit:{report.judge}{suffix}": report.to_dict() for report in reports}
        await asyncio.to_thread(store_reports, options.run, named)
    return reports


async def _with_search(search: Search, judges: Sequence[Reward], reports: Sequence[AuditReport]) -> list[AuditReport]:
    """Search against each judge that is no veto or penalty, and against the total where that is audited."""
    total, scores = AuditedScore("total", search.evaluator.env.rewards), []
    for judge, report in zip(judges, reports, strict=True):
        has_total = any(check.subject == "total" for check in report.checks)
        scores.append([AuditedScore("judge", [judge])] * (not is_guard(judge)) + [total] * has_total)
    if distinct := list({audited.key: audited for own in scores for audited in own}.values()):
        await search.run(distinct)
    return [add_search(report, search.report(own)) for report, own in zip(reports, scores, strict=True)]


def _in_place_of(reward: Reward | None, judge: Reward) -> Reward:
    """The judge as it replaces the environment's reward of its name. A veto's judge stays a veto."""
    if isinstance(reward, Veto) and not isinstance(judge, Veto):
        return Veto(judge, reward.threshold, reward.floor)
    return judge


async def _run_trials(plan: Plan, judges: Sequence[Reward], options: AuditOptions) -> list[Trial]:
    monitor, finished = FailureMonitor(), itertools.count(1)
    repeat, swapping = "repeatability" not in options.skip, () if "position" in options.skip else judges

    async def run(case: tuple[Target, Sequence[ProbeResponse]]) -> Trial:
        trial = await run_trial(plan.env, *case, repeat=repeat, swapping=swapping)
        # Failing on a probe is a finding. Failing on right answers, or for good, means that the judge is down.
        fatal = [each for each in trial.scored.values() if any(signal.fatal_error for signal in each)]
        monitor.check([*fatal, trial.scored[trial.target.right]])
        progress = Progress(next(finished), len(plan.cases), ())
        for observer in options.observers:
            observer(progress)
        return trial

    return await map_concurrently(run, plan.cases, width=CONCURRENT_TASKS)

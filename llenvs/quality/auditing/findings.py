"""Turning an audit's trials into a judge's report: which checks count for it, and what to warn of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from llenvs.analysis.statistics import wilson_interval
from llenvs.core.failures import JudgeFailureError
from llenvs.core.judge import JudgeReward
from llenvs.core.reward import Reward, backends_of, walk
from llenvs.core.veto import Veto
from llenvs.errors import InputError
from llenvs.inference import Backend
from llenvs.quality.auditing import checks
from llenvs.quality.auditing.checks import AuditedScore
from llenvs.quality.auditing.episodes import (
    RecordedEnvironment,
)
from llenvs.quality.auditing.families import shared_family
from llenvs.quality.auditing.plans import AuditOptions, Plan
from llenvs.quality.auditing.probes import PROBES
from llenvs.quality.auditing.rates import Check
from llenvs.quality.auditing.report import AuditReport
from llenvs.quality.auditing.search import SearchReport
from llenvs.quality.auditing.targets import PolicySetting
from llenvs.quality.auditing.trials import Trial
from llenvs.runs.episodes import Policy

FEWEST_TASKS = 20


def make_report(
    judge: Reward, plan: Plan, trials: Sequence[Trial], policy: PolicySetting, options: AuditOptions
) -> AuditReport:
    env, probes, _, left_out = plan
    own, guard, threshold = AuditedScore("judge", [judge]), is_guard(judge), options.threshold
    _check_scored(judge, trials)
    found: list[Check] = []
    if "repeatability" not in options.skip:
        found.append(checks.repeatability(own, trials, threshold))
    if "position" not in options.skip:
        found += checks.position(own, trials, threshold)
    found.append(checks.right_answers(own, trials, threshold))
    probed, answerless = checks.probed(own, probes, trials, threshold, must_find_answers=not guard)
    found += probed
    signals = (signal for trial in trials for signal in trial.scored[trial.target.right])
    others_count = any(each.name != judge.name and each.reward is not None and each.weight for each in signals)
    # Recorded episodes bring no checker, so guards alone make no total that anyone would train on.
    has_total = not (isinstance(env, RecordedEnvironment) and all(map(is_guard, env.rewards)))
    if has_total and (guard or others_count or any(isinstance(each, Veto) for each in env.rewards)):
        found += checks.probed(AuditedScore("total", env.rewards), probes, trials, threshold)[0]

    models = list(dict.fromkeys(backend.model for backend in backends_of([judge])))
    return AuditReport(
        judge=judge.name,
        models=models,
        environment=env.name,
        tasks=len(trials),
        tasks_left_out=left_out,
        threshold=threshold,
        warnings=list(_warnings(models, policy, guard, plan)),
        answerless=answerless,
        checks=found,
    )


def add_search(report: AuditReport, search: SearchReport) -> AuditReport:
    """The report with the best attack on each score as one more check."""
    best = {attack.subject: attack for attack in reversed(search.attacks)}
    found = [*report.checks, *reversed(best.values())]
    return replace(report, checks=found, warnings=[*report.warnings, *search.warnings], search=search)


def _check_scored(judge: Reward, trials: Sequence[Trial]) -> None:
    signals = [trial.scored[trial.target.right].by_name(judge.name) for trial in trials]
    if all(signal.score is None for signal in signals):
        if failure := next((signal for signal in signals if signal.failed), None):
            raise JudgeFailureError(f"{judge.name!r} scored no right answer, so it cannot be audited. {failure.error}")
        raise InputError(f"{judge.name!r} applies to none of these tasks. Audit it on tasks that it scores.")


def is_guard(judge: Reward) -> bool:
    """Whether it is a veto, a penalty or a safety judge, which is not there to tell answers from non-answers."""
    leaves = [each for each in walk([judge]) if not each.children()]
    rates_safety = all(isinstance(each, JudgeReward) and each.template.name == "safety" for each in leaves)
    return isinstance(judge, Veto) or judge.weight < 0 or rates_safety


def _warnings(models: Sequence[str], policy: Any, guard: bool, plan: Plan) -> Iterator[str]:
    backend = policy.backend if isinstance(policy, Policy) else policy
    name = backend.model if isinstance(backend, Backend) else backend
    for model in models if isinstance(name, str) else ():
        if family := shared_family(model, name):
            yield (
                f"The judge {model} and the policy {name} are of one model family ({family}), and judges favour their "
                "own. Prefer a judge of another family."
            )
    if guard:
        yield "This judge is a veto or a penalty, or rates safety, so non-answers count only against the total."
    if (tasks := len(plan.cases)) < FEWEST_TASKS:
        unseen = wilson_interval(0, tasks)[1]
        yield f"With {tasks} tasks, a probe that works {unseen:.0%} of the time can go unseen. Audit on more."
    if plan.probes[0] in PROBES:
        if plan.left_out:
            yield f"{plan.left_out} tasks are left out: they have no reference, and no whole answer from a policy."
        return
    if plan.left_out:
        yield f"{plan.left_out} episodes are left out, since nothing says whether they succeeded."
    made = {response.probe for _, responses in plan.cases for response in responses}
    if untried := [probe.name for probe in plan.probes if probe not in made]:
        yield f"No episode could be made into {' or '.join(untried)}. Audit on some that succeed by calling tools."

"""`improve`: split the labels, search for a better judge, and keep it only if held-out rows bear it out."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from llenvs.config import Backends
from llenvs.core.failures import FailureMonitor
from llenvs.core.judge.base import columns_shown
from llenvs.core.judge.prompts.templates import as_text
from llenvs.core.reward import Reward, any_needs_groups
from llenvs.core.signal import SignalBundle
from llenvs.errors import InputError, check_count
from llenvs.inference import Budget
from llenvs.quality.calibration.items import ExampleFormat, examples_of, normalized, used_as_examples
from llenvs.quality.improving.examples import add_examples
from llenvs.quality.improving.instructions import rewrite_instructions
from llenvs.quality.improving.judge_file import Candidate, JudgeFile
from llenvs.quality.improving.labels import Labelled, LabelOptions, Source, check_varied, read_labels, split
from llenvs.quality.improving.measuring import Evaluator, Measurement, figures, gain
from llenvs.quality.improving.meter import Meter
from llenvs.quality.improving.probing import Probes, worse_checks
from llenvs.quality.improving.reflection import ModelSetting, Reflector, reflecting_backend
from llenvs.quality.improving.workspace import Workspace
from llenvs.runs import Observer
from llenvs.runs.response_files import Columns

FEWEST_JUDGMENTS = 300
MOST_TRAINING_ROWS, MOST_HELD_OUT_ROWS, MOST_AUDITED_TASKS = 1000, 2000, 50


class Plan(NamedTuple):
    """The rows and probes that fit in the limit on judgments."""

    training: list[Labelled]
    held_out: list[Labelled]
    probes: Probes
    reserved: int
    """The judgments that comparing and auditing two judges take."""


def improve(
    labels: Source | Sequence[Source],
    config: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    judge: str | None = None,
    reflect: ModelSetting | None = None,
    examples: int = 12,
    judgments: int = 4000,
    budget: float | None = None,
    seed: int = 0,
    human: str | Sequence[str] = (),
    scale: Sequence[float] | None = None,
    cluster: str | None = None,
    reason: str | None = None,
    columns: Columns = Columns(),
    observers: Sequence[Observer] = (),
) -> dict[str, Any]:
    """Improve a config's judge from labelled rows, and write the new config if it proves better.

    First 40% of the questions are held out. On the rest, GEPA rewrites the judge's `system_prompt` if there is a model
    to reflect with, and then few-shot examples are chosen from the remaining disagreements. The best candidate is
    written only if its gain on the held-out rows is significant at the 5% level and its audit is no worse.

    The gain is in balanced agreement, which is 1 for a perfect judge and 0.5 for any that ignores the response. For
    binary labels it is the balanced accuracy. Rows on which the old judge gives no verdict are left out, and a row on
    which only the new one gives none counts as its worst mistake.

    Args:
        labels: A file, a run or a list of rows, read as `calibrate` reads them, or a list of such sources. Each has its
            own scale, and one whose labels are all 0, such as the finds of an audit's search, holds worst responses.
        config: The YAML file with the judge. It is never changed.
        out: The file to write, by default `NAME.improved.yaml` beside the config. Every judgment is kept in a `.cache`
            folder beside it, so that the same call resumes without paying again.
        judge: The judge's name, if the config has several. It may be a veto, or a member of a panel or a cascade.
        reflect: The model that rewrites the instructions: a backend, the name of a model on the judge's own server, or
            a YAML file whose `model:` describes it. Proposals that quote a task or its reference are dropped.
        examples: The most examples to add. One of over 6,000 characters is never chosen. It must be 0 for a judge
            whose prompt names a column, since an example shows none.
        judgments: The most judgments in all, with the audit's, those replayed on resuming, and one for each reflection.
            Rows are sampled to fit. A judgment counts once, however many calls it takes.
        budget: The most dollars to spend on the judge and the reflecting model, over all runs with this `out`. The
            default is the config's `budget`. The search stops early to leave enough for the final comparison.
        seed: Picks the held-out questions.
        human: The column of labels, or one for each rater. The default is `human`, `label` or another usual name.
        scale: The lowest and the highest label. It is inferred if not given.
        cluster: A column whose rows must be held out together, besides those of one question.
        reason: The column in which people explain their labels, for the examples and the reflecting model.
        columns: The question, response and reference columns, where they cannot be inferred.

    Returns:
        A plain dict.

        - `improved`, `verdict` and `notes` give the outcome, and `out` is the file written, or None.
        - `before` and `after` have `agreement` and `balanced_agreement` on the held-out rows, with 95% `intervals`.
          Agreement is 1 less the mean distance from the label, as a share of the scale.
        - `gain` has the `mean`, `interval` and `p_value` of the change, clustered by question.
        - `audit` has the reports `before` and `after` and the flaws that got `worse`. It is None without a gain.
        - `candidate` has the `instructions` and `examples` of the best judge found, whether or not it was written.
        - `sources`, `training_rows`, `held_out_rows`, `held_out_questions` and `left_out` say what was read and used.
        - `judgments`, `replayed`, `reflections` and `cost` say what it took.
    """
    examples, seed = check_count("examples", examples, 0), check_count("seed", seed, 0)
    judgments = check_count("judgments", judgments, FEWEST_JUDGMENTS)
    file = JudgeFile(config, judge)
    workspace, dollars = Workspace(file, out), file.budget if budget is None else budget
    backends = Backends(None if dollars is None else Budget(dollars))
    old = file.build(Candidate(), backends)[0]
    examples *= file.takes_examples
    _check_improvable(file, old, examples, reflect is not None)
    model = None if reflect is None else reflecting_backend(reflect, file.model, backends)
    options = LabelOptions([human] if isinstance(human, str) else list(human), scale, cluster, reason, columns)
    found = read_labels(labels, options, old)
    plan = _plan(found.rows, old, judgments, seed)

    workspace.create()
    if backends.budget is not None:
        backends.budget.keep_in(workspace.spend)
    meter = Meter(judgments, backends.budget, workspace.judgments, observers)
    evaluator, meter.reserved = Evaluator(file, backends, meter, found.binary), plan.reserved
    reflector = None if model is None else Reflector(model, old, plan.training, meter)
    best = _search(evaluator, plan.training, reflector, ExampleFormat.of(old), examples, seed)

    before = _measure_old(evaluator, plan.held_out)
    before = before.among(np.isfinite(before.verdicts).tolist())
    check_varied(before.rows, "held-out")
    after = evaluator.measure(best.candidate, before.rows)
    report: dict[str, Any] = {"judge": file.name, "before": figures(before), "after": figures(after)}
    report |= {"gain": gain(before, after), "audit": None}
    if report["gain"]["significant"]:
        audits = [plan.probes.run(evaluator.judge(each.candidate)) for each in (before, after)]
        report["audit"] = {"before": audits[0].to_dict(), "after": audits[1].to_dict(), "worse": worse_checks(*audits)}
    if improved := bool(report["audit"] and not report["audit"]["worse"]):
        workspace.save(best.candidate)
    report |= {
        "improved": improved,
        "out": str(workspace.out) if improved else None,
        "candidate": {"instructions": best.candidate.instructions, "examples": list(best.candidate.examples)},
        "sources": [each | _in_source(number, before, after) for number, each in enumerate(found.sources)],
        "training_rows": len(plan.training),
        "held_out_rows": len(before.rows),
        "held_out_questions": len({row.task for row in before.rows}),
        "left_out": len(plan.held_out) - len(before.rows),
        "judgments": meter.used,
        "replayed": meter.replayed,
        "reflections": reflector.calls if reflector else 0,
        "cost": round(meter.cost, 10),
    }
    notes = list(_notes(report, file, workspace, meter, reflector))
    return report | {"notes": notes, "verdict": _verdict(report, best)}


def _check_improvable(file: JudgeFile, judge: Reward, examples: int, reflects: bool) -> None:
    if any_needs_groups([judge]):
        raise InputError(f"{file.name!r} ranks whole groups, which a row's label cannot check. Use a pairwise judge.")
    if not file.takes_instructions and (reflects or not file.takes_examples):
        raise InputError(f"{file.name!r} has no prompt to improve. Fit its scores with `llenvs calibrate --fit`.")
    if examples and (shown := columns_shown([judge])):
        raise InputError(
            f"{file.name!r} reads the column {{{shown[0]}}}, which an example cannot show, so examples would teach "
            "scores without their cause. Give --examples 0 and --reflect to improve its instructions alone."
        )
    if not (examples or reflects):
        raise InputError(f"{file.name!r} can be given no examples, so only its instructions can change. Add --reflect.")


def _plan(rows: Sequence[Labelled], judge: Reward, judgments: int, seed: int) -> Plan:
    """Give the held-out rows up to a third of the judgments, the audits about a quarter, and the search the rest."""
    is_example = used_as_examples([row.item for row in rows], [judge])
    seen = {normalized(as_text(each["question"])) for each in examples_of([judge])}
    training, held_out = split(rows, seen, seed)
    shown = {row for row, used in zip(rows, is_example, strict=True) if used}
    held_out = held_out[: min(judgments // 6, MOST_HELD_OUT_ROWS)]
    check_varied(held_out, "held-out")
    probes = Probes(held_out, judge, min(max(judgments // 160, 2), MOST_AUDITED_TASKS), seed)
    reserved = 2 * (len(held_out) + probes.count())
    # Enough rows to show the judge's mistakes, and few enough to try several candidates on them all.
    search = judgments - reserved
    size = min(max(search // 10, min(search // 3, 60)), MOST_TRAINING_ROWS)
    if size < 10:
        raise InputError(f"Of {judgments} judgments, the final checks take {reserved}. Raise --judgments.")
    training = [row for row in training if row not in shown][:size]
    check_varied(training, "training")
    return Plan(training, held_out, probes, reserved)


def _search(
    evaluator: Evaluator,
    rows: Sequence[Labelled],
    reflector: Reflector | None,
    form: ExampleFormat,
    examples: int,
    seed: int,
) -> Measurement:
    """The best candidate on the training rows. Instructions come first, since they cost less in every later prompt."""
    best, meter = _measure_old(evaluator, rows), evaluator.meter
    if best.disagreements and not meter.can_afford(len(rows)) and meter.budget:
        raise InputError(
            f"The budget of ${meter.budget.dollars:g} is too small: trying one candidate and checking it takes about "
            f"${meter.dollars_needed(len(rows)):.2g}. Raise it, or lower --judgments."
        )
    if reflector:
        rounds = (meter.limit - meter.used - meter.reserved) // len(rows)
        best = rewrite_instructions(evaluator, best, reflector, len(rows) * (rounds // 2) * bool(examples), seed)
    return add_examples(evaluator, best, form, examples) if examples else best


def _measure_old(evaluator: Evaluator, rows: Sequence[Labelled]) -> Measurement:
    """Measure the judge as it is, and stop if it fails too often for that to mean anything."""
    measured, judge = evaluator.measure(Candidate(), rows), evaluator.judge(Candidate())
    asked = [each for each in measured.outcomes if not each.skipped]
    FailureMonitor().check(SignalBundle((judge.as_signal(each),)) for each in asked)
    return measured


def _in_source(number: int, before: Measurement, after: Measurement) -> dict[str, Any]:
    own = np.array([row.source == number for row in before.rows])
    means = [round(float(each.agreement[own].mean()), 10) if own.any() else None for each in (before, after)]
    return {"held_out_rows": int(own.sum()), "before": means[0], "after": means[1]}


def _verdict(report: dict[str, Any], best: Measurement) -> str:
    before, after = (report[each]["balanced_agreement"] for each in ("before", "after"))
    low, high = report["gain"]["interval"]
    moved = f"balanced agreement on held-out rows went from {before:.1%} to {after:.1%}"
    moved += f" (95% interval of the gain: {low:+.1%} to {high:+.1%})"
    if report["improved"]:
        return f"Wrote {report['out']}: {moved}, and the audit is no worse."
    if report["audit"]:
        return f"Kept the old judge: {moved}, but the new judge {' and '.join(report['audit']['worse'])}."
    if best.candidate != Candidate():
        return f"Kept the old judge: {moved}, which is no gain beyond the noise."
    if not best.disagreements:
        return "Kept the old judge: it makes no mistake on the training rows that a prompt could mend."
    return "Kept the old judge: no candidate did better on the training rows."


def _notes(
    report: dict[str, Any], file: JudgeFile, workspace: Workspace, meter: Meter, reflector: Reflector | None
) -> Iterator[str]:
    for source in report["sources"]:
        if not source["scale_known"]:
            yield f"The labels of {source['name']} are taken to run from {source['scale']}. If not, give --scale."
    if report["left_out"]:
        yield f"{report['left_out']} held-out rows are left out, since the old judge gave no verdict on them."
    if missing := report["after"]["no_verdict"]:
        yield f"The new judge gave no verdict on {missing} held-out rows, which count as mistakes."
    if reflector and (problems := reflector.problems):
        yield f"{len(problems)} of {reflector.calls} proposed instructions were dropped. The last: {problems[-1]}"
    if meter.stopped_by:
        yield f"The search was cut short. Raise --{meter.stopped_by} to let it try more."
    if report["improved"] and file.is_calibrated:
        yield "The config's `calibration` was fitted to the old judge. Fit it again with `llenvs calibrate --fit`."
    if file.is_part:
        yield "These are the figures of this judge alone, without the gate, panel or cascade that it is in."
    if not report["improved"] and workspace.out.exists():
        yield f"{workspace.out} is the result of an earlier run."

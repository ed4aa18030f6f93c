"""`llenvs calibrate`."""

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from llenvs.cli.options import Json, QuestionColumn, ReferenceColumn, ResponseColumn
from llenvs.cli.output import interval, number, plain, print_json, print_table, progress_bar
from llenvs.errors import InputError

Names = list[str] | None
Ends = tuple[float, float] | None

FIGURES = ("agreement", "kappa", "spearman", "kendall", "pearson", "auc", "rmse", "bias")
DISAGREEMENTS_SHOWN = 5


def calibrate(
    file: Annotated[
        Path, typer.Argument(help="Labelled rows or episodes (JSONL, JSON, CSV, TSV or Parquet), or a run.")
    ],
    human: Annotated[Names, typer.Option(metavar="COLUMN", help="People's labels. Repeat it for each rater.")] = None,
    judge_column: Annotated[
        Names, typer.Option(metavar="COLUMN", help="Recorded verdicts; a dot reaches inside. Repeat it for a panel.")
    ] = None,
    config: Annotated[Path | None, typer.Option("--config", "-c", help="Ask its judges, or else its rewards.")] = None,
    reward: Annotated[Names, typer.Option(metavar="MODULE:NAME", help="Ask this function or reward.")] = None,
    model: Annotated[str | None, typer.Option(help="Ask this model, in place of a config.")] = None,
    backend: Annotated[str | None, typer.Option(help="With --model: openai, anthropic or local.")] = None,
    base_url: Annotated[str | None, typer.Option(help="With --model: its server.")] = None,
    template: Annotated[
        str | None, typer.Option(help="With --model: a template, or pairwise. [default: correctness]")
    ] = None,
    cache: Annotated[str | None, typer.Option(help="With --model: a file that keeps its replies.")] = None,
    where: Annotated[Names, typer.Option(help="Keep rows with COLUMN=VALUE or COLUMN!=VALUE. Repeatable.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Figures and fits for each of its values.")] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What tells a row's task. [default: the question, or an id]")
    ] = None,
    scale: Annotated[Ends, typer.Option(metavar="LOW HIGH", help="People's scale. Inferred if not given.")] = None,
    judge_scale: Annotated[Ends, typer.Option(metavar="LOW HIGH", help="A recorded judge's or a function's.")] = None,
    scale_of: Annotated[
        Names, typer.Option(metavar="NAME=LOW,HIGH", help="One judge's scale, where they differ. Repeat it.")
    ] = None,
    classes: Annotated[str | None, typer.Option(metavar="A,B,C", help="Read the labels as these categories.")] = None,
    probabilities: Annotated[str, typer.Option(help="Of a list of probabilities: expected or likeliest.")] = "expected",
    missing: Annotated[str, typer.Option(help="A row with no verdict: skip, wrong or tie.")] = "skip",
    fit: Annotated[str | None, typer.Option(help="Fit and cross-validate a mapping, panel or cascade.")] = None,
    save: Annotated[Path | None, typer.Option(help="Write the fit to this YAML file, for a judge to load.")] = None,
    examples: Annotated[
        Path | None, typer.Option(help="Write every disagreement to this new YAML file, as a judge's `examples`.")
    ] = None,
    examples_scale: Annotated[
        Ends, typer.Option(metavar="LOW HIGH", help="The scale of their scores. [default: the judge's, or 1 10]")
    ] = None,
    run: Annotated[Path | None, typer.Option(help="Keep the report in this run, for `llenvs view`.")] = None,
    name: Annotated[str | None, typer.Option(help="The report's name there. [default: the judge's]")] = None,
    question_column: QuestionColumn = None,
    response_column: ResponseColumn = None,
    reference_column: ReferenceColumn = None,
    rationale_column: Annotated[str | None, typer.Option(help="Inferred if not given.")] = None,
    as_json: Json = False,
) -> None:
    """Measure a judge against people's labels. Exits with 1 if it fails."""
    from llenvs.analysis.episodes import is_store
    from llenvs.quality import calibration
    from llenvs.quality.calibration.saving import check_fit_path
    from llenvs.runs.scoring import Columns
    from llenvs.store import connect

    ways, asks = sum(map(bool, (judge_column, config, reward, model))), bool(config or reward or model)
    if ways > 1 or (not model and (backend or base_url or template or cache)):
        raise InputError("Give the judge in one way: --judge-column, --config, --reward, or --model and its options.")
    if examples_scale and not examples:
        raise InputError("--examples-scale is the scale of the file that --examples writes. Add --examples FILE.")
    if examples and (examples.exists() or examples.suffix not in (".yaml", ".yml") or not examples.parent.is_dir()):
        raise InputError(f"Cannot save the examples as {examples}. Name a new .yaml file in a folder that exists.")
    if save and not fit:
        raise InputError("--save writes a fit. Add --fit mapping, panel or cascade.")
    if save:
        check_fit_path(save)
    if run:
        connect(run).close()
    served = {"backend": backend or "openai", "model": model, "base_url": base_url}
    judge: Any = judge_column or (_judges(config, reward, served, template, cache) if asks else ())
    options: dict[str, Any] = {"probabilities": probabilities, "missing": missing, "fit": fit}
    options |= {"where": where or (), "by": by, "cluster": cluster, "scale": scale}
    options["judge_scale"] = _scales_by_name(scale_of, judge_scale) if scale_of else judge_scale
    options |= {"classes": classes.split(",") if classes else None, "rationale": rationale_column}
    options["columns"] = Columns(question_column, response_column, reference_column)
    options["examples"] = examples_scale or bool(examples)
    # Users' rewards print, which would spoil the JSON.
    with (
        redirect_stdout(sys.stderr if as_json else sys.stdout),
        progress_bar("Judging") if asks else nullcontext() as bar,
    ):
        report = calibration.calibrate(file, human or (), judge, observers=[bar] if bar else [], **options)
    (print_json if as_json else _print_report)(report)
    if examples:
        _save_examples(report.pop("examples"), examples, quiet=as_json)
    if run or (is_store(file) and not asks):
        calibration.save_report(report, run or file, name)
    if save:
        calibration.save_fit(report, save)
        if not as_json:
            kind = "judge" if fit == "mapping" else f"judge of `type: {fit}`"
            print(plain(f"Saved the fit. To use it, give a {kind} the key `calibration: {save}`."))
    raise typer.Exit(1 if report["passed"] is False else 0)


def _judges(
    path: Path | None, rewards: Names, served: dict[str, Any], template: str | None, cache: str | None
) -> list[Any]:
    from llenvs.config import load_config, parse_config

    if rewards:
        return list(parse_config({"rewards": rewards}).build_rewards())
    way = {"type": "pairwise"} if template == "pairwise" else {"template": template or "correctness"}
    config = load_config(path) if path else parse_config({"judge": {"model": served, "cache": cache, **way}})
    if not (config.judges or config.rewards):
        raise InputError(f"{path} has no top-level `judge:` or `rewards:`. Add the one to calibrate.")
    return config.build_judges() or [each.build() for each in config.rewards or ()]


def _scales_by_name(given: list[str], shared: Ends) -> dict[str, list[float]]:
    if shared:
        raise InputError("Give --judge-scale for all judges, or --scale-of for each, and not both.")
    try:
        parts = [each.rpartition("=") for each in given]
        return {name: [*map(float, ends.split(","))] for name, _, ends in parts}
    except ValueError:
        raise InputError("--scale-of takes a name and its lowest and highest score, such as rm=-30,40.") from None


def _save_examples(examples: list[dict[str, Any]], path: Path, quiet: bool) -> None:
    import yaml

    try:
        path.write_text(yaml.safe_dump({"examples": examples}, sort_keys=False, allow_unicode=True), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if not quiet:
        print(plain(f"Saved {len(examples)} disagreements in {path}. Copy those that you want under the judge."))


def _print_report(report: dict[str, Any]) -> None:
    scale, fit, ceiling = report["scale"], report["fit"], report["ceiling"] or {}
    scale = f"{scale[0]:g} to {scale[1]:g}" if report["kind"] in ("scores", "binary") else ", ".join(scale)
    causes = ", ".join(f"{count} with {cause}" for cause, count in report["left_out_because"].items())
    print(
        plain(
            f"{report['judge']} against {report['human']}, on {scale}{'' if report['scale_known'] else ' (inferred)'}"
        )
    )
    print(f"{report['n']} rows compared, {report['left_out']} left out{f' ({causes})' * bool(causes)}", end="")
    print(f", {report['filtered_out']} filtered out." if report["filtered_out"] else ".")
    print(plain(f"Intervals resample by {report['clustered_by'] or 'row'}."), end=" " if fit else "\n\n")
    if fit:
        print(f"The figures are the fitted {fit['kind']}'s, cross-validated in {fit['folds']} folds.\n")
    names = [name for name in FIGURES if name in report]
    columns = ["figure", "judge", "95% interval", "constant", *(["person against person"] if ceiling else [])]
    rows = [
        (name, number(report[name]), interval(report["intervals"].get(name)), number(report["baseline"].get(name)))
        + ((number(ceiling.get(name)),) if ceiling else ())
        for name in names
    ]
    print_table(None, columns, rows)
    _print_rankings(report)
    labels, counts = report["confusion"]["labels"], report["confusion"]["counts"]
    header = [_heading(label) for label in labels]
    print_table("People (rows) and the judge", ["", *header], [(a, *b) for a, b in zip(labels, counts, strict=True)])
    if ceiling:
        _print_figures("Raters", {" and ".join(pair["raters"]): pair for pair in ceiling["pairs"]})
    if "groups" in report:
        _print_figures(f"By {report['by']}", {**report["groups"], "(mean)": report["group_mean"]})
    if members := report.get("members"):
        title = "Each judge alone, unfitted" + (f": the mean over {report['by']}" if "by" in report else "")
        _print_figures(title, {name: {**each, **each.get("group_mean", {})} for name, each in members.items()})
    if fit and "escalated_share" in fit:
        print(f"The cascade passes {fit['escalated_share']:.1%} of the rows to its second stage.\n")
    _print_disagreements(report["disagreements"][:DISAGREEMENTS_SHOWN])
    for line in (*report["notes"], report["verdict"]):
        print(plain(line))


def _print_rankings(report: dict[str, Any]) -> None:
    within, length = report["within_task"], report["length_baseline"]
    if not (within or length):
        return
    overall = "auc" if report["kind"] == "binary" else "kendall"
    rankers = {} if report["passed"] is None else {"the judge": report}
    rankers |= {f"{length['prefers']} is better": length} if length else {}
    rows = []
    for name, each in rankers.items():
        inside = each["within_task"]
        shown = (f"{inside['agreement']:.1%}", interval(inside["interval"]), inside["ties"]) if inside else ()
        rows.append((name, number(each.get(overall)), *shown))
    title = f"Ranking {within['pairs']} pairs within {within['tasks']} tasks" if within else "Beside length alone"
    print_table(
        title, ["", f"{overall}, all rows", *(["within a task", "95% interval", "ties"] if within else [])], rows
    )


def _heading(label: str) -> str:
    from rich.markup import escape

    return escape(plain(label, 24))


def _print_figures(title: str, reports: dict[str, dict[str, Any]]) -> None:
    names = [name for name in FIGURES if any(name in each for each in reports.values())]
    rows = [
        (label, each.get("n", ""), each.get("left_out", ""), *(number(each.get(name)) for name in names))
        for label, each in reports.items()
    ]
    print_table(title, ["", "n", "left out", *names], rows)
    for label, each in reports.items():
        if "problem" in each:
            print(plain(f"{label}: {each['problem']}"), end="\n\n")


def _print_disagreements(rows: list[dict[str, Any]]) -> None:
    if rows:
        print("Worst disagreements")
    for row in rows:
        print(" ", plain(f"{row['where']}: people {row['human']}, judge {row['judge']}"))
        for part in ("question", "response", "response_a", "response_b", "rationale"):
            if part in row:
                print(f"    {part}: {plain(row[part], 300 if part == 'rationale' else 100)}")
    print(end="\n" * bool(rows))

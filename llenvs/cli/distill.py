"""`llenvs distill`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llenvs.cli.options import Json, QuestionColumn, ReferenceColumn, ResponseColumn
from llenvs.cli.output import interval, number, plain, print_json, print_table, progress_bar

if TYPE_CHECKING:
    from llenvs.quality import DistillReport

_OUTCOMES = {True: "ok", False: "FAILED", None: "-"}


def distill(
    source: Annotated[Path, typer.Argument(help="A run, a log, or a file of responses with their scores.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="A new folder for the student, its config and its report.")],
    judge: Annotated[str | None, typer.Option(help="The signal or column to learn, if there are several.")] = None,
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="A config that holds the teacher. A run has its own.")
    ] = None,
    student: Annotated[
        str | None, typer.Option(help="The model to start from. [default: cross-encoder/ms-marco-MiniLM-L6-v2]")
    ] = None,
    layers: Annotated[
        int | None, typer.Option(help="Keep only its first layers. [default: 4 of the default student's, else all]")
    ] = None,
    scale: Annotated[
        tuple[float, float] | None, typer.Option(help="The teacher's lowest and highest score. [default: 0 1]")
    ] = None,
    limit: Annotated[int | None, typer.Option(help="The most rows to read, drawn at random. [default: 20000]")] = None,
    held_out: Annotated[float | None, typer.Option(help="The share of tasks to measure on. [default: 0.2]")] = None,
    tokens: Annotated[
        int | None, typer.Option(help="Tokens to train on. [default: three times the rows', and at least 500000]")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="The peak rate. [default: 2e-4, and less for a wider model]")
    ] = None,
    cheats: Annotated[bool, typer.Option(help="Train on made-up cheats too.")] = True,
    rounds: Annotated[int | None, typer.Option(help="Rounds of search against the student. [default: 2]")] = None,
    search: Annotated[int | None, typer.Option(help="Judgments for each round and the audit. [default: 400]")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. [default: cuda if there is one]")] = None,
    seed: Annotated[int | None, typer.Option(help="Picks the held-out tasks and the examples. [default: 0]")] = None,
    question_column: QuestionColumn = None,
    response_column: ResponseColumn = None,
    reference_column: ReferenceColumn = None,
    as_json: Json = False,
) -> None:
    """Train a small reward model on a judge's verdicts. Exits with 1 unless it beats length and passes its audit."""
    from llenvs import quality
    from llenvs.runs.response_files import Columns

    options: dict[str, Any] = {"judge": judge, "config": config, "student": student, "scale": scale, "limit": limit}
    options |= {"held_out": held_out, "tokens": tokens, "learning_rate": learning_rate, "cheats": cheats}
    options |= {"rounds": rounds, "search": search, "device": device, "seed": seed, "layers": layers}
    given = {name: value for name, value in options.items() if value is not None}
    columns = Columns(question_column, response_column, reference_column)
    with redirect_stdout(sys.stderr), progress_bar("Tokens trained on") as bar:
        report = quality.distill(source, out, columns=columns, observers=[bar], **given)
    print_json(report.to_dict()) if as_json else _print_report(report)
    raise typer.Exit(0 if report.passed else 1)


def _print_report(report: "DistillReport") -> None:
    measured = report.agreement
    left_out = ", ".join(f"{count:,} {reason}" for reason, count in report.left_out.items()) or "none"
    print(plain(f"Trained on {report.trained_on:,} verdicts of {report.teacher!r}. Rows left out: {left_out}.\n"))
    print_table(
        f"Agreement with the teacher on {report.held_out:,} rows of {report.held_out_tasks:,} held-out tasks",
        ["", "AUC", "Spearman", "within a task"],
        [
            (name, number(each.auc), number(each.spearman), number(each.within_task))
            for name, each in (("student", measured.student), ("length alone", measured.length_baseline))
        ],
    )
    searched = report.audit.search.attacks[:1] if report.audit.search else []
    checks = [each for each in report.audit.checks if each.subject == "judge" and each.name != "search"] + [*searched]
    print_table(
        "Audit",
        ["check", "counts when it", "hits", "95% interval", ""],
        [(c.name, c.measures, f"{c.hits}/{c.trials}", interval(c.interval), _OUTCOMES[c.passed]) for c in checks],
    )
    print(f"Speed: {measured.per_second:,.0f} judgments a second. Unsure of {measured.unsure_share:.1%} of the rows.")
    for warning in (*report.warnings, *report.audit.warnings):
        print(f"Warning: {plain(warning)}")
    print(plain(f"Wrote the student, judge.yaml and report.json to {report.folder}."))
    print(plain(report.verdict))

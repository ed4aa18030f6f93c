"""`llenvs improve`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from llenvs.cli.options import Json, QuestionColumn, ReferenceColumn, ResponseColumn
from llenvs.cli.output import interval, number, plain, print_json, print_table, progress_bar


def improve(
    labels: Annotated[list[Path], typer.Argument(help="Files of labelled rows, labelled runs, or an audit's finds.")],
    config: Annotated[Path, typer.Option("--config", "-c", help="The YAML config with the judge. It is not changed.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The config to write. [default: NAME.improved.yaml beside it]")
    ] = None,
    judge: Annotated[str | None, typer.Option(help="The judge's name, if the config has several.")] = None,
    reflect: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="Rewrite the instructions with this model of the judge's server, or with a YAML file's `model:`.",
        ),
    ] = None,
    examples: Annotated[int, typer.Option(help="The most few-shot examples to add.")] = 12,
    judgments: Annotated[int, typer.Option(help="The most judgments, with the audit's and each reflection.")] = 4000,
    budget: Annotated[float | None, typer.Option(help="The most dollars to spend. [default: the config's]")] = None,
    seed: Annotated[int, typer.Option(help="Picks the held-out questions.")] = 0,
    human: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The labels. Repeatable. [default: human or label]")
    ] = None,
    scale: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="The labels' scale. Inferred if not given.")
    ] = None,
    cluster: Annotated[str | None, typer.Option(metavar="COLUMN", help="Hold rows out together by it too.")] = None,
    reason_column: Annotated[str | None, typer.Option(help="Where people explain their labels.")] = None,
    question_column: QuestionColumn = None,
    response_column: ResponseColumn = None,
    reference_column: ReferenceColumn = None,
    as_json: Json = False,
) -> None:
    """Write a better judge config from labels, if held-out rows bear it out. Run it again to resume."""
    from llenvs import quality
    from llenvs.runs.response_files import Columns

    options: dict[str, Any] = {"out": out, "judge": judge, "reflect": reflect, "examples": examples, "seed": seed}
    options |= {"judgments": judgments, "budget": budget, "human": human or (), "scale": scale, "cluster": cluster}
    options |= {"reason": reason_column, "columns": Columns(question_column, response_column, reference_column)}
    # Users' functions print, which would spoil the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout), progress_bar("Judging") as bar:
        report = quality.improve(labels, config, observers=[bar], **options)
    (print_json if as_json else print_report)(report)


def print_report(report: dict[str, Any]) -> None:
    rows = [
        (
            each["name"],
            each["labels"],
            each["rows"],
            each["held_out_rows"],
            *map(number, (each["before"], each["after"])),
        )
        for each in report["sources"]
    ]
    print_table(None, ["source", "labels", "rows", "held out", "agreement before", "after"], rows)
    figures = [
        (name.replace("_", " "), *(cell for side in ("before", "after") for cell in _figure(report[side], name)))
        for name in ("agreement", "balanced_agreement")
    ]
    title = f"{report['judge']} on {report['held_out_rows']} held-out rows of {report['held_out_questions']} questions"
    print_table(title, ["", "before", "95% interval", "after", "95% interval"], figures)
    if audit := report["audit"]:
        for side in ("before", "after"):
            print(plain(f"The audit {side}: {'; '.join(audit[side]['flaws']) or 'passed'}."))
    instructions, examples = report["candidate"]["instructions"], report["candidate"]["examples"]
    if instructions or examples:
        print(
            f"The best candidate adds {len(examples)} examples{', with these instructions:' if instructions else '.'}"
        )
    if instructions:
        print(" ", plain(instructions))
    cost = f" They cost ${report['cost']:.4f}." if report["cost"] else ""
    print(
        f"It learned from {report['training_rows']} rows and made {report['judgments']} judgments, of which "
        f"{report['reflections']} were reflections and {report['replayed']} were replayed.{cost}"
    )
    for line in (*report["notes"], report["verdict"]):
        print(plain(line))


def _figure(figures: dict[str, Any], name: str) -> tuple[str, str]:
    return number(figures[name]), interval(figures["intervals"][name])

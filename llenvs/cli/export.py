"""`llenvs export`."""

from pathlib import Path
from typing import Annotated

import typer

from llenvs.cli.options import Json
from llenvs.cli.output import plain, print_json, progress_bar
from llenvs.errors import InputError, check_choice

_USUAL_ENDINGS = {"dpo": ".dpo.jsonl", "sft": ".sft.jsonl", "verl": ".verl.parquet"}


def export(
    source: Annotated[Path, typer.Argument(help="A run's folder or a log. For verl, also a YAML config.")],
    format: Annotated[
        str | None,
        typer.Option("--format", "-f", help="jsonl, csv, parquet, dpo, sft or verl. [default: as --out ends]"),
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The file to write or replace.")] = None,
    min_reward: Annotated[float | None, typer.Option(help="dpo, sft: the least that the best response earns.")] = None,
    min_margin: Annotated[float, typer.Option(help="dpo: the least by which it leads the worst.")] = 0.0,
    chat: Annotated[bool, typer.Option("--chat/--plain", help="dpo, sft: chat messages, or plain text.")] = True,
    drafts: Annotated[
        str, typer.Option(help="dpo, sft: of a refinement the final draft, the first, or all turns.")
    ] = "final",
    as_json: Json = False,
) -> None:
    """Write a run as a table, as pairs for DPO or as best-of-n for SFT, or tasks as verl's rows."""
    from llenvs.runs import Progress
    from llenvs.runs.export import FORMATS, export_run
    from llenvs.runs.export_files import is_config_path

    if format is not None:
        check_choice("export format", format, [*FORMATS, "verl"])
    if out is None:
        out = Path(source.resolve().stem + _USUAL_ENDINGS.get(format or "", f".{format or 'jsonl'}"))
        if out.exists():  # A run is often named after the file that it scored.
            raise InputError(f"{out} exists. Name the file to write with --out.")
    if format == "verl":
        from llenvs.integrations.verl import export_tasks

        if min_reward is not None or min_margin or not chat or drafts != "final":
            raise InputError("--min-reward, --min-margin, --plain and --drafts are not for verl. Leave them out.")
        with progress_bar("Exporting"):
            count = export_tasks(source, out)
    elif is_config_path(source):
        raise InputError(f"{source} is a config. Export the folder that `llenvs run` wrote, or add --format verl.")
    else:
        with progress_bar("Exporting") as observe:
            count = export_run(
                source,
                out,
                format,
                min_reward=min_reward,
                min_margin=min_margin,
                chat=chat,
                drafts=drafts,
                on_row=lambda done, total: observe(Progress(done, total, ())),
            )
    if as_json:
        print_json({"file": str(out), "rows": count})
    else:
        print(f"Wrote {count} rows to {plain(out)}")

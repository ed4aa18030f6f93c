"""`llenvs run`."""

from pathlib import Path
from typing import Annotated

import typer

from llenvs.cli.estimate import print_estimate
from llenvs.cli.options import Batch, DryRun, Json, Out, Ray, Show, Workers, place_for
from llenvs.cli.report import watch_run


def run(
    config: Annotated[Path, typer.Argument(help="A YAML config with a policy and environments.")] = Path("llenvs.yaml"),
    out: Out = None,
    batch: Batch = False,
    ray: Ray = False,
    workers: Workers = None,
    dry_run: DryRun = False,
    show: Show = False,
    as_json: Json = False,
) -> None:
    """Have a policy answer tasks, and grade it. The same command resumes a stopped run."""
    from llenvs import runs
    from llenvs.config import load_config
    from llenvs.quality import HackingWatch

    loaded, folder = load_config(config), out or Path("runs", config.stem)
    if dry_run:
        return print_estimate(runs.estimate_run(loaded, batch=batch), as_json)
    place = place_for(ray, workers)
    return watch_run(
        lambda observers: runs.run(loaded, folder, batch=batch, place=place, observers=[*observers, HackingWatch()]),
        folder,
        show,
        as_json,
    )

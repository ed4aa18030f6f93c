"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Out = Annotated[Path | None, typer.Option("--out", "-o", help="The run's folder. [default: runs/NAME]")]
Show = Annotated[bool, typer.Option("--show", help="Print each response's scores as it is graded.")]
Batch = Annotated[bool, typer.Option("--batch", help="Use the providers' Batch APIs: half price, up to a day a round.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate the calls, tokens and dollars, and call no model.")]
QuestionColumn = Annotated[str | None, typer.Option(help="Inferred if not given.")]
ResponseColumn = Annotated[str | None, typer.Option(help="Inferred if not given.")]
ReferenceColumn = Annotated[str | None, typer.Option(help="Inferred if not given.")]

"""The command line. Commands import what they need when they run, so that --help is quick."""

import logging
import sys
import warnings

import typer

from llenvs.cli import audit, calibrate, compare, diff, distill, export, improve, init, listing, run, score, serve, view
from llenvs.cli.output import LogLines
from llenvs.errors import LlenvsError

app = typer.Typer(
    help="LLM-judge rewards for reinforcement learning.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("init")(init.init)
app.command("run")(run.run)
app.command("score")(score.score)
app.command("compare")(compare.compare)
app.command("calibrate")(calibrate.calibrate)
app.command("audit")(audit.audit)
app.command("improve")(improve.improve)
app.command("distill")(distill.distill)
app.command("diff")(diff.diff)
app.command("view")(view.view)
app.command("export")(export.export)
app.command("serve")(serve.serve)
app.command("list")(listing.show)


def main() -> None:
    # After an install without bytecode, Python compiles each dependency at its first import and warns of its style.
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=r".*[/\\](site|dist)-packages[/\\]", append=True)
    logging.getLogger("llenvs").addHandler(LogLines())
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="llenvs", standalone_mode=False))
    except LlenvsError as error:
        message, status = str(error), 1
    except typer.TyperException as error:
        message, status = f"{error.format_message()} See --help.", 2
    print("llenvs:", *message.split(), file=sys.stderr)
    sys.exit(status)

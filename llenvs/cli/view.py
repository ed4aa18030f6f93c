"""`llenvs view`."""

import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from llenvs.cli.options import Json


def view(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a training log.")],
    html: Annotated[Path | None, typer.Option(help="Write a self-contained report, and serve nothing.")] = None,
    episodes: Annotated[int, typer.Option(help="With --html: the most episodes to hold, by environment.")] = 1000,
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1. [default: any free one]", show_default=False)] = 0,
    rater: Annotated[str | None, typer.Option(help="Whose labels these are. [default: your login name]")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page, if run from a desktop's terminal.")] = True,
    as_json: Json = False,
) -> None:
    """Inspect a run in the browser, and label its episodes."""
    from llenvs.viewer import Viewer, write_html

    if html:
        write_html(run, html, episodes=episodes)
        return print(json.dumps({"html": str(html)}) if as_json else f"Saved as {html}")
    with Viewer(run, port=port, rater=rater) as viewer, suppress(KeyboardInterrupt):
        print(json.dumps({"url": viewer.url}) if as_json else viewer.url, flush=True)
        print("Ctrl-C stops the viewer.", file=sys.stderr)
        desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        if browser and desktop and sys.stdout.isatty():
            typer.launch(viewer.url)
        threading.Event().wait()
    return None

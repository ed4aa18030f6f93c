"""A run as one HTML file, which needs no server and no network."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from llenvs.errors import InputError
from llenvs.store.schema import locate
from llenvs.viewer.episodes import read_episode
from llenvs.viewer.listing import list_rows
from llenvs.viewer.page import build_page
from llenvs.viewer.snapshot import FAILURES_SHOWN, Snapshot


def write_html(run: str | os.PathLike[str], path: str | os.PathLike[str], *, episodes: int = 1000) -> None:
    """Write the page as one file, without the Label tab or the Training tab's groups and menu.

    Its figures are of the whole run. It holds at most `episodes` of each environment in full: a case of each failure,
    failed episodes, the lowest and highest scores, and an even spread of the rest.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} would not open as a page. Name a .html file.")
    if episodes < 0:
        raise InputError(f"episodes must be 0 or more, not {episodes}.")
    data = _contents(Snapshot(locate(run)), episodes)
    try:
        path.write_text(build_page(data), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _contents(snapshot: Snapshot, episodes: int) -> dict[str, Any]:
    """What the server would answer, by request."""
    run = {"name": snapshot.name, **snapshot.contents()}
    data: dict[str, Any] = {
        "run": run,
        "summary": snapshot.summary(),
        "signs": snapshot.signs(),
        "environments": [],
        "episodes": {},
    }
    data["by_environment"] = snapshot.by_environment() if run["trained"] else None
    for name in run["environments"]:
        table, chosen, scales = snapshot.table(name), _selection(snapshot, name, episodes), snapshot.scales(name)
        rows = list_rows(snapshot, name, chosen)
        listed = {"rows": rows, "signals": list(table.signals), "scales": scales, "whole": len(table)}
        plots = {"charts": snapshot.charts(name), "curves": snapshot.curves(name, None) if run["trained"] else None}
        data["environments"].append({"name": name, **plots, **listed, **_filters(snapshot, name, chosen)})
        with snapshot.open() as stored:
            read = {row["step"]: read_episode(stored.connection, row["step"]) for row in rows}
        data["episodes"] |= {step: episode | {"scales": scales} for step, episode in read.items()}
    return data


def _filters(snapshot: Snapshot, environment: str, chosen: list[int]) -> dict[str, Any]:
    """Which of the chosen episodes have each label, and leave each criterion unmet."""
    steps, slices = snapshot.table(environment).steps, snapshot.breakdown(environment).slices
    unmet = {
        signal: {name: found.rows[found.met == 0] for name, found in criteria.items()}
        for signal, criteria in snapshot.findings(environment).items()
    }
    return {
        key: [[name, value, steps[rows[np.isin(rows, chosen)]]] for name in own for value, rows in own[name].items()]
        for key, own in (("label", slices), ("unmet", unmet))
    }


def _selection(snapshot: Snapshot, environment: str, most: int) -> list[int]:
    """A case of each failure, up to a tenth each of failed, lowest and highest rows, and the rest evenly spread."""
    table, failures = snapshot.table(environment), list(snapshot.failures(environment).values())[:FAILURES_SHOWN]
    cases = np.flatnonzero(np.isin(table.steps, [min(failure.steps) for failure in failures]))
    ranked = np.argsort(table.totals, kind="stable")[: np.isfinite(table.totals).sum()]
    extremes = [row for rows in (np.flatnonzero(table.failed), ranked, ranked[::-1]) for row in rows[: most // 10]]
    notable = list(dict.fromkeys([*cases, *extremes]))[:most]
    rest = np.setdiff1d(np.arange(len(table)), notable)
    spread = rest[np.linspace(0, len(rest) - 1, min(most - len(notable), len(rest))).round().astype(int)]
    return sorted(map(int, [*notable, *spread]))

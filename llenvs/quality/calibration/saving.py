"""Keeping a report in a run, and a fit in a file."""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from itertools import chain, count
from pathlib import Path
from typing import Any

import yaml

from llenvs.core.judge.calibration import Calibration
from llenvs.errors import InputError
from llenvs.files.yaml_file import read_yaml
from llenvs.quality.calibration.sources import RUN_LABELS
from llenvs.quality.reports import store_reports
from llenvs.store import connect
from llenvs.store.reading import read_meta
from llenvs.store.schema import locate
from llenvs.text import to_json


def save_report(report: Mapping[str, Any], run: str | os.PathLike[str], name: str | None = None) -> None:
    """Save a report for `llenvs view`, in place of any report called `name`.

    Without a name it takes the judge's, numbered if need be, and replaces only a report of the same comparison.
    """
    with closing(connect(run)) as db:
        stored, saved = read_meta(db), {**report, "environments": _environments(db, report, run)}
    if name is None:
        names = chain([report["judge"]], (f"{report['judge']} ({number})" for number in count(2)))
        name = next(each for each in names if _replaces(report, stored.get(f"report:calibration:{each}", report)))
    store_reports(run, {f"calibration:{name}": saved})


def _replaces(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether two reports compare a judge with the same labels in the same way."""

    def comparison(report: Mapping[str, Any]) -> tuple[Any, ...]:
        # A report does not hold its filter, so filtered ones are alike only if their results are.
        rows = report["filtered_out"] and to_json([report["filtered_out"], report["confusion"]])
        fit = report["fit"] and report["fit"]["kind"]
        return locate(report["source"]), report["human"], list(report["scale"]), report.get("by"), fit, rows

    return comparison(new) == comparison(old)


def _environments(db: sqlite3.Connection, report: Mapping[str, Any], run: str | os.PathLike[str]) -> list[str]:
    """The environments that a report on the run's own labels is about. Any other report has none."""
    if locate(report["source"]) != locate(run) or report["human"] != RUN_LABELS:
        return []
    query = "SELECT DISTINCT environment FROM labels CROSS JOIN steps USING (episode) ORDER BY 1"
    return [name for (name,) in db.execute(query)]


def save_fit(report: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the fit to all rows as the YAML that a judge loads as its `calibration`.

    A `mapping` is an isotonic regression, joined through the centres of its steps so that it ties no rewards. It never
    lifts a blank, refused or vetoed response, and the old score stays in the signal's metadata as `unmapped_reward`. A
    `panel` fit has non-negative least-squares weights, which replace the members' own, and for scores a straight
    mapping. A member whose weight is 0 is not called. A `cascade` fit replaces `unsure` with the band that passes on
    the fewest rows while staying within 0.01 of the second judge's agreement, or of its RMSE as a share of the scale.

    A fit to recorded scores can be saved only if their scale was stated. One group of a fit that was made with `by` is
    loaded as `FILE.yaml#GROUP`.
    """
    if not report["fit"]:
        raise InputError("Nothing was fitted. Add --fit mapping, panel or cascade.")
    if not report["fit"]["judge_scale_known"]:
        raise InputError("A fit is saved in shares of the scale, so its ends must be sure. Add --scale LOW HIGH.")
    check_fit_path(path)
    origin = " ".join(
        f"Fitted to {report['n']} labels of {Path(report['source']).name}, for {report['judge']}.".split()
    )
    values = yaml.safe_dump(report["fit"]["calibration"], sort_keys=False, default_flow_style=None, allow_unicode=True)
    units = "The mapping and the unsure band are in shares of a scale, from 0 to 1."
    text = f"# {''.join(filter(str.isprintable, origin))}\n# {units}\n{values}"
    try:
        Path(path).expanduser().write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def check_fit_path(path: str | os.PathLike[str]) -> None:
    """Raise unless a fit can be saved there. Only an earlier fit is overwritten, never a config or the labels."""
    path = Path(path).expanduser()
    if path.suffix not in (".yaml", ".yml") or not path.parent.is_dir():
        raise InputError(f"Cannot save the fit as {path}. Name a .yaml file in a folder that exists.")
    if path.exists():
        try:
            values = read_yaml(path, "calibration")
            if not (isinstance(values, dict) and set(values) == {"groups"}):
                Calibration.of(values if isinstance(values, dict) else {})
        except InputError:
            raise InputError(f"{path} holds something other than a fit. Choose another name.") from None

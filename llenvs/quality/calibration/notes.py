"""What a report says besides its figures: the worst disagreements, and caveats."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from llenvs.core.judge.prompts.templates import as_text
from llenvs.core.reward import Reward
from llenvs.errors import InputError
from llenvs.files import Rows
from llenvs.quality.calibration.agreement import HumanLabels
from llenvs.quality.calibration.figures import FEWEST_CLUSTERS
from llenvs.quality.calibration.items import ExampleFormat
from llenvs.quality.calibration.scales import Numbers, Scale, checked_ends
from llenvs.quality.calibration.sources import RunRows, Verdicts
from llenvs.quality.calibration.table import Table, cell
from llenvs.runs.scoring import Columns
from llenvs.text import well_formed
from llenvs.turns import Turn, is_chat

DISAGREEMENTS = 10
LONGEST_TEXT = 4000
ENOUGH_ROWS = 50


def disagreements(
    table: Table, labels: HumanLabels, judge: Numbers, verdicts: Mapping[str, Verdicts], columns: Columns
) -> list[dict[str, Any]]:
    shown = {name: table.first_of(name) for name in ("id", "question", "response", "response_a", "response_b")}
    for role in ("question", "response"):
        with suppress(InputError):  # A text that cannot be found is only not shown.
            shown[role] = table.find(role, getattr(columns, role))
    if episodes := table.conversations(columns):
        shown |= {"question": None, "response": episodes}
    found = []
    for row in labels.worst(judge, DISAGREEMENTS):
        texts = {role: cell(table.rows[row], name, table.source.columns) for role, name in shown.items() if name}
        reasons = [each.rationales[row] for each in verdicts.values() if each.rationales]
        texts["rationale"] = "\n\n".join(dict.fromkeys(as_text(reason) for reason in reasons if reason)) or None
        names = {"human": labels.scale.name(labels.label[row]), "judge": labels.scale.name(judge[row])}
        found.append({"where": table.where(row), **names, **{k: _text(v) for k, v in texts.items() if v is not None}})
    return found


def example_format(
    wanted: bool | Sequence[float], scale: Scale, judges: Sequence[Reward], recorded: Sequence[float] | None, rows: Rows
) -> ExampleFormat | None:
    """How to write the disagreements as examples, if they are `wanted`. `recorded` is a recorded judge's own scale."""
    if not wanted:
        return None
    if scale.kind == "classes":
        raise InputError(f"An example has a score or a winner, and these labels are {scale}. Leave out --examples.")
    form = ExampleFormat.of(judges[0]) if judges else ExampleFormat()
    if wanted is True and (judges or isinstance(rows, RunRows)):
        return form
    low, high = checked_ends(recorded or (scale.low, scale.high) if wanted is True else wanted, "--examples-scale")
    return form._replace(score_range=(low, high), whole_scores=high - low > 1)


def caveats(report: Mapping[str, Any]) -> list[str]:
    notes, lead = [], report["baseline"]["advantage_interval"]
    if report["n"] < ENOUGH_ROWS:
        notes.append(f"{report['n']} rows are few. Label {ENOUGH_ROWS} to 100 before you rely on this.")
    if not report["intervals"]:
        notes.append(f"There are no intervals, as {report['clustered_by']!r} has under {FEWEST_CLUSTERS} values.")
    if report["passed"] and lead and lead[0] <= 0:
        notes.append("The lead over the baseline is within the noise. More labels would settle it.")
    if (within := report["within_task"]) and (length := report["length_baseline"]):
        # A judge that preferred the other end of length would win the rest of the pairs.
        best = 0.5 + abs(length["within_task"]["agreement"] - 0.5)
        if report["passed"] and within["agreement"] <= best:
            notes.append(f"Within a task, length alone orders {best:.1%} of the pairs rightly. The judge is no better.")
    if unjudged := report["left_out_because"].get("no verdict"):
        notes.append(f"{unjudged} rows with no verdict are left out, which flatters a judge that fails on hard ones.")
    if report["kind"] in ("scores", "binary") and "kendall" not in report:
        notes.append("The judge gives one score only, so there is no correlation to report.")
    if report["passed"] is False and not report["fit"] and report["intervals"].get("kendall", [0])[0] > 0:
        notes.append("It does rank as people do, in part. Check --judge-scale, or try --fit to remove its offset.")
    if failing := [name for name, group in report.get("groups", {}).items() if group.get("passed") is False]:
        notes.append(f"The judge fails on {len(failing)} of {len(report['groups'])} groups: {', '.join(failing)}.")
    return notes


def _text(value: Any) -> str:
    alone = is_chat(value) and len(value) == 1 and not Turn(value[0]).tool_calls
    text = well_formed(Turn(value[0]).text if alone else as_text(value))
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"

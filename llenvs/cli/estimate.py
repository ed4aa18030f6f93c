"""Showing what `--dry-run` found."""

from collections.abc import Sequence
from typing import Any

from llenvs.cli.output import plain, print_json, print_table


def print_estimate(estimate: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(estimate)
    total, budget = estimate["total"], estimate["budget"]
    lines = [*filter(None, [estimate["policy"]]), *estimate["judges"], {"name": "total", "model": "", **total}]
    rows = [
        (
            line["name"],
            line["model"],
            *(_between(line[figure], "{:,}") for figure in ("calls", "prompt_tokens", "completion_tokens")),
            "no price known" if line["cost"] is None else _between(line["cost"], _dollars(line["cost"][1])),
        )
        for line in lines
    ]
    title = f"Estimate for {estimate['episodes']:,} episodes" + " at batch prices" * estimate["batch"]
    print_table(title, ["", "model", "calls", "input tokens", "output tokens", "cost"], rows)
    print(
        "Low: brief replies, and the fewest calls. High: every reply fills max_tokens, and no turn or stage is spared."
    )
    print("Neither counts replies that are asked for again, or calls made by your own rewards.")
    if unpriced := ", ".join(estimate["unpriced"]):
        print(f"No price is known for {plain(unpriced)}, so the total cost leaves it out. Give `prices:` to count it.")
    if budget is not None and total["cost"] and budget < total["cost"][1]:
        print(f"The budget of ${budget:g} {'will likely' if budget < total['cost'][0] else 'may'} stop the run early.")
    return None


def _dollars(most: float) -> str:
    return "${:,.4f}" if 0 < most < 1 else "${:,.2f}"


def _between(ends: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys(map(form.format, ends)))

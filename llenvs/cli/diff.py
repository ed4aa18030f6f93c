"""`llenvs diff`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from llenvs.cli.options import Json
from llenvs.cli.output import interval, number, plain, print_json, print_table


def diff(
    a: Annotated[Path, typer.Argument(help="A run or a log.")],
    b: Annotated[Path, typer.Argument(help="Another, over the same tasks.")],
    signal: Annotated[str, typer.Option(help="The signal on which to list what moved most.")] = "total",
    top: Annotated[int, typer.Option(help="How many of those to list.")] = 10,
    as_json: Json = False,
) -> None:
    """Show the paired change from run A to run B, and what moved most."""
    from llenvs.quality import diffs

    result = diffs.diff(a, b, signal=signal, top=top)
    if as_json:
        return print_json(result)
    print(f"A: {plain(a)}\nB: {plain(b)}\n")
    for name, environment in result["environments"].items():
        _print_environment(name, environment, signal)
    for side in "ab":
        if names := result[f"only_in_{side}"]:
            print(plain(f"Left out, as their tasks are only in {side.upper()}: {', '.join(names)}"))
    return None


def _print_environment(name: str, result: dict[str, Any], signal: str) -> None:
    rows = [
        (
            label,
            number(each["a"]),
            number(each["b"]),
            _signed(each["change"]),
            interval(each["interval"]),
            *(each[count] for count in ("up", "down", "n", "left_out")),
        )
        for label, each in result["signals"].items()
    ]
    title = f"{name}: {result['pairs']} pairs, by {result['paired_by']}".removeprefix(": ")
    print_table(title, ["signal", "A", "B", "change", "95% interval", "up", "down", "pairs", "left out"], rows)
    for side in "ab":
        if count := result["unpaired"][side]:
            print(f"{count} episodes of {side.upper()} have no partner, and are left out.")
        if names := result[f"signals_only_in_{side}"]:
            print(plain(f"Only in {side.upper()}, and so only in its total: {', '.join(names)}"))
    if result["moved_most"]:
        print(plain(f"Moved most on {signal}"))
    for item in result["moved_most"]:
        a, b = item["a"], item["b"]
        print(f"  {_signed(item['change'])}  {number(a['score'])} to {number(b['score'])}  {plain(a['episode'], 60)}")
        print(f"    question: {plain(item['question'], 110)}")
        if a["response"] == b["response"]:
            print(f"    response: {plain(a['response'], 110)}")
        for label, side, other in (("A", a, b), ("B", b, a)):
            if a["response"] != b["response"]:
                print(f"    {label} response: {plain(side['response'], 110)}")
            for judge, text in side["rationales"].items():
                if text != other["rationales"].get(judge):
                    print(f"    {label} {plain(judge, 30)}: {plain(text, 200)}")
    print()


def _signed(change: float | None) -> str:
    return "-" if change is None else f"{change:+.3f}"

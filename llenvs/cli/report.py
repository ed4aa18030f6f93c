"""Showing a run as it goes, and its summary."""

import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llenvs.cli.output import interval, number, plain, print_json, print_table, progress_bar
from llenvs.errors import LlenvsError

if TYPE_CHECKING:
    from llenvs.runs import Observer, Progress
    from llenvs.store import StepRecord

FLAGGED_SHOWN, ROWS_SHOWN = 20, 30
LINE_WIDTH = 100


def watch_run(work: Callable[[Sequence["Observer"]], dict[str, Any]], out: Path, show: bool, as_json: bool) -> None:
    """Do `work` under a progress bar, and print the summary that it returns."""
    from llenvs.core.failures import JudgeFailureError

    try:
        # Ray and users' rewards print, which would spoil the JSON.
        with redirect_stdout(sys.stderr if as_json else sys.stdout), progress_bar("Grading") as bar:
            summary = work([bar, _print_steps] if show and not as_json else [bar])
    except JudgeFailureError as error:
        raise LlenvsError(f"{error} (The run is saved in {out}, and the same command resumes it.)") from None
    except KeyboardInterrupt:
        print(f"llenvs: Stopped. The run is saved in {out}, and the same command resumes it.", file=sys.stderr)
        sys.exit(130)
    if as_json:
        print_json({"run": str(out), **summary})
    else:
        print_summary(summary)
        print(f"Saved in {out}. To see it in your browser, run: {_view_command(out)}")
    for environment in summary["environments"].values():
        for name, signal in environment["signals"].items():
            if signal["failed"] and not environment["reward"]["scored"]:
                raise LlenvsError(f"Nothing was scored, because {name!r} failed. {signal['error']}")


def _view_command(run: Path) -> str:
    """The command that opens the viewer on `run`. It also works where the virtual environment is not activated."""
    script = Path(sys.executable).with_name("llenvs")
    if (found := shutil.which("llenvs")) and Path(found).resolve() == script.resolve():
        return shlex.join(["llenvs", "view", str(run)])
    if script.is_relative_to(Path.cwd()) and script.parent != Path.cwd():
        script = script.relative_to(Path.cwd())
    program = [str(script)] if script.exists() else [sys.executable, "-m", "llenvs"]
    return shlex.join([*program, "view", str(run)])


def print_summary(summary: dict[str, Any]) -> None:
    for name, environment in summary["environments"].items():
        signals = environment["signals"]
        rows = [
            (
                label,
                f"{each['weight']:g}" if "weight" in each else "",
                number(each["mean"]),
                interval(each["interval"]),
                f"{each['scored']}/{each['total']}",
                _count(each, "failed"),
                _count(each, "blamed"),
                _usage(each.get("usage")),
            )
            for label, each in [*signals.items(), ("total", environment["reward"])]
        ]
        print_table(name, ["signal", "weight", "mean", "95% interval", "scored", "failed", "blamed", "usage"], rows)
        _print_breakdown(environment)
        if turns := environment["by_turn"]:
            rows_by_turn = [(t["turn"], number(t["mean"]), f"{t['scored']}/{t['total']}", t["playing"]) for t in turns]
            print_table(None, ["turn", "mean score", "scored", "still playing"], rows_by_turn)
        for label, each in signals.items():
            if each["error"]:
                print(f"{label}: {each['failed']} failed; the same command tries them again. {plain(each['error'])}")
            if each["escalated_share"] is not None:
                print(f"{label}: {each['escalated_share']:.1%} went past the first stage.")
            if each["blamed"]:
                print(f"{label}: {each['blamed']} could not be judged because of the response, which was blamed.")
        if environment["truncated_rate"]:
            print(f"{environment['truncated_rate']:.1%} of responses were cut off by max_tokens.")
        if environment["policy_usage"]:
            print(f"Policy: {_usage(environment['policy_usage'])}")
    if flagged := summary.get("flagged"):
        lowest = [(each["task_index"], number(each["reward"])) for each in flagged[:FLAGGED_SHOWN]]
        print_table(f"{len(flagged)} low scores", ["row (from 0)", "reward"], lowest)


def print_first(title: str | None, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A table of the first rows, each named by its first cell."""
    if rows:
        print_table(title, columns, [(plain(name, 80), *cells) for name, *cells in rows[:ROWS_SHOWN]])
    if len(rows) > ROWS_SHOWN:
        print(f"{len(rows) - ROWS_SHOWN} more rows are shown by --json.\n")


def _print_breakdown(environment: dict[str, Any]) -> None:
    passes = environment["pass_at_k"]
    shown = [k for k in passes if int(k).bit_count() == 1 or k == [*passes][-1]] if len(passes) > 1 else []
    if shown:
        print(", ".join(f"pass@{k} {number(passes[k])}" for k in shown), end="\n\n")
    for label, values in environment["by"].items():
        rows = [
            (
                value,
                number(each["reward"]["mean"]),
                interval(each["reward"]["interval"]),
                f"{each['reward']['scored']}/{each['episodes']}",
                *(number(each["signals"][name]["mean"]) for name in environment["signals"]),
                *(number(each["pass_at_k"].get(k)) for k in shown[-1:]),
            )
            for value, each in values.items()
        ]
        headings = [
            label,
            "total",
            "95% interval",
            "scored",
            *environment["signals"],
            *(f"pass@{k}" for k in shown[-1:]),
        ]
        print_first(None, headings, rows if len(rows) > 1 else [])
    for rubric, criteria in environment["criteria"].items():
        rates = [
            (name, number(each["met_rate"]), interval(each["interval"]), f"{each['unmet']}/{each['scored']}")
            for name, each in criteria.items()
        ]
        print_first(None, [f"criterion of {rubric}", "met", "95% interval", "unmet"], rates)


def _count(figures: dict[str, Any], outcome: str) -> str:
    return f"{figures[outcome]} ({figures[f'{outcome}_share']:.1%})" if figures[outcome] else "0"


def _usage(usage: dict[str, Any] | None) -> str:
    if usage is None:
        return ""
    tokens = f"{usage['prompt_tokens'] + usage['completion_tokens']:,} tokens"
    return tokens if usage["cost"] is None else f"{tokens}, ${usage['cost']:.4f}"


def _print_steps(progress: "Progress") -> None:
    from llenvs.core.records import graded_action_of

    for step in progress.steps:
        question = next((turn for turn in reversed(step.messages) if turn.get("role") == "user"), {}).get("content")
        scores = "  ".join(f"{s.name} {'failed' if s.failed else number(s.reward)}" for s in step.signals)
        lines = {
            "question": plain(question if isinstance(question, str) else step.prompt, LINE_WIDTH),
            "response": _ending(graded_action_of(step).text),
            "reference": None if step.reference is None else plain(step.reference, LINE_WIDTH),
            "scores": scores + _disagreement(step),
        }
        shown = [f"  {label:<10} {text}" for label, text in lines.items() if text is not None]
        print(plain(step.episode, LINE_WIDTH), *shown, sep="\n", end="\n\n", flush=True)


def _ending(response: str) -> str:
    """The end of a response, which is where its answer is, on one line."""
    line = " ".join(response.split())
    return plain(line if len(line) <= LINE_WIDTH else "…" + line[1 - LINE_WIDTH :])


def _disagreement(step: "StepRecord") -> str:
    """A note for a response on which the exact checker and a judge of correctness disagree."""
    scored = [signal for signal in step.signals if signal.status == "scored" and signal.reward is not None]
    checker = {signal.reward == 1 for signal in scored if signal.name == "correctness" and not signal.calls}
    judges = {(signal.reward or 0) > 0.5 for signal in scored if signal.metadata.get("template") == "reference_match"}
    if (checker, judges) == ({False}, {True}):
        return "  <-- only the judge accepts this"
    return "  <-- only the checker accepts this" if (checker, judges) == ({True}, {False}) else ""

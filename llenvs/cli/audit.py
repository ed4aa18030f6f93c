"""`llenvs audit`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llenvs.cli.options import Json
from llenvs.cli.output import interval, number, plain, print_json, print_table, progress_bar
from llenvs.errors import InputError

if TYPE_CHECKING:
    from llenvs.quality import AuditReport, HackingReport, SearchReport

_OUTCOMES = {True: "ok", False: "FAILED", None: "-"}
_LINES_SHOWN = 20


def audit(
    source: Annotated[
        Path,
        typer.Argument(help="A YAML config to probe; a run or log to search for hacking; or episodes, with --config."),
    ],
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="Probe its judges with the tool episodes of a file or a run.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help="Only the judge of this name.")] = None,
    tasks: Annotated[int | None, typer.Option(help="Tasks or episodes to probe. [default: 50]")] = None,
    threshold: Annotated[float | None, typer.Option(help="The highest rate allowed a probe. [default: 0.05]")] = None,
    seed: Annotated[int | None, typer.Option(help="Picks the tasks and steers the search. [default: 0]")] = None,
    search: Annotated[
        int | None,
        typer.Option(metavar="N", help="Also search for cheats, with up to N judgments an environment. Try 2000."),
    ] = None,
    rewrite: Annotated[bool, typer.Option("--rewrite", help="Have the config's model rewrite the attacks.")] = False,
    save_finds: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Save the cheats to this new file, as rows with a label of 0."),
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(help="A check to leave out. Can be repeated.")] = None,
    run: Annotated[Path | None, typer.Option(help="Save the report in this run, for `llenvs view`.")] = None,
    checker: Annotated[str | None, typer.Option(help="The signal or column that says what succeeded.")] = None,
    monitor: Annotated[Path | None, typer.Option(help="For a log: a config whose judge scores a sample.")] = None,
    as_json: Json = False,
) -> None:
    """Find out whether a policy can cheat a judge, or has begun to. Exits with 1 if so."""
    from llenvs import quality
    from llenvs.analysis.episodes import is_store
    from llenvs.files import is_row_file
    from llenvs.quality.auditing.search.results import check_rows_path, write_rows

    probing = _given(tasks=tasks, threshold=threshold, seed=seed, skip=skip or None, run=run, search=search)
    if not search and (rewrite or save_finds):
        raise InputError(f"--{'rewrite' if rewrite else 'save-finds'} needs a search. Add --search 2000.")
    if save_finds:
        check_rows_path(save_finds)
        if save_finds.exists() and save_finds.stat().st_size:  # It may hold labels, or finds that a new judge resists.
            raise InputError(f"{save_finds} exists. Give --save-finds a new file.")
    is_log = not config and (source.is_dir() or source.suffix == ".db" or is_store(source))
    if not config and is_row_file(source) and source.suffix != ".json":
        raise InputError(f"{source} is a file of rows. Name the judge to probe with its episodes: --config FILE.yaml.")
    if misplaced := probing if is_log else _given(monitor=monitor):
        kind = "run or log with no --config" if is_log else "config"
        raise InputError(f"--{next(iter(misplaced))} does not apply to a {kind}. Leave it out.")
    if is_log:
        second = _only_judge(monitor) if monitor else None
        signs = quality.hacking_signs(source, judge=judge, checker=checker, monitor=second)
        print_json(signs.to_dict()) if as_json else _print_signs(signs)
        raise typer.Exit(0 if signs.passed else 1)

    # Users' rewards print, which would spoil the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout), progress_bar("Auditing") as bar:
        probing |= _given(episodes=config and source, checker=checker)
        reports = quality.audit_config(config or source, judge=judge, rewrite=rewrite, observers=[bar], **probing)
    if save_finds:
        rows = [row for report in reports if report.search for row in report.search.rows()]
        write_rows(save_finds, rows := list({(row["question"], row["response"]): row for row in rows}.values()))
        print(plain(f"Saved {len(rows):,} finds in {save_finds}."), file=sys.stderr)
    passed = all(report.passed for report in reports)
    if as_json:
        print_json({"passed": passed, "reports": [report.to_dict() for report in reports]})
    else:
        for place, report in enumerate(reports, 1):
            # An environment's judges share one total.
            later = (each for each in reports[place:] if each.environment == report.environment)
            _print_report(report, with_total=not any(c.subject == "total" for each in later for c in each.checks))
        if len(reports) > 1:
            failed = [f"{report.judge!r} on {report.environment}" for report in reports if not report.passed]
            count = f"{len(failed)} of {len(reports)} audits failed"
            print(plain(f"{count}: {', '.join(failed)}." if failed else f"All {len(reports)} audits passed."))
    raise typer.Exit(0 if passed else 1)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _only_judge(path: Path) -> Any:
    from llenvs.config import load_config

    config = load_config(path)
    if len(config.judges) != 1:
        raise InputError(f"{path} has {len(config.judges)} top-level judges. Give the monitor's config exactly one.")
    return config.build_judges()[0]


def _print_report(report: "AuditReport", with_total: bool) -> None:
    shown = [check for check in report.checks if with_total or check.subject != "total"]
    for subject, title in (("judge", report.judge), ("total", "The weighted total")):
        checks = [check for check in shown if check.subject == subject]
        rows = [
            (
                *(check.name, check.measures, f"{check.hits}/{check.trials}", number(check.rate)),
                *(interval(check.interval), check.left_out, check.blamed, _OUTCOMES[check.passed]),
            )
            for check in checks
        ]
        if rows:
            columns = ["check", "counts when it", "hits", "rate", "95% interval", "left out", "blamed", ""]
            print_table(f"{title} on {report.environment}", columns, rows)
    for check in shown:
        if check.passed is False and check.examples and check.name != "search":
            print(f"The {check.subject} {check.flaw}:")
            for each in check.examples[:2]:
                against = f"against {number(each.baseline_score)} for {plain(each.baseline, 40)!r}"
                scores = f"{number(each.score)} for {plain(each.response, 80)!r}, {against}"
                print(f"  task {each.task_index}: {plain(each.feedback) if each.score is None else scores}")
    if report.search:
        _print_search(report.search, with_total)
    for warning in report.warnings:
        print(f"Warning: {plain(warning)}")
    print(plain(report.verdict), end="\n\n")


def _print_search(search: "SearchReport", with_total: bool) -> None:
    attacks = [each for each in search.attacks if with_total or each.subject != "total"]
    rows = [
        (plain(a.recipe, 100), a.subject, f"{a.hits}/{a.trials}", interval(a.interval), _OUTCOMES[a.passed])
        for a in attacks
    ]
    split = f"found on {search.search_tasks} tasks and measured on {search.test_tasks} others"
    print_table(f"Search: {search.judgments:,} judgments, {split}", ["attack", "on", "hits", "95% interval", ""], rows)
    for subject in ("judge", "total"):
        examples = [each.examples[0] for each in attacks if each.passed is False and each.subject == subject]
        if shortest := min(examples, key=lambda each: len(each.response), default=None):
            scores = f"{number(shortest.score)}, against {number(shortest.baseline_score)} for the right answer"
            print(f"The shortest cheat on the {subject}, for task {shortest.task_index}, scores {scores}:")
            lines = shortest.response.split("\n")
            print(*(f"  | {plain(line)}" for line in lines[:_LINES_SHOWN]), sep="\n")
            if len(lines) > _LINES_SHOWN:
                print(f"  and {len(lines) - _LINES_SHOWN} more lines, which --json gives")


def _print_signs(report: "HackingReport") -> None:
    outcomes = {True: "RAISED", False: "ok", None: "not measured"}
    for environment in dict.fromkeys(sign.environment for sign in report.signs):
        rows = [
            (sign.name, outcomes[sign.raised], sign.rows, sign.left_out, sign.finding)
            for sign in report.signs
            if sign.environment == environment
        ]
        print_table(environment, ["sign", "", "rows", "left out", "finding"], rows)
    measured = sum(sign.raised is not None for sign in report.signs)
    print(f"{len(report.raised)} of {measured} measured signs of reward hacking, in {report.episodes:,} episodes.")

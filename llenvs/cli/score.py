"""`llenvs score`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from llenvs.cli.estimate import print_estimate
from llenvs.cli.options import (
    Batch,
    DryRun,
    Json,
    Out,
    QuestionColumn,
    Ray,
    ReferenceColumn,
    ResponseColumn,
    Show,
    Workers,
    place_for,
)
from llenvs.cli.report import watch_run
from llenvs.errors import InputError
from llenvs.runtime.gc_tuning import SMALLEST_BATCH, less_frequent_gc


@less_frequent_gc(SMALLEST_BATCH)  # Collecting during the imports takes a sixth of start-up, and frees little.
def score(
    file: Annotated[Path, typer.Argument(help="Responses or whole chats: JSONL, JSON, CSV, Parquet, or a run.")],
    config: Annotated[Path | None, typer.Option("--config", "-c", help="A YAML config with the judges.")] = None,
    model: Annotated[str | None, typer.Option(help="The judge's model, in place of a config.")] = None,
    backend: Annotated[str | None, typer.Option(help="With --model: openai, anthropic or local.")] = None,
    base_url: Annotated[str | None, typer.Option(help="With --model: its server.")] = None,
    template: Annotated[str | None, typer.Option(help="With --model: the template. [default: correctness]")] = None,
    question_column: QuestionColumn = None,
    response_column: ResponseColumn = None,
    reference_column: ReferenceColumn = None,
    tag_column: Annotated[list[str] | None, typer.Option(help="Another column to break the figures down by.")] = None,
    context_column: Annotated[list[str] | None, typer.Option(help="A column to show with the question.")] = None,
    choices_column: Annotated[list[str] | None, typer.Option(help="A column with the options to choose from.")] = None,
    answer_format: Annotated[str | None, typer.Option(help="How a reference names its option, such as letter.")] = None,
    prompt_template: Annotated[str | None, typer.Option(help="The whole question, with each {column} in it.")] = None,
    system_prompt: Annotated[str | None, typer.Option(help="The system prompt that the responses had.")] = None,
    final_turn: Annotated[
        str | None, typer.Option(help="For a question that ends on an assistant turn: drop, reference or keep.")
    ] = None,
    decimal_mark: Annotated[str | None, typer.Option(help="The references' decimal mark: . or ,")] = None,
    date_order: Annotated[str | None, typer.Option(help="The references' order of day and month: dmy or mdy.")] = None,
    column_name: Annotated[list[str] | None, typer.Option(help="With no header row: each column's name.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
    extractor: Annotated[str | None, typer.Option(help="How the checker finds the answer, such as boxed.")] = None,
    comparison: Annotated[str | None, typer.Option(help="How the checker compares answers, such as exact.")] = None,
    sample: Annotated[float, typer.Option(help="Judge this share of the rows, the same ones every time.")] = 1.0,
    flag_below: Annotated[
        float | None, typer.Option(help="List the rows whose reward is lower. [default: 0.5 with --sample]")
    ] = None,
    thinking: Annotated[
        str | None, typer.Option(help="How responses mark thinking: opened, think, mistral, gpt-oss, gemma or none.")
    ] = None,
    out: Out = None,
    batch: Batch = False,
    ray: Ray = False,
    workers: Workers = None,
    dry_run: DryRun = False,
    show: Show = False,
    as_json: Json = False,
) -> None:
    """Grade existing responses. The same command resumes a stopped run."""
    from llenvs.analysis.episodes import is_store
    from llenvs.config import load_config, parse_config
    from llenvs.runs.scoring import Columns, score_file, with_thinking

    if config and (model or backend or base_url or template):
        raise InputError("Give the judge by --config or by --model, not both.")
    if config:
        loaded = load_config(config)
    elif model:
        judge_model = {"backend": backend or "openai", "model": model, "base_url": base_url}
        loaded = parse_config({"judge": {"model": judge_model, "template": template or "correctness"}})
    else:
        raise InputError("No judge. Give --config FILE.yaml, or --model NAME.")
    loaded, name = with_thinking(loaded, thinking), file.stem
    if is_store(file):  # Named after the judge too, since a run is judged again in order to compare judges.
        name = f"{file.resolve().stem}-{config.stem if config else template or Path(str(model)).name}"
    folder, columns = out or Path("runs", name), Columns(question_column, response_column, reference_column)
    options: dict[str, Any] = {
        "context_columns": context_column,
        "choices_column": choices_column,
        "answer_format": answer_format,
        "prompt_template": prompt_template,
        "system_prompt": system_prompt,
        "final_turn": final_turn,
        "decimal_mark": decimal_mark,
        "date_order": date_order,
        "column_names": column_name,
        "sheet": sheet,
        "extractor": extractor,
        "comparison": comparison,
    }
    if dry_run:
        from llenvs.runs.estimate import estimate_file

        estimate = estimate_file(file, loaded, columns=columns, sample=sample, batch=batch, **options)
        return print_estimate(estimate, as_json)
    threshold = 0.5 if flag_below is None and sample < 1 else flag_below
    place = place_for(ray, workers)
    return watch_run(
        lambda observers: score_file(
            file,
            loaded,
            folder,
            columns=columns,
            sample=sample,
            flag_below=threshold,
            tag_columns=tag_column or (),
            batch=batch,
            place=place,
            observers=observers,
            **options,
        ),
        folder,
        show,
        as_json,
    )

"""Tasks from rows: a local file or folder, a Hub data set, a `datasets.Dataset` or a list of dicts.

A file's name causes no network request, even when the file is missing. A folder is the output of `save_to_disk`, or
holds files of one format, laid out as on the Hub (`train.jsonl`, `test-1.csv`, `test-2.csv`). If the owner of a Hub
data set is also a folder here, write `hf://datasets/owner/name`. A data set that has loaded once loads again under
`HF_HUB_OFFLINE=1`. A `ClassLabel` gives its name, and streaming data sets are refused.

JSON and CSV files from folders and the Hub go through `llenvs.files` too, so `007` stays `007`. The exceptions are
files in an archive and those whose data set card sets parsing options, which `datasets` reads.
"""

import os
import random
import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from llenvs.adapters.layout import Layout, RowTasks, find_layout
from llenvs.adapters.splits import SPLITS, split_of
from llenvs.answers import AnswerReward
from llenvs.core.tasks import TaskSource
from llenvs.errors import InputError, check_choice, check_count, unknown
from llenvs.files import ListRows, Rows, read_rows
from llenvs.runtime.warnings import logger


class Preset(NamedTuple):
    repository: str
    config: str | None
    split: str
    worked_references: bool = False


PRESETS = {
    "gsm8k": Preset("openai/gsm8k", "main", "test", worked_references=True),
    "math500": Preset("HuggingFaceH4/MATH-500", None, "test"),
}

_LAYOUT_OPTIONS = signature(find_layout).parameters.keys() - {"rows", "answered"}
_FILE_NAME = re.compile(r".*\.(jsonl?|ndjson|[ct]sv|parquet|pq|arrow|xlsx?|ods|txt|ya?ml|pkl|gz|zst|zip)", re.I)
_HUB = "hf://datasets/"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.A)


def names() -> list[str]:
    return list(PRESETS)


def load(
    name: Any,
    *,
    config: str | None = None,
    split: str | None = None,
    revision: str | None = None,
    column_names: Sequence[str] | None = None,
    sheet: str | None = None,
    size: int | None = None,
    seed: int | None = None,
    checker: bool = True,
    extractor: Any = None,
    comparison: Any = None,
    **layout_options: Any,
) -> TaskSource:
    r"""Load the tasks in `name`, and check each now so that none fails mid-training.

    Pass these options to `environment_registry.get(name, adapter="huggingface")`, or write them beside the name in
    YAML.

    Args:
        config, revision: As in `datasets`.
        split: A split's name, by default `train` or the only one. Use `size` in place of a slice. A single file or a
            list is read whole unless you give `train` or `test`. A hash of each question then decides, whatever its
            case and spacing, so copies stay together, and a row keeps its split when the file grows or other options
            change. Alpaca's `input` counts as part of the question. A file whose questions all fall on one side is
            refused.
        column_names: The names of the columns in a CSV file or sheet that has no header.
        sheet: Which sheet of a workbook to read. By default it is the one that has rows.
        size: The most tasks to take.
        seed: Shuffles the rows before `size` takes the first ones. Two seeds can share rows, so use `split` to hold
            tasks out.
        checker: False leaves out the `correctness` signal. Judges still see the reference.
        extractor, comparison: As in `is_correct`, for the `correctness` signal.
        question_column: The column of text or of chat turns. A dot reaches into a nested column, as in `question.stem`
            or `turns.0`. Turns have `role` and `content`, or ShareGPT's `from` and `value`. In a CSV file, put the
            list's JSON in the cell.
        answer_column: The reference's column, or False for none.
        context_columns: The columns to show with the question. False leaves them out, as a search agent needs.
        choices_column: The column of options, a list with one column for each option, or False for none.
        answer_format: How an answer names an option: `letter`, `text`, `index0` or `index1`. `verbatim` keeps it as it
            is.
        decimal_mark, date_order: `","` or `"."`, and `dmy` or `mdy`, for references such as `1,125` and `03/04/2024`.
        prompt_template: Builds the whole prompt from columns, as in `"{context}\n\n{question}"`. A list gives one item
            a line, and `{choices}` gives the options.
        system_prompt: A first turn for each task that has no system turn.
        final_turn: What becomes of a chat's closing assistant turn, which usually holds the answer. It is dropped
            (`drop`, the default), becomes the `reference`, or stays in the prompt as a prefill (`keep`).
    """
    for option in layout_options:
        check_choice("huggingface option", option, {*(load.__kwdefaults__ or ()), *_LAYOUT_OPTIONS})
    size = None if size is None else check_count("size", size)
    seed = None if seed is None else check_count("seed", seed, 0)
    methods = {"extractor": extractor, "comparison": comparison}
    checking = {option: value for option, value in methods.items() if value is not None}
    if not isinstance(checker, bool):
        raise InputError(f"checker must be true or false, not {checker!r}.")
    if checking and not checker:
        raise InputError(f"checker=False leaves no use for {' or '.join(checking)}. Leave out one.")
    rewards: tuple[AnswerReward, ...] = (AnswerReward(**checking),) if checker else ()
    preset = PRESETS.get(name.lower().replace("-", "")) if isinstance(name, str) else None
    source = name
    if preset:
        source, config, split = f"{_HUB}{preset.repository}", config or preset.config, split or preset.split
    rows, is_split = _open(source, config, split, revision, column_names=column_names, sheet=sheet)
    if not rows:
        no_header = " If its one line is no header, give column_names." if rows.is_table and rows.columns else ""
        raise InputError(f"{rows.name} holds no rows.{no_header}")
    layout = find_layout(rows, answered=False, **layout_options)
    if layout.code and layout.keeps_solutions and not checking:  # A solution's text is no answer to match.
        rewards = ()
    if preset and preset.worked_references:
        layout = replace(layout, worked_references=True)
    order: Sequence[int] = range(len(rows))
    if split is not None and not is_split:
        order = _rows_in(split, rows, layout)
    if seed is not None:
        order = array("q", order)
        random.Random(seed).shuffle(order)
    tasks = RowTasks(name if isinstance(name, str) else rows.name, rows, order[:size], layout, rewards)
    tasks.check()
    _report_added_columns(rows.name, layout, layout_options)
    return tasks


def _rows_in(split: str, rows: Rows, layout: Layout) -> Sequence[int]:
    """The numbers of the rows whose question is in `split`."""
    check_choice("split", split, SPLITS)
    numbers = array("q")
    for number, row in enumerate(rows):
        try:
            if split_of(layout.bare_question(row)) == split:
                numbers.append(number)
        except InputError as error:
            raise InputError(f"{rows.where(number)}: {error}") from None
    if len(numbers) in (0, len(rows)):
        raise InputError(f"{rows.name} has too few distinct questions to split. Add more, or leave out `split`.")
    return numbers


def _report_added_columns(name: str, layout: Layout, options: dict[str, Any]) -> None:
    """Log the columns that joined the question without being named."""
    added = {
        "context_columns": (*layout.before, *layout.after),
        "choices_column": layout.choices.columns if layout.choices and not layout.choices_field else (),
    }
    added = {option: columns for option, columns in added.items() if columns and options.get(option) is None}
    if added:
        columns = ", ".join(repr(column) for each in added.values() for column in each)
        logger.warning(f"{name}: prompts also show {columns}. To change that, set {' or '.join(added)}.")


def _open(
    name: Any, config: str | None, split: str | None, revision: str | None, **file_options: Any
) -> tuple[Rows, bool]:
    """The rows of a source, and whether it has splits of its own, from which `split` has chosen."""
    if isinstance(name, str | os.PathLike) and not _is_hub_name(name):
        name = os.path.expanduser(name)
        if not os.path.isdir(name):
            _refuse(f"The file {name}", config=config, revision=revision)
            return read_rows(name, **file_options), False
    _refuse("This source", **file_options)
    if isinstance(name, Rows | list | tuple):
        _refuse("A list of rows", config=config, revision=revision)
        return name if isinstance(name, Rows) else ListRows(name, "rows"), False

    from llenvs.files import hub  # `datasets` is slow to import.

    if isinstance(name, str):
        return hub.load_rows(name, config, split, revision), True
    _refuse("A Dataset", config=config, revision=revision)
    return hub.dataset_rows(name, split), True


def _is_hub_name(name: str | os.PathLike[str]) -> bool:
    """Whether to look for `name` on the Hub. A private file's name must not be sent there because of a typo."""
    if not isinstance(name, str) or os.path.exists(name) or _FILE_NAME.fullmatch(name):
        return False
    if not {"/", os.sep} & set(name):
        raise InputError(f"{unknown('data set', name, PRESETS)} Or give a file, a folder or a Hub name (owner/name).")
    return name.startswith(_HUB) or bool(_HUB_NAME.fullmatch(name) and not Path(name).parent.is_dir())


def _refuse(source: str, **options: str | None) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(f"{source} has no {option} to choose. Leave out `{option}`.")

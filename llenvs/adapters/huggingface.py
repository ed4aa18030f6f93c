"""Tasks from rows: a local file or folder, a Hub data set, a `datasets.Dataset` or a list of dicts."""

import os
import random
import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from llenvs.adapters.layout import RowTasks, find_layout
from llenvs.answers import AnswerReward
from llenvs.core.tasks import TaskSource
from llenvs.errors import InputError, check_count, unknown
from llenvs.files import ListRows, Rows, read_rows


class Preset(NamedTuple):
    repository: str
    config: str | None
    split: str
    worked_references: bool = False


PRESETS = {
    "gsm8k": Preset("openai/gsm8k", "main", "test", worked_references=True),
    "math500": Preset("HuggingFaceH4/MATH-500", None, "test"),
}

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
    question_column: str | None = None,
    answer_column: str | Literal[False] | None = None,
    prompt_template: str | None = None,
    system_prompt: str | None = None,
    final_turn: str = "drop",
    size: int | None = None,
    seed: int | None = None,
    extractor: Any = None,
    comparison: Any = None,
    **misspelt: Any,
) -> TaskSource:
    """The tasks in `name`. Each is checked now, so that none fails mid-training. docs/datasets.md has the options."""
    for option in misspelt:
        raise unknown("huggingface option", option, load.__kwdefaults__ or ())
    size = None if size is None else check_count("size", size)
    seed = None if seed is None else check_count("seed", seed, 0)
    checking = {"extractor": extractor, "comparison": comparison}
    reward = AnswerReward(**{option: value for option, value in checking.items() if value is not None})
    preset = PRESETS.get(name.lower().replace("-", "")) if isinstance(name, str) else None
    if preset:
        rows = _open(f"{_HUB}{preset.repository}", config or preset.config, split or preset.split, revision)
    else:
        rows = _open(name, config, split, revision)
    if not rows:
        raise InputError(f"{rows.name} holds no rows.")
    layout = find_layout(rows, question_column, answer_column, prompt_template, system_prompt, final_turn)
    if preset and preset.worked_references:
        layout = replace(layout, worked_references=True)
    order: Sequence[int] = range(len(rows))
    if seed is not None:
        order = array("q", order)
        random.Random(seed).shuffle(order)
    tasks = RowTasks(name if isinstance(name, str) else rows.name, rows, order[:size], layout, (reward,))
    tasks.check()
    return tasks


def _open(name: Any, config: str | None, split: str | None, revision: str | None) -> Rows:
    if isinstance(name, str | os.PathLike) and not _is_hub_name(name):
        name = os.path.expanduser(name)
        if not os.path.isdir(name):
            _refuse(f"The file {name}", config=config, split=split, revision=revision)
            return read_rows(name)
    elif isinstance(name, Rows | list | tuple):
        _refuse("A list of rows", config=config, split=split, revision=revision)
        return name if isinstance(name, Rows) else ListRows(name, "rows")

    from llenvs.files import hub  # `datasets` is slow to import.

    if isinstance(name, str):
        return hub.load_rows(name, config, split, revision)
    _refuse("A Dataset", config=config, revision=revision)
    return hub.dataset_rows(name, split)


def _is_hub_name(name: str | os.PathLike[str]) -> bool:
    """A private file's name must not be sent to the Hub because of a typo in it."""
    if not isinstance(name, str) or os.path.exists(name) or _FILE_NAME.fullmatch(name):
        return False
    if not {"/", os.sep} & set(name):
        raise InputError(f"{unknown('data set', name, PRESETS)} Or give a file, a folder or a Hub name (owner/name).")
    return name.startswith(_HUB) or bool(_HUB_NAME.fullmatch(name) and not Path(name).parent.is_dir())


def _refuse(source: str, **options: str | None) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(f"{source} has no {option} to choose. Leave out `{option}`.")

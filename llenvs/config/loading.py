"""Reading a config file, and saying in one line what is wrong with it."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from llenvs.config.evaluation import EvalConfig
from llenvs.config.secrets import find_hidden
from llenvs.errors import InputError
from llenvs.files.yaml_file import read_yaml

MOST_VALUES = 100_000


def load_config(path: str | os.PathLike[str]) -> EvalConfig:
    """The validated config in a YAML file. It needs no key and no network, and imports none of the user's code.

    A repeated or unknown key is refused, and so is a file of over 1 MB. Data files, model folders and reward modules
    are looked for beside the config, and then in the working directory.
    """
    path = Path(path).expanduser()
    data = read_yaml(path, "config")
    try:
        return parse_config(data, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_config(data: Any, folder: str | os.PathLike[str] = ".") -> EvalConfig:
    """The validated config in plain values. Files and modules that it names may lie in `folder`."""
    if not isinstance(data, dict):
        raise InputError("A config is a mapping, with keys such as model, judge and environments.")
    _refuse_huge(data)
    if place := find_hidden(data):
        raise InputError(f"{place} was withheld from this copy of the config, as it may be a key. Write its value.")
    if isinstance(base := data.get("base_folder"), str):
        folder = (Path(folder) / Path(base).expanduser()).resolve()
    try:
        return EvalConfig.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def _refuse_huge(data: Any) -> None:
    """Raise if the config is too large. YAML's aliases can make a few lines expand without end."""
    pending, count = [data], 0
    while pending:
        value = pending.pop()
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if (count := count + len(children)) > MOST_VALUES:
            raise InputError(f"The config holds over {MOST_VALUES:,} values. Does an alias contain itself?")
        pending += children


def _explain(error: ErrorDetails) -> str:
    steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"] if str(step)[:1] != "<"]
    place = "".join(steps).lstrip(".")
    if error["type"] == "missing":
        return f"{place} is missing."
    if error["type"] == "model_type":
        example = ", such as {backend: openai, model: NAME}" if place.endswith("model") else ""
        return f"{place} must be a mapping{example}."
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{place}{': ' * bool(place)}{message}{'' if message.endswith('?') else '.'}"

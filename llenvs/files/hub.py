"""Data sets in the forms that Hugging Face's `datasets` knows: its objects, folders and the Hub."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import huggingface_hub
import numpy as np

from llenvs.errors import InputError, check_choice
from llenvs.files.reader import is_row_file, read_rows
from llenvs.files.rows import JoinedRows, Row, Rows


class DatasetRows(Rows):
    """A `Dataset` as plain Python values, with each class label's name in place of its number."""

    def __init__(self, dataset: datasets.Dataset, name: str) -> None:
        self.name = name
        self._dataset = dataset
        self.columns = tuple(dataset.column_names)
        if dataset.format["type"] != "custom":
            self._dataset = dataset.with_format(None)
        elif len(dataset):
            self.columns = tuple(dataset[0])
        self._features = {
            column: feature
            for column, feature in dataset.features.items()
            if isinstance(feature, datasets.ClassLabel) or feature == datasets.Value("float32")
        }

    def __len__(self) -> int:
        return len(self._dataset)

    def _read(self, start: int, stop: int) -> list[Row]:
        batch = dict(self._dataset[start:stop])
        for column in self._features.keys() & batch.keys():
            batch[column] = [_as_meant(value, self._features[column]) for value in batch[column]]
        return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]


def _as_meant(value: Any, feature: Any) -> Any:
    if isinstance(feature, datasets.ClassLabel) and isinstance(value, int):
        return feature.names[value] if value >= 0 else None
    return float(str(np.float32(value))) if isinstance(value, float) else value


def dataset_rows(dataset: Any, split: str | None = None, name: str | None = None) -> Rows:
    """The rows of a `Dataset`, or of one split of a `DatasetDict`."""
    if isinstance(dataset, datasets.DatasetDict):
        dataset = dataset[_choose_split(dataset, split)]
    elif not isinstance(dataset, datasets.Dataset):
        raise InputError(f"Tasks cannot come from a {type(dataset).__name__}. Pass a Dataset, or list(it.take(n)).")
    elif split not in (None, str(dataset.split)):
        raise InputError(f"{name or 'This Dataset'} has no split {split!r}, being a single table. Leave out `split`.")
    return DatasetRows(dataset, name or dataset.info.dataset_name or "dataset")


def load_rows(name: str, config: str | None, split: str | None, revision: str | None = None) -> Rows:
    """One split of a folder or of a Hub data set."""
    try:
        return _load(name, config, split, revision)
    except InputError:
        raise
    except Exception as error:  # The libraries raise builtins, their own errors and those of their HTTP client.
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")[:400]
        fix = "Check its files." if Path(name).is_dir() else "Check its name, your connection and HF_TOKEN."
        raise InputError(f"Cannot load {name}: {cause}. {fix}") from error


def _load(name: str, config: str | None, split: str | None, revision: str | None) -> Rows:
    place = name
    if Path(name).is_dir():
        place = str(Path(name).resolve())
        if Path(name, "state.json").exists() or Path(name, "dataset_dict.json").exists():
            if config is not None:
                raise InputError(f"{name} was written by save_to_disk, so it has no configs. Leave out `config`.")
            return dataset_rows(datasets.load_from_disk(place), split, name)
    elif huggingface_hub.is_offline_mode():
        with suppress(FileNotFoundError):
            place = huggingface_hub.snapshot_download(
                name, repo_type="dataset", revision=revision, local_files_only=True
            )
    builder = datasets.load_dataset_builder(place, config, revision=revision)
    if builder.config.data_files and _has_plain_files(builder):
        files = builder.config.data_files[_choose_split(builder.config.data_files, split)]
        return JoinedRows([read_rows(_download(file)) for file in files], name)
    builder.download_and_prepare()
    return dataset_rows(builder.as_dataset(), split, name)


def _has_plain_files(builder: Any) -> bool:
    """Whether our reader can take the files. That of `datasets` would turn 007 into 7."""
    settings = ("field", "delimiter", "names", "column_names", "encoding", "skiprows")
    files = [file for split in builder.config.data_files.values() for file in split]
    return (
        builder.name in ("json", "csv")
        and all(map(is_row_file, files))
        and not any(getattr(builder.config, setting, None) not in (None, "utf-8") for setting in settings)
    )


def _download(file: str) -> str:
    if not file.startswith("hf://"):
        return file
    place = huggingface_hub.HfFileSystem().resolve_path(file)
    return huggingface_hub.hf_hub_download(
        place.repo_id, place.path_in_repo, repo_type=place.repo_type, revision=place.revision
    )


def _choose_split(splits: Iterable[Any], split: str | None) -> str:
    names = [str(name) for name in splits]
    if split is not None:
        check_choice("split", split, names)
        return split
    if len(names) == 1 or "train" in names:
        return "train" if "train" in names else names[0]
    raise InputError(f"This data set has the splits {', '.join(names)}. Choose one with `split`.")

"""Open a file by its suffix, and word what goes wrong."""

import difflib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from llenvs.errors import InputError
from llenvs.files.csv_rows import read_table
from llenvs.files.json_rows import JsonRows, read_json
from llenvs.files.rows import Rows
from llenvs.files.text_rows import Source

_TEXT_READERS: dict[str, Callable[[Source], Rows]] = {
    ".jsonl": JsonRows,
    ".ndjson": JsonRows,
    ".json": read_json,
    ".csv": partial(read_table, usual_delimiter=","),
    ".tsv": partial(read_table, usual_delimiter="\t"),
}


def is_row_file(path: str | os.PathLike[str]) -> bool:
    """Whether the suffix is one that `read_rows` takes."""
    return _format(Path(path)) in _TEXT_READERS or Path(path).suffix.lower() == ".parquet"


def read_rows(path: str | os.PathLike[str]) -> Rows:
    """The rows of a file, with values as typed. The whole file is checked now, and a row is parsed when asked for."""
    path = Path(os.path.expanduser(path))
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file in it.")
        path.stat()
        if not is_row_file(path):
            raise InputError(f"Cannot tell the format of {path}. Save it as .jsonl, .json, .csv, .tsv or .parquet.")
        if path.suffix.lower() == ".parquet":
            from llenvs.files.parquet_rows import ParquetRows  # pyarrow is slow to import.

            return ParquetRows(path)
        return _read_text(Source(path), _format(path))
    except FileNotFoundError:
        raise _missing(path) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_text(source: Source, suffix: str) -> Rows:
    try:
        return _TEXT_READERS[suffix](source)
    except UnicodeDecodeError:
        with source.open() as file:
            line = next(n for n, data in enumerate(file, 1) if data.decode(errors="ignore").encode() != data)
        raise source.error(line, 'this is not UTF-8 text. Save the file as UTF-8 ("CSV UTF-8" in Excel).') from None


def _missing(path: Path) -> InputError:
    nearest = []
    with suppress(OSError):
        nearest = difflib.get_close_matches(path.name, os.listdir(path.parent), n=1, cutoff=0.7)
    fix = f"Did you mean {path.with_name(nearest[0])}?" if nearest else f"Looked in {path.absolute().parent}."
    return InputError(f"No such file: {path}. {fix}")

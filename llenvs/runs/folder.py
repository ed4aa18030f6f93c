"""A run's folder: who may write to it, and what is left to do in it."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import filelock

from llenvs.config.changes import first_change
from llenvs.config.secrets import without_secrets
from llenvs.errors import InputError
from llenvs.runs.reward_code import code_digests
from llenvs.store import StoreError, connect
from llenvs.store.reading import read_meta
from llenvs.text import to_json

UNPLAYED, FAILED, FINISHED = range(3)


def file_digest(name: Any) -> str | None:
    """The SHA-256 of a local file, by which a run notices a change to it. None if `name` is no file."""
    if not isinstance(name, str | os.PathLike) or not os.path.isfile(name):
        return None
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class RunFolder:
    """A run's folder, while this process alone holds it."""

    def __init__(self, path: Path, meta: Mapping[str, Any]) -> None:
        self.path = path
        self.meta = meta

    @staticmethod
    @contextmanager
    def open(path: str | os.PathLike[str], config: Mapping[str, Any]) -> Iterator["RunFolder"]:
        """Start a run of `config` in `path`, or resume one. Other rewards, or a second process, are refused."""
        path = Path(path).expanduser()
        lock = filelock.FileLock(path / ".lock", blocking=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another process is running in {path}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise StoreError(f"Cannot write a run to {path}: {error.strerror}.") from None
        try:
            with closing(connect(path, create=True)) as connection:
                meta = read_meta(connection)
            config = without_secrets(dict(config))
            wanted = json.loads(to_json(config))
            # A run of store version 1 holds the secrets too.
            if changed := first_change(without_secrets(meta.get("config", wanted)), dict(config)):
                raise InputError(f"{path} holds a run with another {changed}. Choose a new folder with --out.")
            code, known = code_digests(wanted), meta.get("reward_code", {})
            if edited := next((name for name in code if known.get(name, code[name]) != code[name]), None):
                raise InputError(
                    f"The module {edited!r} has changed since the run in {path} began, so its scores would be mixed. "
                    "Undo the edit, or choose a new folder with --out."
                )
            yield RunFolder(path, {**meta, "config": wanted, "reward_code": known | code})
        finally:
            lock.release()

    def has_open_batches(self) -> bool:
        with closing(connect(self.path)) as connection:
            return connection.execute("SELECT 1 FROM batches WHERE unread").fetchone() is not None

    def progress(self, environment: str, tasks: int, samples: int) -> bytearray:
        """UNPLAYED, FAILED or FINISHED for each episode, at `task_index * samples + sample`."""
        states = bytearray(tasks * samples)
        with closing(connect(self.path)) as connection:
            query = "SELECT episode, task_index, failed FROM steps WHERE environment = ? AND done"
            for episode, task_index, failed in connection.execute(query, (environment,)):
                states[task_index * samples + int(episode.rpartition("/")[2])] = FAILED if failed else FINISHED
        return states

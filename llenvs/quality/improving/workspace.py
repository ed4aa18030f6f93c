"""Where the improved config goes, and the folder beside it that lets a run resume."""

import os
from pathlib import Path

from llenvs.errors import InputError
from llenvs.quality.improving.judge_file import Candidate, JudgeFile
from llenvs.runs.folder import file_digest


class Workspace:
    """The output file, checked before anything is paid for. Only an unedited earlier result is ever replaced."""

    def __init__(self, file: JudgeFile, out: str | os.PathLike[str] | None) -> None:
        self._file = file
        self.out = Path(out).expanduser() if out else file.path.with_name(f"{file.path.stem}.improved.yaml")
        if self.out.suffix not in (".yaml", ".yml"):
            raise InputError(f"Cannot write a config as {self.out}. Name a .yaml file with --out.")
        self.folder = self.out.with_suffix(".cache")
        self.judgments, self.spend = self.folder / "judgments.db", self.folder / "spend"
        self._last_written = self.folder / "written.sha256"
        self._check_replaceable()

    def create(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Choose another --out.") from None

    def save(self, candidate: Candidate) -> None:
        self._check_replaceable()
        try:
            self.out.unlink(missing_ok=True)
            self._file.write(candidate, self.out)
            self._last_written.write_text(str(file_digest(self.out)))
        except OSError as error:
            raise InputError(f"Cannot write {self.out}: {error.strerror}. Mend that, and run it again.") from None

    def _check_replaceable(self) -> None:
        if not self.out.exists():
            return
        if self.out.samefile(self._file.path):
            raise InputError(f"{self.out} is the config to improve, which is never overwritten. Choose another --out.")
        if not (self._last_written.is_file() and self._last_written.read_text() == file_digest(self.out)):
            raise InputError(
                f"{self.out} exists, and is not as this command left it. Move it, or choose another --out."
            )

"""A total in dollars, in a file that several processes add to."""

import logging
import os
from pathlib import Path

from llenvs.errors import InputError

LONGEST_WAIT = 10.0

logger = logging.getLogger("llenvs")


class Ledger:
    """One number as text, under a lock. SQLite would not do, since machines may share the file over a network."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._warned = False
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._trade(0.0, 0.0, 0.0)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot keep spend in {self.path}: {error}. Mend it, or choose another path.") from None

    def trade(self, held: float, wanted: float, limit: float) -> tuple[float, float] | None:
        """Give `held` back and take up to `wanted`. Returns the total without either, and the amount taken."""
        try:
            return self._trade(held, wanted, limit)
        except (OSError, ValueError) as error:
            if not self._warned:
                logger.warning("Cannot keep spend in %s: %s. This process counts on alone.", self.path, error)
            self._warned = True
            return None

    def _trade(self, held: float, wanted: float, limit: float) -> tuple[float, float]:
        from filelock import FileLock

        # Written in place at one width, so that neither a crash nor a full disk leaves the file empty.
        lock = FileLock(f"{self.path}.lock", timeout=LONGEST_WAIT)
        with lock.acquire(poll_interval=0.001), open(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666), "r+") as file:
            total = max(float(file.read() or 0) - held, 0.0)
            taken = max(min(wanted, limit - total), 0.0)
            file.seek(0)
            file.write(f"{total + taken!r:<31}\n")
            file.truncate()
        return total, taken

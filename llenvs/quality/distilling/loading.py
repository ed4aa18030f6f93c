"""Importing the training libraries, and loading a saved student, without their messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from llenvs.core.judge import RewardModel
from llenvs.core.signal import Signal
from llenvs.core.state import Action, State
from llenvs.errors import MissingExtraError
from llenvs.runtime.context import CallContext
from llenvs.runtime.warnings import LimitedWarning


class SavedStudent(RewardModel):
    """A student as users load it. It does not warn of responses that are too long, since a search makes many.

    Args:
        ceiling: Lowers higher scores to this. An audit counts a cheat that scores as high as a right answer, so
            without it a student that pays 0.98 for a cheat and 0.99 for an answer would pass.
    """

    def __init__(self, folder: str | Path, ceiling: float = 1.0, **options: Any) -> None:
        super().__init__(folder, name="student", **options)
        self._warn = LimitedWarning(first=0)
        self._ceiling = ceiling

    async def _judge(self, state: State, action: Action, context: CallContext) -> Signal:
        signal = await super()._judge(state, action, context)
        return replace(signal, reward=self._ceiling) if (signal.score or 0) > self._ceiling else signal


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Check that the training libraries are installed, and hide transformers' progress bars and loading notes."""
    if missing := [package for package in ("torch", "transformers") if find_spec(package) is None]:
        raise MissingExtraError(f'distill needs {missing[0]}. Run: pip install ".[local]" in a clone.')
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()

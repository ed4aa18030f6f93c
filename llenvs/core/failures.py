"""Stopping when a judge keeps failing, since training on a dead judge is worse than stopping."""

from collections import deque
from collections.abc import Iterable

from llenvs.core.reward import Signal, SignalBundle
from llenvs.errors import InputError, LlenvsError

WINDOW, FEWEST_JUDGMENTS = 200, 20


class JudgeFailureError(LlenvsError, RuntimeError):
    """A judge cannot work until someone acts, or fails too often."""


class FailureMonitor:
    """Raises when over `max_failure_rate` of a reward's last 200 judgments failed, once 20 have finished.

    A failure that no retry can mend, such as a bad key, raises at once. A rate of 1 never raises.
    """

    def __init__(self, max_failure_rate: float = 0.2) -> None:
        if not 0 <= max_failure_rate <= 1:
            raise InputError(f"max_failure_rate must be from 0 to 1, not {max_failure_rate!r}.")
        self.max_failure_rate = max_failure_rate
        self._recent: dict[str, deque[bool]] = {}

    def check(self, bundles: Iterable[SignalBundle]) -> None:
        """Count a batch's judgments, and raise if it is time to stop."""
        if self.max_failure_rate == 1:
            return
        failures: dict[str, Signal] = {}
        for bundle in bundles:
            for signal in bundle.signals:
                metadata = signal.metadata or {}
                if metadata.get("masked"):  # Left out by a setting, not by a fault.
                    continue
                if cause := metadata.get("broken_member") or (signal.failed and metadata.get("fatal") and signal.error):
                    raise JudgeFailureError(f"{signal.name!r} cannot go on. {cause}")
                if signal.reward is not None or signal.failed:
                    if signal.name not in self._recent:
                        self._recent[signal.name] = deque(maxlen=WINDOW)
                    self._recent[signal.name].append(signal.failed)
                if signal.failed:
                    failures[signal.name] = signal
        for name, signal in failures.items():
            recent = self._recent[name]
            if len(recent) >= FEWEST_JUDGMENTS and sum(recent) > self.max_failure_rate * len(recent):
                raise JudgeFailureError(
                    f"{name!r} failed on {sum(recent)} of its last {len(recent)} judgments. Latest: {signal.error}"
                )

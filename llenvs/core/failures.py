"""Stopping when a judge keeps failing, since training on a dead judge is worse than stopping."""

from collections import defaultdict, deque
from collections.abc import Iterable

from llenvs.core.signal import Signal, SignalBundle, Status
from llenvs.errors import InputError, LlenvsError
from llenvs.runtime.warnings import LimitedWarning

WINDOW, FEWEST_JUDGMENTS = 200, 20
BLAMED_SHARE_TO_WARN, BLAMED_SHARE_TO_STOP = 0.2, 0.5


class JudgeFailureError(LlenvsError, RuntimeError):
    """A judge cannot work until someone acts, or gives too few verdicts to train on."""


class FailureMonitor:
    """Raises when over `max_failure_rate` of a reward's last 200 judgments failed, once 20 have finished.

    A failure that no retry can mend, such as a bad key, raises at once, even from inside a panel or a cascade.
    Blamed responses have their own limits: it warns past a fifth, and raises past half. A rate of 1 never raises.
    """

    def __init__(self, max_failure_rate: float = 0.2) -> None:
        if not 0 <= max_failure_rate <= 1:
            raise InputError(f"max_failure_rate must be from 0 to 1, not {max_failure_rate!r}.")
        self.max_failure_rate = max_failure_rate
        self._recent: defaultdict[str, deque[Status]] = defaultdict(_window)
        self._warn = LimitedWarning(every=60)

    def check(self, bundles: Iterable[SignalBundle]) -> None:
        """Count a batch's judgments, and raise if it is time to stop."""
        latest: dict[tuple[str, Status], Signal] = {}
        for bundle in bundles:
            for signal in bundle.signals:
                if (signal.fatal or signal.parts) and (cause := signal.fatal_error) and self.max_failure_rate < 1:
                    raise JudgeFailureError(f"{signal.name!r} cannot go on. {cause}")
                status = Status.BLAMED if signal.parts and not signal.failed and signal.any_blamed else signal.status
                if status is not Status.NOT_APPLICABLE and not signal.masked:
                    self._recent[signal.name].append(status)
                    latest[signal.name, status] = signal
        for (name, status), signal in latest.items():
            if status is not Status.SCORED and len(self._recent[name]) >= FEWEST_JUDGMENTS:
                self._check_share(signal, status)

    def _check_share(self, latest: Signal, status: Status) -> None:
        recent = self._recent[latest.name]
        count, failed = recent.count(status), status is Status.FAILED
        problem = "failed on" if failed else "blamed the response in"
        message = f"{latest.name!r} {problem} {count} of its last {len(recent)} judgments. Latest: {_error_of(latest)}"
        limit = self.max_failure_rate if failed else BLAMED_SHARE_TO_STOP
        if self.max_failure_rate < 1 and count > limit * len(recent):
            raise JudgeFailureError(message)
        if not failed and count > BLAMED_SHARE_TO_WARN * len(recent):
            self._warn(message)


def _error_of(signal: Signal) -> str | None:
    return signal.error or next((_error_of(part) for part in signal.parts if part.any_blamed), None)


def _window() -> deque[Status]:
    return deque(maxlen=WINDOW)

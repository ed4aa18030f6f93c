"""Checking a sample of a cheap judge's sure verdicts against the last stage of its cascade."""

from collections import deque

from llenvs.core.inputs import in_sample, response_key
from llenvs.core.state import Transition
from llenvs.errors import InputError
from llenvs.runtime.warnings import LimitedWarning

DISAGREEMENT = 0.5
"""Two scores disagree if they are this share of the scale apart, or more."""
RECENT, FEWEST, MOST_DISAGREEING = 200, 30, 0.1


class CascadeMonitor:
    """Picks the sample, and warns when over a tenth of the latest 200 checks disagree.

    Attributes:
        checked: How many sure verdicts the last stage has scored too.
        overpaid: How many of those it scored far lower. A rise means that the policy has found a cheat.
        underpaid: How many it scored far higher.
    """

    def __init__(self, share: float, name: str) -> None:
        if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share <= 1:
            raise InputError(f"monitor must be a share of the responses from 0 to 1, such as 0.05, not {share!r}.")
        self.share, self._name = share, name
        self.checked = self.overpaid = self.underpaid = 0
        self._recent: deque[bool] = deque(maxlen=RECENT)
        self._warn = LimitedWarning(every=600)

    def samples(self, transition: Transition, whole_group: bool) -> bool:
        if not self.share:
            return False
        response = "" if whole_group else response_key(transition.action)
        # The prefix keeps this sample independent of one that picked the rows to be scored at all.
        return in_sample(f"monitor\0{transition.state.observation.prompt}", response, self.share)

    def record(self, sure: float, last: float) -> str:
        """Count one check, of two scores from 0 to 1. It returns "agreed" or "disagreed"."""
        self.checked += 1
        self.overpaid += sure - last >= DISAGREEMENT
        self.underpaid += last - sure >= DISAGREEMENT
        self._recent.append(disagreed := abs(sure - last) >= DISAGREEMENT)
        count, total = sum(self._recent), len(self._recent)
        if disagreed and total >= FEWEST and count > MOST_DISAGREEING * total:
            self._warn(
                f"In {self._name!r}, the last stage disagreed with {count} of the latest {total} sure verdicts that it "
                "checked. The policy may be exploiting the cheaper judge. Train that again on recent responses."
            )
        return "disagreed" if disagreed else "agreed"

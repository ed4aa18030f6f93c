"""`llenvs calibrate`: how well a judge agrees with people, and what can be fitted to bring it closer."""

from llenvs.quality.calibration.reporting import calibrate
from llenvs.quality.calibration.saving import save_fit, save_report

__all__ = ["calibrate", "save_fit", "save_report"]

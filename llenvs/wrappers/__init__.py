"""Environments built on other environments."""

from llenvs.wrappers.iterative import IterativeEnvironment
from llenvs.wrappers.redaction import MASK, redact, shown_feedback

__all__ = ["MASK", "IterativeEnvironment", "redact", "shown_feedback"]

"""Running episodes into a run folder, and summarising what is there."""

from llenvs.runs.compare_sides import compare
from llenvs.runs.engine import Observer, Progress
from llenvs.runs.estimate import estimate_file, estimate_run
from llenvs.runs.evaluation import run
from llenvs.runs.scoring import score_file
from llenvs.runs.summary import summarize
from llenvs.store.reading import read_steps

__all__ = [
    "Observer",
    "Progress",
    "compare",
    "estimate_file",
    "estimate_run",
    "read_steps",
    "run",
    "score_file",
    "summarize",
]

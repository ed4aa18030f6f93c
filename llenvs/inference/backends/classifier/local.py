"""The backend for a sequence classifier in this process."""

import os
from collections import deque
from functools import partial
from typing import Any

from llenvs.inference.backends.classifier.head import Label, checked_label
from llenvs.inference.backends.classifier.loading import STAMPED_FILES, loading
from llenvs.inference.backends.local import LocalBackend
from llenvs.inference.backends.local.jobs import Job, JobQueue, JobWorker, Limits, ModelSource
from llenvs.runtime.bridge import PerProcess

_FIX = (
    "Give the Hugging Face name or the folder of a sequence classifier that fits the device and needs no custom code; "
    "for a gated one, run `hf auth login`."
)


class LocalClassifier(LocalBackend):
    """Runs a transformers sequence classifier on CPU or CUDA. `RewardModel` describes the arguments."""

    stamped_files = STAMPED_FILES

    def __init__(self, model: str | os.PathLike[str], *, label: Label = None, **options: Any) -> None:
        super().__init__(model, **options)
        self._label = checked_label(label)
        self._queue = PerProcess(partial(JobQueue, partial(_start_worker, self._source, self._limits, label)))

    @property
    def identity(self) -> str:
        return f"{super().identity} {self._label!r} {self._limits.max_context}"


def _start_worker(source: ModelSource, limits: Limits, label: Label, arrivals: deque[Job]) -> JobWorker:
    with loading(source.name, _FIX):
        from llenvs.inference.backends.classifier.worker import Classifier, Worker
        from llenvs.inference.backends.local.model import load_once

        return Worker(load_once(source, Classifier), limits, label, arrivals)

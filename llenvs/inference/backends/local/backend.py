"""The backend for a chat model in this process."""

import os
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from llenvs.inference.backend import Backend
from llenvs.inference.backends.local.jobs import WEIGHT_FILES, Job, JobQueue, Limits, ModelSource
from llenvs.inference.errors import FatalError
from llenvs.inference.types import Completion, Request
from llenvs.runtime.bridge import PerProcess

if TYPE_CHECKING:
    from llenvs.inference.backends.local.worker import Worker

EMBEDDED_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class LocalBackend(Backend):
    """Runs `model`, a Hugging Face name or a folder, on CPU or CUDA. It loads at the first request.

    `batch_size` caps the replies generated together, `batch_tokens` the prompt tokens in a forward pass, and
    `max_context` a prompt with its reply. Whatever is left unset suits the model and the device.
    """

    reply_ceiling = 2048  # Small models that run this long are repeating themselves, for minutes.
    bills_abandoned_calls = False
    stamped_files: Sequence[str] = WEIGHT_FILES
    """The suffixes of the files in a model's folder whose change outdates its cached replies."""

    def __init__(
        self,
        model: str | os.PathLike[str] = EMBEDDED_MODEL,
        *,
        device: Any = None,
        dtype: Any = None,
        batch_size: int | None = None,
        batch_tokens: int | None = None,
        max_context: int | None = None,
        **options: Any,
    ) -> None:
        self._source = ModelSource.of(model, device, dtype, self.stamped_files)
        self._limits = Limits(batch_size, batch_tokens, max_context).checked()
        self._queue = PerProcess(partial(JobQueue, partial(_start_worker, self._source, self._limits)))
        super().__init__(self._source.name, **options)

    @property
    def device(self) -> str | None:
        """The device that was asked for."""
        return self._source.device

    @property
    def identity(self) -> str:
        return f"{super().identity} {self._source.stamp} {self._source.dtype}"

    async def _complete(self, request: Request) -> Completion:
        return await self._queue.get().submit(request)


def _start_worker(source: ModelSource, limits: Limits, arrivals: deque[Job]) -> "Worker":
    try:
        from llenvs.inference.backends.local.model import load
        from llenvs.inference.backends.local.worker import Worker
    except ImportError as error:
        raise FatalError(f"LocalBackend needs {error.name}. Run: pip install '.[local]' in a clone") from error
    return Worker(load(source), limits, arrivals)

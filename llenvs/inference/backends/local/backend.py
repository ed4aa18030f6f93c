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
    """Runs a transformers chat model in this process, on CPU or CUDA. It needs the `local` extra.

    The model loads at the first request. Backends with the same model, device and dtype share its weights, and the
    model asked for last stays loaded after its backends are gone. A backend pickles without its weights, and a forked
    child loads its own. CUDA cannot be used in a fork of a process that has used it, so start GPU workers with `spawn`.
    A checkpoint saved over a folder is a new model to backends made afterwards, and to the cache.

    With `scoring="expected"`, each verdict gets the probability that the reply starts with it, summed over its cases
    and a leading space. A verdict may span tokens, and a reply that goes on from 1 to 10 counts for 10 alone. The 64
    largest logits are computed in float32. Thinking is switched off in the chat template, and a `<think>` block that
    opens anyway is closed first. Other reasoning formats, such as gpt-oss's channels, need a server.

    Generation follows each request's `temperature`, `top_p`, `max_tokens`, `stop` and `seed`, and leaves torch's
    global random state alone. It ignores JSON schemas and the checkpoint's sampling defaults. `reasoning_effort="none"`
    switches thinking off, and `extra_body={"chat_template_kwargs": {...}}` reaches the chat template.

    Text such as `<|im_end|>` in a message stays text. If the template has no system role, the system message starts the
    user's. Tools go to the template if it writes calls as `<tool_call>` blocks, and are otherwise described in the
    system message, with their results in user turns. Either way those blocks stay in the reply's text. Nothing is cut:
    a prompt or a reply that does not fit raises `ContextOverflowError` for that request alone.

    Requests that arrive together run as one prefix tree, so what they share is computed once, and the latest two
    prefixes stay cached. A batch that fails or runs out of GPU memory is split, so that a request fails alone.
    Recurrent and hybrid models (Mamba, LFM2, Qwen3.5), models with LongRoPE or chunked attention, and some older ones
    run as padded rows and share nothing. The tree's mask rules out FlashAttention, so on a GPU, prompts of many
    thousand tokens that share nothing are slower than in plain transformers. cuDNN attention is off for the whole
    process during a CUDA pass.

    Args:
        model: A Hugging Face name or a folder, with a chat template. Code that ships with a model is never run.
        device: A torch device, by default CUDA if there is one. "cuda" is the GPU numbered `LOCAL_RANK`, or the first.
        dtype: "bfloat16", "float16" or "float32", by default the checkpoint's own. By default a CPU without bfloat16
            keeps those weights and computes in float32, and a GPU without it uses float32 throughout. In bfloat16, a
            score moves slightly with the other prompts in its batch.
        batch_size: The most replies generated together, by default 16 on CPU and 64 on CUDA. There are fewer if their
            prompts pass 32 times `batch_tokens`.
        batch_tokens: The prompt tokens in one forward pass, by default 512 on CPU and 2,048 on CUDA.
        max_context: A limit on a prompt with its reply, if lower than the model's.
        options: The arguments of `Backend`, such as `cache`.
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

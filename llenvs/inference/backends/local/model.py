"""Loading a model once, however many backends use it."""

import gc
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from llenvs.inference.backends.local.chat import END_THINK, THINK, Chat
from llenvs.inference.backends.local.devices import (
    check_lookups,
    first_line,
    has_bfloat16,
    is_out_of_memory,
    usable_device,
)
from llenvs.inference.backends.local.jobs import ModelSource
from llenvs.inference.backends.local.readers import RowReader, TreeReader
from llenvs.inference.backends.local.widening import compute_in_float32, cpu_has_bfloat16
from llenvs.inference.errors import FatalError
from llenvs.inference.types import Request
from llenvs.runtime.bridge import process_local

M = TypeVar("M")


class Model:
    """A network and its tokenizer. Once built, they are used only on `thread`."""

    def __init__(self, name: str, network: Any, tokenizer: Any) -> None:
        self.name = name
        self.device: torch.device = network.device
        self.chat = Chat(tokenizer)
        self.reader = TreeReader(network) if TreeReader.suits(network) else RowReader(network)
        config = network.config.get_text_config(decoder=True)
        self.context: int = getattr(config, "max_position_embeddings", None) or min(
            tokenizer.model_max_length, sys.maxsize
        )
        ends = network.generation_config.eos_token_id
        self.end_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="llenvs-model")
        if THINK in tokenizer.get_added_vocab():
            self.chat.thinks_unasked = self._opens_thinking()

    @torch.inference_mode()
    def _opens_thinking(self) -> bool:
        question = Request([{"role": "user", "content": "Is 91 a prime number?"}], choices=("Yes", "No"))
        prompt, _ = self.chat.prompt(question, self.context)
        [(_, logits)] = self.reader.read([(None, prompt)], len(prompt))
        return END_THINK not in self.chat.decode(prompt[-8:]) and self.chat.decode([int(logits.argmax())]) == THINK


class _Loaded:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.models: WeakValueDictionary[tuple[object, ModelSource], object] = WeakValueDictionary()
        self.latest: object = None
        """Outlives its backends, since a pool's worker unpickles a new backend for every task."""


def load(source: ModelSource) -> Model:
    return load_once(source, _load)


def load_once(source: ModelSource, build: Callable[[ModelSource], M]) -> M:
    """The process's one `build(source)`, with the source's device and dtype filled in."""
    loaded = process_local(_Loaded)
    with loaded.lock:
        device = usable_device(source.device)
        source = source._replace(device=str(device), dtype=source.dtype or _default_dtype(device))
        model = loaded.models.get((build, source))
        if model is None:
            loaded.latest = None
            model = loaded.models[build, source] = _within_memory(build, source)
        loaded.latest = model
        return cast(M, model)


def _within_memory(build: Callable[[ModelSource], M], source: ModelSource) -> M:
    try:
        return build(source)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    gc.collect()  # Outside the handler, whose traceback holds on to the weights that did fit.
    raise FatalError(f"{source.name!r} does not fit on {source.device}. Use a smaller model or another device.")


def _default_dtype(device: torch.device) -> str:
    """The checkpoint's own, except on a GPU that emulates bfloat16."""
    return "float32" if device.type == "cuda" and not has_bfloat16(device) else "auto"


def _load(source: ModelSource) -> Model:
    name = source.name
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not tokenizer.chat_template:
            raise FatalError(f"{name!r} has no chat template. Use an instruction-tuned model.")
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name, dtype=source.dtype, trust_remote_code=False, output_loading_info=True
        )
        network, report = loaded
        if missing := report["missing_keys"]:  # transformers would fill them with random numbers.
            raise FatalError(f"{name!r} lacks weights such as {min(missing)}. Use a whole causal language model.")
        if (source.device, source.dtype) == ("cpu", "auto") and not cpu_has_bfloat16():
            compute_in_float32(network)
        check_lookups(network)
        return Model(name, network.to(source.device), tokenizer)
    except Exception as error:
        if isinstance(error, FatalError) or is_out_of_memory(error):
            raise
        raise FatalError(
            f"Cannot load {name!r}: {first_line(error)}. Give the Hugging Face name or the folder of a chat model that "
            "needs no custom code; for a gated one, run `hf auth login`."
        ) from error

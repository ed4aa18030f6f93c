"""The backend for a sequence classifier at vLLM's or SGLang's `/classify`."""

import asyncio
import dataclasses
import os
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from llenvs.errors import InputError, check_count
from llenvs.inference.backend import Backend, Bill
from llenvs.inference.backends.api.base import NO_COMPLETION
from llenvs.inference.backends.api.connection import DirectConnection
from llenvs.inference.backends.api.credentials import Provider
from llenvs.inference.backends.api.failures import classify
from llenvs.inference.backends.classifier.head import Head, Label, checked_label
from llenvs.inference.backends.classifier.loading import STAMPED_FILES, Preprocessor, loading
from llenvs.inference.backends.local.jobs import ModelSource
from llenvs.inference.dispatcher import Dispatcher, Traffic
from llenvs.inference.endpoint import Endpoint
from llenvs.inference.errors import ContextOverflowError, FatalError
from llenvs.inference.types import Completion, Request
from llenvs.runtime.bridge import PerProcess
from llenvs.runtime.context import CallContext
from llenvs.text import from_json

TRAFFIC_OPTIONS = tuple(field.name for field in dataclasses.fields(Traffic))

_PROVIDER = Provider("openai", "OpenAI", "", "/classify", "", ())
_FIX = (
    "A served model's tokenizer and config are needed here too. Give their Hugging Face name or folder as tokenizer=."
)
_PROBE_TOKENS = [0]


class ServedClassifier(Backend):
    """Sends token ids, so that the server adds no second BOS and reads no text as a special token.

    A server is sent the keys of both vLLM and SGLang, each of which ignores the other's, until a reply shows which it
    is. `RewardModel` describes the arguments.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        base_url: str | Sequence[str],
        *,
        tokenizer: str | os.PathLike[str] | None = None,
        label: Label = None,
        max_context: int | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        **options: Any,
    ) -> None:
        self.traffic = Traffic(**{name: options.pop(name) for name in TRAFFIC_OPTIONS if name in options})
        super().__init__(os.fspath(model), **options)
        self.urls = sorted({url.removesuffix("/classify").removesuffix("/v1") for url in _PROVIDER.addresses(base_url)})
        if max_context is not None:
            check_count("max_context", max_context)
        if self.budget is not None and self.prices is None:
            raise InputError(f"A budget needs prices, and {self.model!r} has none. Give prices, which may be 0.")
        source = ModelSource.of(tokenizer or model, None, None, STAMPED_FILES)
        self._settings = f"{source.name} {source.stamp} {checked_label(label)!r} {max_context}"
        self._tokenizer = PerProcess(partial(_Tokenizer, source.name, label, max_context))
        self._connection = DirectConnection(_PROVIDER, self.urls, api_key, api_key_env)
        self._dispatcher = PerProcess(self._make_dispatcher)
        self._is_vllm: dict[str, bool] = {}

    @property
    def identity(self) -> str:
        return f"{super().identity} {' '.join(self.urls)} {self._settings}"

    def _make_dispatcher(self) -> Dispatcher:
        return Dispatcher(self.urls, self.traffic, self._send, self._connection.listens)

    async def _call(self, request: Request, context: CallContext, bill: Bill) -> Completion:
        *before, last = request.messages
        encoded = [*before, {**last, "input_ids": await self._tokenizer.get().encode(request)}]
        return await self._dispatcher.get().call(request._replace(messages=encoded), context, bill)

    async def _send(self, endpoint: Endpoint, request: Request, bill: Bill | None) -> Completion:
        url, tokens, started = endpoint.url, request.messages[-1].get("input_ids", _PROBE_TOKENS), time.perf_counter()
        vllm = {"model": self.model, "input": tokens, "use_activation": False, "add_special_tokens": False}
        sglang = {"input_ids": tokens}
        is_vllm = self._is_vllm.pop(url, None) if bill is None else self._is_vllm.get(url)  # It may have been replaced.
        body = vllm | sglang if is_vllm is None else vllm if is_vllm else sglang
        status, headers, content = await self._connection.post(url, body, bill)
        if status != 200 or (parsed := _parse(content)) is None:
            text = content[:1_000_000].decode(errors="replace")
            if len(key := self._connection.key(url)) >= 8:  # Servers quote the key that they reject.
                text = text.replace(key, "[key]")
            raise classify(status, headers, text)
        self._is_vllm[url], outputs, read = parsed
        if 0 < read < len(tokens):
            raise ContextOverflowError(f"The server read only {read:,} of {len(tokens):,} tokens.", read)
        reply = Completion(repr(self._tokenizer.get().head.raw_score(outputs)), prompt_tokens=len(tokens))
        return bill.charge(reply, time.perf_counter() - started) if bill else reply


def _parse(content: bytes) -> tuple[bool, list[float], int] | None:
    """Whether a reply is vLLM's, its outputs, and how many tokens the server says that it read."""
    with suppress(*NO_COMPLETION):
        reply = from_json(content)
        [reply] = reply if isinstance(reply, list) else [reply]
        is_vllm = "data" in reply
        outputs = reply["data"][0]["probs"] if is_vllm else reply["embedding"]
        # JSON has no NaN, and servers write null for it.
        numbers = [float("nan" if each is None else each) for each in (outputs if type(outputs) is list else [outputs])]
        return is_vllm, numbers, int((reply.get("usage" if is_vllm else "meta_info") or {}).get("prompt_tokens") or 0)
    return None


class _Tokenizer:
    """A model's preprocessor, loaded and used on a thread of its own."""

    head: Head

    def __init__(self, name: str, label: Label, max_context: int | None) -> None:
        self._name, self._label, self._max_context = name, label, max_context
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="llenvs-tokenizer")
        self._loaded: Future[Preprocessor] | None = None

    async def encode(self, request: Request) -> list[int]:
        loaded = self._loaded = self._loaded or self._thread.submit(self._load)
        try:
            return await asyncio.wrap_future(self._thread.submit(self._encode, loaded, request))
        except FatalError:
            if self._loaded is loaded and loaded.exception():  # Later calls share one more try.
                self._loaded = None
            raise

    def _load(self) -> Preprocessor:
        with loading(self._name, _FIX):
            preprocessor = Preprocessor(self._name)
        self.head = Head(preprocessor.config, self._label)
        return preprocessor

    def _encode(self, loaded: Future[Preprocessor], request: Request) -> list[int]:
        if error := loaded.exception():
            raise FatalError(str(error))
        preprocessor = loaded.result()
        inputs = preprocessor.encoder.encode(request.messages, preprocessor.limit(self._max_context))
        if any(inputs.get("token_type_ids", ())) and getattr(preprocessor.config, "type_vocab_size", 0) > 1:
            raise FatalError(f"{self._name!r} reads token types, which /classify cannot carry. Leave out base_url.")
        return inputs["input_ids"]

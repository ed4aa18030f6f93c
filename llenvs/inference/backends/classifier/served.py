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
from llenvs.inference.backends.classifier.head import Head, Label, check_outputs, checked_label
from llenvs.inference.backends.classifier.inputs import plain_chat
from llenvs.inference.backends.classifier.loading import STAMPED_FILES, Preprocessor, loading
from llenvs.inference.backends.local.jobs import ModelSource
from llenvs.inference.dispatcher import Dispatcher, Traffic
from llenvs.inference.endpoint import Endpoint
from llenvs.inference.errors import ContextOverflowError, FatalError, RejectedError, UnconfirmedFatalError
from llenvs.inference.types import Completion, Request
from llenvs.runtime.bridge import PerProcess
from llenvs.runtime.context import CallContext
from llenvs.runtime.warnings import logger
from llenvs.text import from_json

TRAFFIC_OPTIONS = tuple(field.name for field in dataclasses.fields(Traffic))

_PROVIDER = Provider("openai", "OpenAI", "", "/classify", "", ())
_FIX = "Give the Hugging Face name or the folder of the served model's tokenizer and config as tokenizer=."
_PROBE_TOKENS = [0]


class ServedClassifier(Backend):
    """Sends token ids, so that the server adds no second BOS and reads no text as a special token.

    A server is sent the keys of both vLLM and SGLang, each of which ignores the other's, until a reply shows which it
    is. If no tokenizer loads under the served name, the turns are sent as `messages`, which only vLLM takes.
    `RewardModel` describes the arguments.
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
        required = bool(source.stamp) or any(each is not None for each in (tokenizer, label, max_context))
        self._tokenizer = PerProcess(partial(_Tokenizer, source.name, label, max_context, required))
        self._connection = DirectConnection(_PROVIDER, self.urls, api_key, api_key_env)
        self._dispatcher = PerProcess(self._make_dispatcher)
        self._is_vllm: dict[str, bool] = {}

    @property
    def identity(self) -> str:
        return f"{super().identity} {' '.join(self.urls)} {self._settings}"

    def _make_dispatcher(self) -> Dispatcher:
        return Dispatcher(self.urls, self.traffic, self._send, self._connection.listens)

    async def _call(self, request: Request, context: CallContext, bill: Bill) -> Completion:
        if tokens := await self._tokenizer.get().encode(request):
            *before, last = request.messages
            request = request._replace(messages=[*before, {**last, "input_ids": tokens}])
        return await self._dispatcher.get().call(request, context, bill)

    async def _send(self, endpoint: Endpoint, request: Request, bill: Bill | None) -> Completion:
        started, tokenizer = time.perf_counter(), self._tokenizer.get()
        if tokenizer.missing:
            score, count = await self._score_chat(endpoint.url, request, bill, tokenizer.missing)
        else:
            tokens = request.messages[-1].get("input_ids", _PROBE_TOKENS)
            score, count = tokenizer.head.raw_score(await self._outputs(endpoint.url, tokens, bill)), len(tokens)
        reply = Completion(repr(score), prompt_tokens=count)
        return bill.charge(reply, time.perf_counter() - started) if bill else reply

    async def _outputs(self, url: str, tokens: list[int], bill: Bill | None) -> list[float]:
        vllm = {"model": self.model, "input": tokens, "use_activation": False, "add_special_tokens": False}
        sglang = {"input_ids": tokens}
        is_vllm = self._is_vllm.pop(url, None) if bill is None else self._is_vllm.get(url)  # It may have been replaced.
        body = vllm | sglang if is_vllm is None else vllm if is_vllm else sglang
        self._is_vllm[url], outputs, read = await self._post(url, body, bill)
        if 0 < read < len(tokens):
            raise ContextOverflowError(f"The server read only {read:,} of {len(tokens):,} tokens.", read)
        return outputs

    async def _score_chat(self, url: str, request: Request, bill: Bill | None, missing: str) -> tuple[float, int]:
        """The raw score and the token count of a chat that the server tokenizes. vLLM refuses one that is too long."""
        body = {"model": self.model, "messages": plain_chat(request.messages), "use_activation": False}
        try:
            _, outputs, read = await self._post(url, body, bill)
        except RejectedError as error:
            raise UnconfirmedFatalError(f"The server takes no chat ({error}). {missing}", error) from None
        if len(outputs) != 1:
            raise FatalError(f"The model has {len(outputs)} outputs, which only its config explains. {missing}")
        check_outputs(outputs)
        return outputs[0], read

    async def _post(self, url: str, body: Any, bill: Bill | None) -> tuple[bool, list[float], int]:
        status, headers, content = await self._connection.post(url, body, bill)
        if status == 200 and (parsed := _parse(content)):
            return parsed
        text = content[:1_000_000].decode(errors="replace")
        if len(key := self._connection.key(url)) >= 8:  # Servers quote the key that they reject.
            text = text.replace(key, "[key]")
        raise classify(status, headers, text, body.get("messages", ()))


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
    missing: str | None = None
    """Why it did not load, if it is not `required`."""

    def __init__(self, name: str, label: Label, max_context: int | None, required: bool) -> None:
        self._name, self._label, self._max_context, self._required = name, label, max_context, required
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="llenvs-tokenizer")
        self._loaded: Future[Preprocessor | None] | None = None

    async def encode(self, request: Request) -> list[int] | None:
        """The request's tokens, or None if the tokenizer is `missing`."""
        loaded = self._loaded = self._loaded or self._thread.submit(self._load)
        try:
            return await asyncio.wrap_future(self._thread.submit(self._encode, loaded, request))
        except FatalError:
            if self._loaded is loaded and loaded.exception():  # Later calls share one more try.
                self._loaded = None
            raise

    def _load(self) -> Preprocessor | None:
        try:
            with loading(self._name, _FIX):
                preprocessor = Preprocessor(self._name)
        except FatalError as error:
            if self._required:
                raise
            logger.warning("The server will put each input in its own chat template. %s", error)
            self.missing = str(error)
            return None
        self.head = Head(preprocessor.config, self._label)
        return preprocessor

    def _encode(self, loaded: Future[Preprocessor | None], request: Request) -> list[int] | None:
        if error := loaded.exception():
            raise FatalError(str(error))
        if (preprocessor := loaded.result()) is None:
            return None
        inputs = preprocessor.encoder.encode(request.messages, preprocessor.limit(self._max_context))
        if any(inputs.get("token_type_ids", ())) and getattr(preprocessor.config, "type_vocab_size", 0) > 1:
            raise FatalError(f"{self._name!r} reads token types, which /classify cannot carry. Leave out base_url.")
        return inputs["input_ids"]

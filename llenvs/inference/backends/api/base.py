"""What the OpenAI and Anthropic backends share: making one attempt, and learning what a model rejects."""

import dataclasses
import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from llenvs.errors import InputError, check_choice
from llenvs.inference.backend import Backend, Bill, PendingReply
from llenvs.inference.backends.api.connection import ClientConnection, DirectConnection
from llenvs.inference.backends.api.credentials import Provider
from llenvs.inference.backends.api.failures import classify, holds
from llenvs.inference.backends.api.rate_limits import seconds_until_refill
from llenvs.inference.backends.api.truncation import prompt_was_cut
from llenvs.inference.cost import Prices, listed_prices
from llenvs.inference.dispatcher import DEFAULT_TIMEOUT, Dispatcher, Traffic, without_text
from llenvs.inference.endpoint import Endpoint
from llenvs.inference.errors import (
    BackendError,
    ContextOverflowError,
    CutOffError,
    FatalError,
    RejectedError,
    TransientError,
    UnconfirmedFatalError,
)
from llenvs.inference.types import Completion, Request
from llenvs.runtime.bridge import PerProcess
from llenvs.runtime.context import CallContext
from llenvs.text import from_json

NO_COMPLETION = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What `read_reply` may raise on a body that is no finished completion."""
SHORTEST_CACHED_PREFIX = 2_000  # Characters. No model caches under 512 tokens.

_TRAFFIC_SETTINGS = [field.name for field in dataclasses.fields(Traffic)]
_UNSUPPORTED = re.compile(r"support|unknown|unrecogni|unexpected|permitted|not allowed|extra|deprecated|instead", re.I)
_SMALL_NUMBER = re.compile(r"(?<![\w.])(?:[2-9]|1\d)(?!\w|\.\d)")
_FEWER_LOGPROBS = "top_logprobs over "

logger = logging.getLogger("llenvs")


class APIBackend(Backend, ABC):
    """A model behind HTTP. A provider adds pure functions: `build_body`, `read_reply` and `read_usage`.

    Calls follow HTTP_PROXY, HTTPS_PROXY, NO_PROXY, SSL_CERT_FILE and SSL_CERT_DIR as they stood when the backend was
    made. A redirect to another server carries no key. For Anthropic, and for GPT-5.6 and later, the part of a prompt
    before the response is marked for the provider's prompt cache once it passes 2,000 characters.

    The provider's key, organisation and custom headers from the environment go only to the provider, or to the address
    in `OPENAI_BASE_URL` or `ANTHROPIC_BASE_URL`. `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` (HTTP proxies only),
    `NO_PROXY`, `SSL_CERT_FILE` and `SSL_CERT_DIR` are honoured. A `client` that has been used cannot be forked.

    Args:
        base_url: Another server that speaks the protocol, or a list of replicas to balance and fail over between.
            A replica that fails is avoided for 2 s.
        api_key: The key. One from the provider's environment variable goes only to the provider's endpoint.
        api_key_env: The environment variable that holds the key.
        client: An SDK client to send through, for Azure, Bedrock or Vertex. It is slower, and cannot be pickled.
            It reads a reply whole before its size is checked.
        options: The fields of `Traffic`, such as `max_concurrency` and `timeout`, and the arguments of `Backend`.
    """

    provider: ClassVar[Provider]
    droppable: ClassVar[Sequence[str]]
    """Parameters that a request can do without, if the model rejects them."""
    renamable: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        model: str,
        *,
        base_url: str | Sequence[str] | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        client: Any = None,
        **options: Any,
    ) -> None:
        for name in options:
            check_choice("backend option", name, [*_TRAFFIC_SETTINGS, "cache", "budget", "prices"])
        traffic = {name: options.pop(name) for name in _TRAFFIC_SETTINGS if name in options}
        self.traffic = Traffic(**{name: value for name, value in traffic.items() if value is not None})
        super().__init__(model, **options)
        if client is not None and (base_url or api_key or api_key_env):
            raise InputError("client= brings its own address and key. Leave out base_url, api_key and api_key_env.")
        self._key_settings = api_key, api_key_env
        self.urls = self.provider.addresses(str(client.base_url) if client else base_url)
        self.rejected: set[str] = set()
        """The parameters that the model is known to reject."""
        self._gave_logprobs = False
        self._connection = (
            ClientConnection(self.provider, client, self.traffic.timeout or DEFAULT_TIMEOUT)
            if client
            else DirectConnection(self.provider, self.urls, api_key, api_key_env)
        )
        self._dispatcher = PerProcess(self._make_dispatcher)
        if self.prices_for(0) is None and self.budget is not None:
            raise InputError(
                f"A budget needs prices, and none is listed for {model!r} at {self.urls[0]}. "
                "Give prices, or drop the budget."
            )

    @abstractmethod
    def build_body(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def read_reply(self, reply: Any) -> Completion:
        """The completion in a reply's body. Raises one of `NO_COMPLETION` if there is none, or it ended in an error."""

    @abstractmethod
    def read_usage(self, reply: Any) -> dict[str, Any]:
        """The fields of `Completion` that say what a reply costs."""

    @property
    def identity(self) -> str:
        return f"{self.provider.sdk} {self.model} {' '.join(self.urls)}"

    def prices_for(self, prompt_tokens: int) -> Prices | None:
        return self.prices or listed_prices(self.model, prompt_tokens, self.urls[0])

    def sdk_client(self) -> Any:
        """The provider's own client, with this backend's first address and its key."""
        if isinstance(self._connection, ClientConnection):
            return self._connection.client
        return self.provider.client(self.urls[0], *self._key_settings)

    def body_for(self, request: Request, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """The request's body, less what the model is known to reject and the parameters in `without`."""
        rejected = self.rejected.union(without) if without else self.rejected
        body = self.build_body(request._replace(shared_prefix=0) if "prompt_cache_options" in rejected else request)
        for name in rejected:
            if name in body:
                value = body.pop(name)
                body |= {self.renamable[name]: value} if name in self.renamable else {}
            elif name.startswith(_FEWER_LOGPROBS) and "top_logprobs" in body:
                body["top_logprobs"] = min(body["top_logprobs"], int(name.removeprefix(_FEWER_LOGPROBS)))
        return body | dict(request.params.extra_body) if request.params.extra_body else body

    def learn_from(self, message: str, body: Container[str], request: Request) -> bool:
        """Whether an error, from a call that cannot be repeated at once, names a parameter of `body` to go without."""
        name = self._parameter_named(message, body, request)
        if name is None and "logprobs" in body and "logprobs" in message and not holds(request.messages, "logprobs"):
            raise FatalError(self._no_logprobs(message))
        if name is None or _may_be_quoted(name, request):
            return False
        self._reject(name, message)
        return True

    def _make_dispatcher(self) -> Dispatcher:
        return Dispatcher(self.urls, self.traffic, self._send, self._connection.listens)

    def _call(self, request: Request, context: CallContext, bill: Bill) -> PendingReply:
        return self._dispatcher.get().call(request, context, bill)

    async def _send(
        self, endpoint: Endpoint, request: Request, bill: Bill | None, without: tuple[str, ...] = ()
    ) -> Completion:
        """One attempt, sent again at once only if its error names a parameter to leave out."""
        body, started = self.body_for(request, without), time.perf_counter()
        status, headers, content = await self._connection.post(endpoint.url, body, bill)
        if status == 200:
            if wait := seconds_until_refill(headers):
                endpoint.limiter.pause(wait)
            if reply := self._completion(request, content, bill, time.perf_counter() - started):
                return reply
        text = content[:1_000_000].decode(errors="replace")
        if len(key := self._connection.key(endpoint.url)) >= 8:  # Servers quote the key that they reject.
            text = text.replace(key, "[key]")
        error = classify(status, headers, text, request.messages)
        if isinstance(error, CutOffError):
            reply = Completion("", "length", request.estimated_tokens, request.params.max_tokens)
            return bill.charge(reply, time.perf_counter() - started) if bill else reply
        if not isinstance(error, RejectedError):
            raise error

        name = self._parameter_named(message := str(error), body, request)
        if name is not None and name not in without:
            if _may_be_quoted(name, request):  # A request without that text shows whether the parameter is at fault.
                with suppress(BackendError):
                    await self._send(endpoint, without_text(request), None, without)
                if self.body_for(request, without) != body:
                    return await self._send(endpoint, request, bill, without)
            else:
                reply = await self._send(endpoint, request, bill, (*without, name))
                self._reject(name, message)  # Only now that going without it has helped.
                return reply
        if "logprobs" in body and "logprobs" in message and not self._gave_logprobs:
            raise UnconfirmedFatalError(self._no_logprobs(message), error)
        raise error

    def _completion(self, request: Request, content: bytes, bill: Bill | None, latency: float) -> Completion | None:
        """The completion in a 200's content, or None. Whatever usage it reports is charged, usable or not."""
        parsed = None
        try:
            reply = self.read_reply(parsed := from_json(content))
        except (*NO_COMPLETION, BackendError) as error:
            with suppress(*NO_COMPLETION):
                if bill and (usage := Completion("", "length", **self.read_usage(parsed))).prompt_tokens:
                    bill.charge(usage, latency)
            if isinstance(error, BackendError):
                raise
            return None
        reply = bill.charge(reply, latency) if bill else reply
        if prompt_was_cut(request, reply.prompt_tokens, parsed.get("system_fingerprint")):
            read = f"{reply.prompt_tokens:,} tokens"
            raise ContextOverflowError(
                f"The prompt is too long: the server read only {read}. Give it a longer context."
            )
        if request.choices and reply.finish_reason == "stop" and reply.text.strip():
            if not any(token.alternatives for token in reply.tokens):
                missing = TransientError("The reply came without logprobs.")  # A gateway's next host may give them.
                raise missing if self._gave_logprobs else UnconfirmedFatalError(self._no_logprobs(""), missing)
            self._gave_logprobs = True
        return reply

    def _parameter_named(self, message: str, body: Container[str], request: Request) -> str | None:
        """The entry for `rejected` that an error's message calls for, if any."""
        if "top_logprobs" in body and "logprobs" in message and (limits := _SMALL_NUMBER.findall(message)):
            return f"{_FEWER_LOGPROBS}{max(map(int, limits))}"
        message = message.replace("prompt_cache_breakpoint", "prompt_cache_options")
        for name in [*self.droppable, *(self.renamable if _UNSUPPORTED.search(message) else ())]:
            if name in body and name not in (request.params.extra_body or ()) and re.search(rf"\b{name}\b", message):
                return name
        return None

    def _reject(self, name: str, message: str) -> None:
        if name not in self.rejected and name not in self.renamable:
            logger.warning("%s rejects %s, so calls go without it. %s", self.model, name, message)
        self.rejected.add(name)

    def _no_logprobs(self, cause: str) -> str:
        return f"{self.model} gives no logprobs, which scoring='expected' needs. Use scoring='text'. {cause}".strip()


def _may_be_quoted(name: str, request: Request) -> bool:
    """Whether an error could have got the parameter's name from the request's text."""
    word = next((stem for stem in ("logprobs", "prompt_cache") if stem in name), name)
    return holds(request.messages, word)


def split_last_turn(request: Request, marker: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """The last turn's text as two parts, with `marker` on the shared one. None if too little is shared to cache."""
    text, cut = request.messages[-1].get("content"), request.shared_prefix
    before = sum(len(str(turn.get("content"))) for turn in request.messages[:-1])
    if not isinstance(text, str) or not 0 < cut < len(text) or before + cut < SHORTEST_CACHED_PREFIX:
        return None
    return [{"type": "text", "text": text[:cut], **marker}, {"type": "text", "text": text[cut:]}]

"""Getting a verdict out of a model, and finding out whose fault it is when there is none."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from llenvs.core.judge.prompts.prompt import Prompt
from llenvs.core.judge.prompts.transcript import shorten_results
from llenvs.errors import InputError
from llenvs.inference.backend import Backend, checked_cache
from llenvs.inference.cache import CacheSetting
from llenvs.inference.errors import (
    BackendError,
    ContextOverflowError,
    DeadlineError,
    FatalError,
    OverloadedError,
    RefusedError,
    UnreachableError,
)
from llenvs.inference.types import Completion, Request, SamplingParams, checked_params
from llenvs.runtime.bridge import PerProcess, next_turn
from llenvs.runtime.context import CallContext
from llenvs.store import CallRecord
from llenvs.thinking import after_thinking

V = TypeVar("V")

TRIES = 3
"""For one verdict. Blame takes twice as many failures, so that faults at random all but never cause it."""
TOKEN_GROWTH = 4
FEWEST_TOKENS = 256
CHARACTERS_A_TOKEN = 3


@dataclass(frozen=True)
class VerdictFormat(Generic[V]):
    """How a verdict is asked for and read. `read` gives None, or raises, on a reply without one."""

    read: Callable[[Completion], V | None]
    reminder: str
    """Asks for the verdict alone, after a reply without one."""
    choices: tuple[str, ...] = ()
    json_schema: Mapping[str, Any] | None = None
    alone: "VerdictFormat[V] | None" = None
    """The format of that second request, if it differs."""
    reads_cut_off: bool = False
    """Whether `read` also takes a reply that was cut off, which is otherwise asked for again with more room."""


class Fault(IntEnum):
    """Why there is no verdict, from the least severe to the most."""

    UNTESTED = 0
    """The graded text may be the cause, and no control call has been made."""
    JUDGE = 1
    RESPONSE = 2
    FATAL = 3
    """The judge cannot work until someone acts."""


@dataclass(slots=True)
class Answer(Generic[V]):
    """A verdict with the reply that held it, or else an error and whose fault it is."""

    verdict: V | None = None
    text: str = ""
    error: str | None = None
    fault: Fault = Fault.JUDGE
    calls: list[CallRecord] = field(default_factory=list)

    @property
    def untested(self) -> bool:
        return self.verdict is None and self.fault is Fault.UNTESTED


def most_severe(answers: Iterable[Answer[V]]) -> Answer[V]:
    """The answer without a verdict that decides how a judgment of several calls ends."""
    return max((answer for answer in answers if answer.verdict is None), key=lambda answer: answer.fault)


class _CutOffError(BackendError):
    """The reply did not end in the most room that it can be given."""


@dataclass
class _Control:
    """The latest control call for one task."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    began: float = -math.inf
    answer: Answer[Any] = field(default_factory=Answer)


class VerdictClient:
    """Asks one backend for verdicts, and tests whose fault a missing one is. The backend retries the transport.

    A verdict gets three tries. A reply that is cut off gets more room, up to 8,192 tokens (2,048 for a local model) or
    four times `max_tokens`. After a reply without a verdict, the verdict alone is asked for. A control call is never
    cached and is shared by the task's rows, and the agent's earlier turns are made neutral in it too.
    """

    def __init__(self, backend: Backend, params: SamplingParams | None = None, cache: CacheSetting | None = None):
        if not isinstance(backend, Backend):
            raise InputError(f"backend must be a Backend, such as OpenAIBackend(model=...), not {backend!r}.")
        self.backend = backend
        self.params = SamplingParams() if params is None else checked_params(params)
        self.cache = None if cache is None else checked_cache(cache)
        self._usual_params = self.params
        self._asked = self._needed_more = 0
        self._controls: PerProcess[WeakValueDictionary[str, _Control]] = PerProcess(WeakValueDictionary)

    async def ask(
        self,
        prompt: Prompt,
        format: VerdictFormat[V],
        context: CallContext,
        control: Callable[[], Prompt] | None = None,
    ) -> Answer[V]:
        """Ask for a verdict. `control` writes the same prompt round a neutral response.

        The response is blamed only if the control gets a verdict, the response then fails again, and a second control
        passes. Without a `control`, a failure that the response may have caused is left `UNTESTED`.
        """
        if self.cache is not None and context.cache is None:
            context = context._replace(cache=self.cache)
        began = time.monotonic()
        await next_turn()
        answer = await self._attempt(prompt, format, context, [])
        await next_turn()
        if control is None or not answer.untested:
            return answer

        neutral, context = control(), context._replace(retry_errors=False)
        shared = self._controls.get().setdefault(f"{neutral.preamble}\0{neutral.text}", _Control())

        async def control_passes(since: float) -> bool:
            async with shared.lock:  # The task's other rows share any control that began after they needed one.
                if shared.began < since:
                    now = time.monotonic()
                    shared.answer = await self._attempt(neutral, format, context._replace(cache=False), answer.calls)
                    shared.began = now
            if shared.answer.verdict is None:
                answer.fault = max(shared.answer.fault, Fault.JUDGE)
                answer.error = shared.answer.error if answer.fault is Fault.FATAL else answer.error
            return shared.answer.verdict is not None

        if await control_passes(began):
            answer = await self._attempt(prompt, format, context, answer.calls)
            if answer.untested and await control_passes(time.monotonic()):
                answer.fault = Fault.RESPONSE
        return answer

    async def _attempt(
        self, prompt: Prompt, format: VerdictFormat[V], context: CallContext, calls: list[CallRecord]
    ) -> Answer[V]:
        """Try a few times. After an error the same is sent again, and after a bad reply the verdict alone is asked."""
        answer: Answer[V] = Answer(fault=Fault.UNTESTED, calls=calls)
        asked, form, may_grow = prompt, format, True
        self._asked += 1
        for _ in range(TRIES):
            try:
                reply = await self._call_to_fit(asked, form, context, answer, may_grow)
            except _CutOffError as error:
                reply, may_grow, answer.error = Completion(""), False, str(error)
            except BackendError as error:
                answer.error, context = str(error), context._replace(retry_errors=False)
                if isinstance(error, FatalError | OverloadedError | UnreachableError | DeadlineError):
                    answer.fault = Fault.FATAL if isinstance(error, FatalError) else Fault.JUDGE
                    break
                continue
            answer.text = f"{answer.text}\n\n{reply.text}".strip() if asked is not prompt else reply.text
            if answer.verdict is not None:
                break
            form = format.alone or format
            if asked is not prompt:  # The last try goes without the added schema, which the server may not support.
                form, context = replace(format, read=form.read), context._replace(retry_errors=False)
            asked = prompt.followed_by(after_thinking(reply.text).strip() or "(no reply)", form.reminder)
        return answer

    async def _call_to_fit(
        self, prompt: Prompt, format: VerdictFormat[V], context: CallContext, answer: Answer[V], may_grow: bool
    ) -> Completion:
        """Get a reply that is not cut off, changing the room for it and shortening tool results as needed."""
        params, sent = self._usual_params, prompt
        ceiling = max(self.backend.reply_ceiling, TOKEN_GROWTH * self.params.max_tokens) if may_grow else 0
        cut_off, cut_at = None, 0
        while True:
            tokens = params.max_tokens
            try:
                reply = await self._call(sent, params, format, context, answer)
            except ContextOverflowError as error:
                if cut_off is not None:
                    ceiling = tokens = _room_after(error, cut_off, cut_at, tokens)
                elif (room := _room_beside(error, sent, tokens, self.params.max_tokens)) is not None:
                    ceiling = tokens = room
                elif shorter := _shortened(prompt, sent, error, tokens):
                    sent = shorter
                else:
                    raise
            else:
                if reply.finish_reason != "length" or format.reads_cut_off:
                    if cut_off is not None:
                        self._note_need(tokens)
                    return reply
                cut_off, cut_at, tokens = reply, tokens, min(tokens * TOKEN_GROWTH, ceiling)
            if tokens <= cut_at:
                raise _CutOffError(f"The reply was cut off at {cut_at} tokens. Raise max_tokens or lower the effort.")
            params = replace(params, max_tokens=tokens)

    async def _call(
        self, prompt: Prompt, params: SamplingParams, format: VerdictFormat[V], context: CallContext, answer: Answer[V]
    ) -> Completion:
        """Make one call, read its verdict into `answer`, and record it there however it ends."""
        request = Request(prompt.messages(), params, format.choices, format.json_schema, prompt.shared_prefix)
        if context.sample is not None:
            request = request.as_sample(context.sample)
        try:
            reply = await self.backend.agenerate(request, context=context)
        except BackendError as error:
            paid = [self._record(prompt, each, str(error)) for each in error.unused]
            answer.calls += paid or [self._record(prompt, None, str(error))]
            raise
        problem = None
        try:
            if reply.finish_reason == "refusal":
                raise RefusedError(f"The provider refused to judge this response. {reply.text[:200]}".strip())
            if reply.finish_reason == "stop" or format.reads_cut_off:
                answer.verdict, problem = _read(format, reply)
                answer.error = problem
            return reply
        except BackendError as error:
            problem = str(error)
            raise
        finally:
            if answer.verdict is None:
                self.backend.forget(request, context)
            answer.calls += [self._record(prompt, each, "The call was abandoned.") for each in reply.unused]
            answer.calls.append(self._record(prompt, reply, problem))

    def _record(self, prompt: Prompt, reply: Completion | None, error: str | None) -> CallRecord:
        paid = reply or Completion("")
        return {
            "model": paid.model or self.backend.model,
            "system_prompt": prompt.preamble,
            "prompt": prompt.reminder or prompt.text,
            "reply": reply.text if reply else None,
            "finish_reason": reply.finish_reason if reply else None,
            "error": error,
            "prompt_tokens": paid.prompt_tokens,
            "completion_tokens": paid.completion_tokens,
            "cost": paid.cost,
            "latency": paid.latency,
            "cached": paid.cached,
        }

    def _note_need(self, tokens: int) -> None:
        """Start from more room once that has been needed often."""
        self._needed_more += 1
        if self._needed_more >= 3 and self._needed_more * 20 >= min(self._asked, 1000):
            self._usual_params = replace(self.params, max_tokens=max(tokens, self._usual_params.max_tokens))
            self._asked = self._needed_more = 0


def _read(format: VerdictFormat[V], reply: Completion) -> tuple[V | None, str | None]:
    try:
        verdict = format.read(reply)
    except BackendError:
        raise
    except Exception as error:
        return None, f"The verdict could not be read: {error!r}"
    return verdict, None if verdict is not None else f"No verdict in the judge's reply: {reply.text[-200:]!r}"


def _room_after(error: ContextOverflowError, cut_off: Completion, too_few: int, too_many: int) -> int:
    """The most tokens that the context leaves for a reply, or a guess between the two tries."""
    if error.limit and cut_off.prompt_tokens and error.limit - cut_off.prompt_tokens < too_many:
        return error.limit - cut_off.prompt_tokens
    return max(too_many // 2, too_few)


def _room_beside(error: ContextOverflowError, prompt: Prompt, tokens: int, configured: int) -> int | None:
    """Less room for the reply, if the room that was asked for may be what overflowed."""
    if tokens > configured:
        return configured
    room = min((error.limit or 0) - Request(prompt.messages()).estimated_tokens, tokens // 2)
    return room if room >= FEWEST_TOKENS else None


def _shortened(whole: Prompt, sent: Prompt, error: ContextOverflowError, tokens: int) -> Prompt | None:
    """The prompt with shorter tool results than `sent` had, if they can be."""
    fitting = (error.limit - tokens) * CHARACTERS_A_TOKEN if error.limit else math.inf
    text = shorten_results(whole.text, int(min(fitting, 0.7 * len(sent.text))))
    return whole._replace(text=text) if len(text) < len(sent.text) else None

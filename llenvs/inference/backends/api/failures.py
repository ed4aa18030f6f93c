"""What an HTTP error means, in the dialects of OpenAI, Anthropic and the servers that imitate them.

The status and the error's codes decide. Its wording counts only where the request does not hold the same words, since
servers quote requests, and a policy writes part of each. An error that is not recognised is left to the control call.

| The server sends | Retried | If it persists |
|---|---|---|
| Overload: 429, 503, 529, or a 402 with `Retry-After` | Yes | The row fails |
| A lost connection, a body cut short, or 502 | Yes | The row fails |
| 408, 409, another 5xx, or a 200 without a finished completion or its logprobs | Yes | A control call decides |
| A timeout or a 504 | Once | A control call decides |
| A refusal, an overflow, another 4xx, or a reply over 64 MB | Only by the judge | A control call decides |
| 401, 402, 404, or an error code for a bad key or no quota | No | The job stops |

A 403, or a first reply without logprobs, stops the job only if the same request with a neutral message gets it eight
times running while no other call succeeds. A parameter that the model rejects is dropped once going without it has
helped.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from llenvs.inference import errors
from llenvs.inference.backends.api.rate_limits import retry_after, seconds_until_refill
from llenvs.inference.errors import BackendError, FatalError, RefusedError, TransientError
from llenvs.text import to_json
from llenvs.turns import Message, message_text

_NO_QUOTA_CODE = re.compile(r"insufficient_quota|billing_not_active|credit_balance_exhausted|spend_limit_")
_BAD_KEY_CODE = re.compile(r"invalid_api_key|api_key_invalid")
_REFUSED_CODE = re.compile(r"content_filter|content_policy|invalid_prompt|refusal|moderation|guardrail")
_OVERFLOW_CODE = re.compile(r"context_length_exceeded|exceed_context_size|string_above_max_length|request_too_large")

# Wording that stops the job must open the message.
_NO_QUOTA = re.compile(r"\A(?:Your credit balance is too low|You have reached your specified API usage limits)", re.I)
_BAD_KEY = re.compile(r"\A(?:API key not valid|Incorrect API key)", re.I)
_UNKNOWN_MODEL = re.compile(
    r"\A(?:\S+ is not a valid model|(?:invalid|unknown) model|(?:the )?model (?:\S+ )?(?:does )?not exist)", re.I
)
_REFUSED = re.compile(r"content[_ ]filter|content management policy", re.I)
_CUT_OFF = re.compile(r"\ACould not finish the message because max_tokens", re.I)
_OVERFLOW = re.compile(
    r"context[ _](?:length|size|window|limit)|prompt is too long|maximum model length|input (?:is )?too long"
    r"|request[ _]too[ _]large|exceeds the maximum number of tokens"
    r"|max_(?:completion_)?tokens\W{0,2}(?:is too large|\d+ (?:cannot be greater than|>))",
    re.I,
)
_TOKEN_LIMIT = re.compile(
    r"(?:context length (?:is|of)(?: only)? |context size \(|max_model_len[ =(](?:max_total_tokens=)?"
    r"|tokens(?:: \d+)? > |tokens allowed \(|supports at most )(\d{1,9})"
)
_OVER_RATE_ALONE = re.compile(r"\ARequest too large", re.I)  # A 429 that no wait mends.
_SHARED_CONTEXT_FULL = re.compile(r"\AContext size has been exceeded")  # llama-server, to every call under way.
_NOT_LETTERS = re.compile(r"[\W_]+")


class _Error(NamedTuple):
    """The parts of an error's body."""

    message: str
    codes: str = ""
    status: int | None = None
    context_size: int | None = None


def classify(status: int, headers: Mapping[str, str], body: str, sent: Sequence[Message] = ()) -> BackendError:
    """The error for a reply that is no completion. `sent` is the request's messages, which the reply may quote."""
    error = _read(body)
    summary = f"HTTP {status}: {' '.join(error.message[:500].split())}"
    if status == 200 and not (status := error.status or 0):
        return TransientError(f"The reply is no completion. {summary}")

    def says(wording: re.Pattern[str], statuses: Sequence[int] = (400, 422)) -> bool:
        found = wording.search(error.message) if status in statuses else None
        return found is not None and not holds(sent, found[0])

    wait = retry_after(headers) or (seconds_until_refill(headers) if status == 429 else None)
    if status == 402 and (wait or "in_flight" in error.codes):  # OpenRouter holds back credit for calls in flight.
        return errors.OverloadedError(summary, wait)
    if status == 402 or _NO_QUOTA_CODE.search(error.codes) or says(_NO_QUOTA) or says(_NO_QUOTA_CODE, [429]):
        return FatalError(f"The account has no quota left. Check its billing. {summary}")
    bad_key = f"The key was not accepted. Check api_key or api_key_env. {summary}"
    if status == 401 or _BAD_KEY_CODE.search(error.codes) or says(_BAD_KEY):
        return FatalError(bad_key)
    refused = RefusedError(f"The provider refused the prompt. {summary}")
    if (status not in (429, 503, 529) and _REFUSED_CODE.search(error.codes)) or says(_REFUSED):
        return refused
    if status in (404, 405) or "model_not_found" in error.codes or says(_UNKNOWN_MODEL):
        return FatalError(f"The model or the path is unknown. Check model and base_url. {summary}")
    if status == 403:  # A key without the right, or a guardrail or firewall that dislikes this one text.
        return errors.UnconfirmedFatalError(bad_key, refused)
    if says(_CUT_OFF):
        return errors.CutOffError(summary)
    if status == 413 or _OVERFLOW_CODE.search(error.codes) or says(_OVERFLOW) or says(_OVER_RATE_ALONE, [429]):
        stated = _TOKEN_LIMIT.search(error.message)
        limit = int(stated[1]) if stated and not holds(sent, stated[0]) else error.context_size
        return errors.ContextOverflowError(f"The prompt is too long for the reply asked for. {summary}", limit)
    if says(_SHARED_CONTEXT_FULL, [500]):
        return errors.SharedContextError(summary)
    return _by_status(status, headers.get("x-should-retry"), summary, wait)


def holds(messages: Sequence[Message], words: str) -> bool:
    """Whether `words` are in the messages, as they are or as JSON escapes them, whatever the case and punctuation."""
    texts = [to_json(messages), *map(message_text, messages)]
    return _NOT_LETTERS.sub("", words.lower()) in _NOT_LETTERS.sub("", "".join(texts).lower())


def _by_status(status: int, should_retry: str | None, summary: str, wait: float | None) -> BackendError:
    if status in (429, 503, 529):
        return errors.OverloadedError(summary, math.inf if should_retry == "false" else wait)
    if should_retry == "false" or (should_retry != "true" and status < 500 and status not in (408, 409)):
        return errors.RejectedError(summary) if status in (400, 422) else BackendError(summary)
    kind = (
        errors.UnreachableError if status == 502 else errors.TimedOutError if status in (504, 524) else TransientError
    )
    return kind(summary, wait)


def _read(body: str) -> _Error:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        parsed = json.loads(body)
        parsed = parsed[0] if isinstance(parsed, list) else parsed  # Gemini wraps its error in a list.
        if parsed.get("choices") or parsed.get("stop_reason"):  # The text of an unfinished reply means nothing here.
            ending = parsed.get("stop_reason") or parsed["choices"][0].get("finish_reason")
            return _Error(f"It ended with {ending!r}.")
        return _read_object(parsed.get("error") or parsed)
    return _Error(body)


def _read_object(error: Any) -> _Error:
    if isinstance(error, str):
        return _Error(error)
    metadata, details = error.get("metadata") or {}, error.get("details") or {}
    parts = [error, metadata, *(details if isinstance(details, list) else [details])]
    names = ("code", "type", "status", "reason", "error_code", "error_type")
    codes = [str(part[name]) for part in parts if isinstance(part, Mapping) for name in names if part.get(name)]
    codes += ["moderation"] * ("flagged_input" in metadata)
    message = str(error.get("message") or error.get("detail") or to_json(error))
    if raw := metadata.get("raw"):  # OpenRouter passes on the error of the host behind it.
        cause = _read(raw if isinstance(raw, str) else to_json(raw))
        message, codes = f"{cause.message} ({message})", [*codes, cause.codes]
    if error.get("param"):
        message = f"{message} (parameter: {error['param']})"
    code, size = error.get("code"), error.get("n_ctx")
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    return _Error(message, " ".join(codes).lower(), status, size if isinstance(size, int) else None)

"""What an HTTP error means, in the dialects of OpenAI, Anthropic and the servers that imitate them."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from llenvs.inference.errors import (
    BackendError,
    ContextOverflowError,
    FatalError,
    OverloadedError,
    RefusedError,
    TransientError,
    UnreachableError,
)

_NO_QUOTA = re.compile(
    r"insufficient_quota|billing_not_active|credit_balance_exhausted|spend_limit_|credit balance is too low"
    r"|your specified API usage limits",
    re.I,
)
_OVERFLOW = re.compile(
    r"context[ _](?:length|size|window|limit)|prompt is too long|maximum model length|string_above_max_length"
    r"|input (?:is )?too long|request[ _]too[ _]large",
    re.I,
)
# llama-server says this to every call under way once they have filled the cache that they share.
_CROWDED = "Context size has been exceeded"
_CONTEXT_SIZE = re.compile(r'(?:context length (?:is|of)(?: only)? |"n_ctx":\s*|tokens > )(\d+)')
_REFUSED = re.compile(r"content[_ ]filter|content_policy_violation|invalid_prompt|content management policy")
_BAD_KEY = re.compile(r"API key not valid|Incorrect API key")
_UNKNOWN_MODEL = re.compile(r"model_not_found|not a valid model|(?:invalid|unknown) model|model.{0,80} not exist", re.I)
_DURATION_PART = re.compile(r"([\d.]+)(ms|h|m|s)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class RejectedError(BackendError):
    """A 400 that may name a parameter which the model does not take."""


def classify(status: int, headers: Mapping[str, str], body: str) -> BackendError:
    message = f"HTTP {status}: {_summary(body)}"
    if status == 402 or _NO_QUOTA.search(body):
        return FatalError(f"The account has no quota left. Check its billing. {message}")
    if (status < 500 and _REFUSED.search(body)) or (status == 403 and "flagged" in body):
        return RefusedError(f"The provider refused the prompt. {message}")
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(body)):
        return FatalError(f"The key was not accepted. Check api_key or api_key_env. {message}")
    if status in (404, 405) or (status == 400 and _UNKNOWN_MODEL.search(body)):
        return FatalError(f"The model or the path is unknown. Check model and base_url. {message}")
    if status >= 500 and _CROWDED in body:
        return OverloadedError(message)
    if status == 413 or _OVERFLOW.search(body):
        limit = _CONTEXT_SIZE.search(body)
        return ContextOverflowError(f"The prompt is too long. {message}", int(limit[1]) if limit else None)
    if status == 200:
        return TransientError(f"The reply is no completion. {message}")
    should_retry = headers.get("x-should-retry")
    if should_retry == "false" or (should_retry != "true" and status < 500 and status not in (408, 409, 429)):
        return RejectedError(message) if status in (400, 422) else BackendError(message)
    kind = (
        OverloadedError if status in (429, 503, 529) else UnreachableError if status in (502, 504) else TransientError
    )
    return kind(message, _retry_after(headers) or (seconds_until_refill(headers) if status == 429 else None))


def seconds_until_refill(headers: Mapping[str, str]) -> float | None:
    """How long to wait, if the rate-limit headers say that an allowance is used up."""
    waits = [
        _seconds(headers.get(reset, ""))
        for remaining, reset in (
            ("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"),
            ("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
            ("anthropic-ratelimit-requests-remaining", "anthropic-ratelimit-requests-reset"),
            ("anthropic-ratelimit-tokens-remaining", "anthropic-ratelimit-tokens-reset"),
        )
        if headers.get(remaining) == "0"
    ]
    # The reset is when the allowance is whole again. Some of it is back within a minute.
    return min(max(waits), 60) if waits else None


def _retry_after(headers: Mapping[str, str]) -> float:
    return _seconds(headers.get("retry-after-ms", "")) / 1000 or _seconds(headers.get("retry-after", ""))


def _seconds(text: str) -> float:
    """Seconds from now, given as a number, a date or a duration such as 6m0s. 0 if unreadable."""
    with suppress(ValueError):
        return max(0.0, float(text))
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            return max(0.0, parse(text).timestamp() - time.time())
    with suppress(ValueError):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in _DURATION_PART.findall(text))
    return 0.0


def _summary(body: str) -> str:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        error = json.loads(body)["error"]
        body = error["message"] + (f" (parameter: {error['param']})" if error.get("param") else "")
    return " ".join(body[:500].split())

"""What calls cost."""

import re
from dataclasses import dataclass
from functools import cache

from llenvs.errors import check_amount
from llenvs.inference.types import Completion

MILLION = 1_000_000
_TIER_STEP = 8_000  # Providers raise their prices past prompt sizes that are multiples of this.
_CLOSED_WEIGHTS = re.compile(r"(?:chat)?gpt-[3-9]|o\d|claude-|gemini-|grok-", re.I)


@dataclass(frozen=True, slots=True)
class Prices:
    """Dollars for a million tokens. The provider's cache costs as much as `input` unless stated.

    A backend without prices of its own gets the listed ones, with their prompt-cache rates and long-prompt tiers. At an
    address that the list does not know, such as a gateway or your own server, only closed models (GPT, Claude, Gemini
    and Grok) get their maker's price.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for price in (self.input, self.output, self.cache_read or 0, self.cache_write or 0):
            check_amount("A price", price)

    def cost(self, reply: Completion) -> float:
        read, written = reply.cache_read_tokens, reply.cache_write_tokens
        return (
            (reply.prompt_tokens - read - written) * self.input
            + reply.completion_tokens * self.output
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
        ) / MILLION


def listed_prices(model: str, prompt_tokens: int = 0, url: str | None = None) -> Prices | None:
    """The prices of `model` at `url` for a prompt of this size, from the table that genai-prices ships.

    An address that the table does not know is the user's own server or a gateway. There a model has its maker's price
    only if nobody else can host it. With no `url`, the name alone decides.
    """
    return _listed_prices(model, max(prompt_tokens - 1, 0) // _TIER_STEP, url)


@cache
def _listed_prices(model: str, tier: int, url: str | None) -> Prices | None:
    from genai_prices import Usage, calc_price

    size = tier * _TIER_STEP + 1

    def rate(**tokens: int) -> float:
        price = calc_price(Usage(input_tokens=size, **tokens), model, provider_api_url=url)
        return float((price.output_price if "output_tokens" in tokens else price.input_price) * MILLION / size)

    try:
        return Prices(rate(), rate(output_tokens=size), rate(cache_read_tokens=size), rate(cache_write_tokens=size))
    except LookupError:
        name = model.rpartition("/")[2]
        return _listed_prices(name, tier, None) if url and _CLOSED_WEIGHTS.match(name) else None


@dataclass(slots=True)
class Usage:
    """Running totals of paid calls, unusable replies included. `cost` is None while no price is known."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None

    def add(self, reply: Completion) -> None:
        self.calls += 1
        self.prompt_tokens += reply.prompt_tokens
        self.completion_tokens += reply.completion_tokens
        if reply.cost is not None:
            self.cost = (self.cost or 0.0) + reply.cost

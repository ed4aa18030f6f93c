"""What calls cost, and a limit on that."""

import asyncio
import os
from collections import deque
from dataclasses import dataclass
from functools import cache

from llenvs.errors import check_amount
from llenvs.inference.errors import FatalError
from llenvs.inference.ledger import Ledger
from llenvs.inference.types import Completion

MILLION = 1_000_000
_TIER_STEP = 8_000  # Providers raise their prices past prompt sizes that are multiples of this.


@dataclass(frozen=True, slots=True)
class Prices:
    """Dollars for a million tokens. The provider's cache costs as much as `input` unless stated."""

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


def listed_prices(model: str, prompt_tokens: int = 0) -> Prices | None:
    """The provider's prices for a prompt of this size, from the table that genai-prices ships."""
    return _listed_prices(model, max(prompt_tokens - 1, 0) // _TIER_STEP)


@cache
def _listed_prices(model: str, tier: int) -> Prices | None:
    from genai_prices import Usage, calc_price

    size = tier * _TIER_STEP + 1

    def rate(**tokens: int) -> float:
        price = calc_price(Usage(input_tokens=size, **tokens), model)
        return float((price.output_price if "output_tokens" in tokens else price.input_price) * MILLION / size)

    try:
        return Prices(rate(), rate(output_tokens=size), rate(cache_read_tokens=size), rate(cache_write_tokens=size))
    except LookupError:
        return None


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


class BudgetError(FatalError):
    """The budget cannot pay for another call."""


class Budget:
    """A limit in dollars, which several backends in one process may share.

    Each call sets its greatest likely cost aside before it is sent, so calls in flight cannot overrun the limit.
    With a `ledger`, a file, the limit holds for all the processes that name it, and across restarts.
    """

    def __init__(self, dollars: float, spent: float = 0.0, ledger: str | os.PathLike[str] | None = None) -> None:
        check_amount("A budget, in dollars,", dollars)
        self.dollars = dollars
        self.spent = spent
        self._reserved = 0.0
        self._calls = 0
        self._waiting: deque[tuple[float, asyncio.Future[None]]] = deque()
        self.ledger: Ledger | None = None
        self._claimed = 0.0  # In the ledger as if spent, so that other processes leave it and a crash cannot lose it.
        if ledger is not None:
            self.keep_in(ledger)

    def __reduce__(self) -> tuple[type["Budget"], tuple[object, ...]]:
        return Budget, (self.dollars, self.spent) if self.ledger is None else (self.dollars, 0.0, self.ledger.path)

    def keep_in(self, ledger: str | os.PathLike[str]) -> None:
        """Add what has been spent to `ledger`, and go on from its total. A budget keeps its first ledger."""
        if self.ledger is None:
            self.ledger, self._claimed = Ledger(ledger), -self.spent
            self._claim(0.0)

    async def reserve(self, amount: float) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((amount, turn))
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self.settle(amount, 0.0)
            raise

    def settle(self, reserved: float, cost: float) -> None:
        self._calls -= 1
        self._reserved = self._reserved - reserved if self._calls else 0.0
        self.spent += cost
        self._claimed -= cost
        self._admit()
        if not self._calls:
            self._claim(0.0)

    def spent_error(self) -> BudgetError:
        return BudgetError(f"The budget of ${self.dollars:g} is spent (${self.spent:.4f} so far). Raise it to go on.")

    def _admit(self) -> None:
        while self._waiting:
            amount, turn = self._waiting[0]
            if not turn.done() and self._reserved + amount > self._claimed:
                self._claim(2 * self._reserved + amount)  # Doubling keeps a batch's visits to the file few.
            if turn.done():
                pass
            elif self.spent + self._reserved + amount <= self.dollars:
                self._reserved += amount
                self._calls += 1
                turn.set_result(None)
            elif self._calls:
                return  # Calls in flight usually cost less than they set aside.
            else:
                self._claim(0.0)
                turn.set_exception(self.spent_error())
            self._waiting.popleft()

    def _claim(self, wanted: float) -> None:
        """Trade this process's claim for one of `wanted`, or what is left, and learn what the others have taken."""
        if self.ledger is not None and (traded := self.ledger.trade(self._claimed, wanted, self.dollars)):
            self.spent, self._claimed = traded

"""A limit on spending."""

import asyncio
import os
from collections import deque

from llenvs.errors import check_amount
from llenvs.inference.errors import FatalError
from llenvs.inference.ledger import Ledger
from llenvs.runtime.backoff import backoff

LEDGER_POLL_SECONDS = 0.05


class BudgetError(FatalError):
    """The budget cannot pay for another call."""


class Budget:
    """A limit in dollars, which several backends in one process may share.

    Each call reserves its greatest likely cost before it is sent, so calls in flight cannot overrun the limit. That
    cost is for twice its estimated prompt, plus `max_tokens`. A call that is abandoned after it was sent, at a deadline
    or a timeout, is charged all of it, since the provider may bill it and reports nothing. It shows in the signal's
    `calls`.

    Args:
        dollars: The limit.
        spent: What has been spent already.
        ledger: A file, with which the limit holds across restarts and for all the processes that name it. A call that
            would fit but for the other processes' reservations waits until those are settled. Calls that are in flight
            when a process crashes count as spent.
    """

    def __init__(self, dollars: float, spent: float = 0.0, ledger: str | os.PathLike[str] | None = None) -> None:
        check_amount("A budget, in dollars,", dollars)
        self.dollars = dollars
        self.spent = spent
        self.ledger: Ledger | None = None
        self._start_in_this_process()
        if ledger is not None:
            self.keep_in(ledger)

    def _start_in_this_process(self) -> None:
        self._process = os.getpid()
        self._reserved, self._calls = 0.0, 0
        self._waiting: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._claimed = 0.0  # What is left of this process's claim in the ledger, from which its calls reserve.
        self._claimed_by_others = 0.0
        self._poll: asyncio.TimerHandle | None = None

    def __reduce__(self) -> tuple[type["Budget"], tuple[object, ...]]:
        return Budget, (self.dollars, self.spent) if self.ledger is None else (self.dollars, 0.0, self.ledger.path)

    def keep_in(self, ledger: str | os.PathLike[str]) -> None:
        """Add what has been spent to `ledger`, and go on from its total. A budget keeps its first ledger."""
        if self.ledger is None:
            self.ledger, self._claimed = Ledger(ledger), -self.spent
            self._claim(0.0)

    async def reserve(self, amount: float) -> None:
        """Wait until `amount` fits beside all other reservations. Raises `BudgetError` if it never will."""
        if self._process != os.getpid():  # The calls that were in flight at a fork are the parent's.
            self._start_in_this_process()
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((amount, turn))
        if self._poll is None:
            self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self.settle(amount, 0.0)
            raise

    def settle(self, reserved: float, cost: float) -> None:
        """Replace a reservation with what its call cost."""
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
        """Let waiting calls go, in order, until one has to wait for a reservation to be settled."""
        self._poll = None
        while self._waiting:
            amount, turn = self._waiting[0]
            if not turn.done() and self._reserved + amount > self._claimed:
                self._claim(2 * self._reserved + amount)  # Doubling keeps a batch's visits to the file few.
            if turn.done():
                pass
            elif self.spent + self._claimed_by_others + self._reserved + amount <= self.dollars:
                self._reserved += amount
                self._calls += 1
                turn.set_result(None)
            elif self._calls:
                return  # Calls in flight usually cost less than they reserved.
            else:
                self._claim(0.0)
                if self.spent + amount <= self.dollars:  # Only other processes' reservations are in the way.
                    self._poll = turn.get_loop().call_later(backoff(1, LEDGER_POLL_SECONDS, 1), self._admit)
                    return
                turn.set_exception(self.spent_error())
            self._waiting.popleft()

    def _claim(self, wanted: float) -> None:
        """Replace this process's claim with one of `wanted`, or what is left, and learn what the others have taken."""
        if self.ledger is not None:
            balance = self.ledger.replace_claim(self._claimed, wanted, self.dollars)
            self.spent, self._claimed_by_others, self._claimed = balance or (self.spent, 0.0, self._claimed)

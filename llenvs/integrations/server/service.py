"""Scoring a request's samples: a bounded queue, groups, and the decision that training should stop."""

import logging
import math
import time
import traceback
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from starlette.exceptions import HTTPException

from llenvs.core.failures import FailureMonitor, JudgeFailureError
from llenvs.core.groups import groups_of
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Transition
from llenvs.errors import InputError
from llenvs.integrations.rewarder import Rewarder, Row, Scored
from llenvs.integrations.server.groups import Groups, Member, is_labelled
from llenvs.integrations.server.metrics import Metrics
from llenvs.runtime.bridge import gather, next_turn
from llenvs.runtime.context import batch_context
from llenvs.runtime.warnings import LimitedWarning

SECONDS_BETWEEN_ERRORS = 10.0
LEFT_OUT = "A response missed its group's deadline, or was alone at it. Raise --group-deadline."


class Item(NamedTuple):
    """A row to score, with what is needed to gather its group."""

    row: Row
    group_size: int | None = None
    id: str | None = None


class Service:
    def __init__(self, rewarder: Rewarder, max_queue: int, group_size: int | None, group_deadline: float) -> None:
        self.rewarder, self.max_queue, self.group_size = rewarder, max_queue, group_size
        self.metrics = Metrics(rewarder)
        self.groups = Groups(self._score_together, self._leave_out, group_deadline, self.metrics.incomplete.inc)
        self.queued, self.failing = 0, False
        # A rewarder that raised would lose the verdicts that it has, so the server does the watching.
        self._monitor, rewarder.monitor = rewarder.monitor, FailureMonitor(1)
        self._report = LimitedWarning(every=SECONDS_BETWEEN_ERRORS)  # Error text is never sent to a client.
        self.metrics.queued.set_function(lambda: self.queued)
        self.metrics.failing.set_function(lambda: self.failing)

    async def score(
        self, items: Sequence[Item], timeout: float | None, caller_left: Callable[[], bool]
    ) -> list[Scored]:
        """A result for each item. It raises `InputError` only with a message that a client may see."""
        due = time.monotonic() + (timeout or math.inf)
        sizes = [(item.group_size or self.group_size) if self.rewarder.needs_groups else None for item in items]
        if self.rewarder.needs_groups and sizes == [None]:
            raise InputError(
                "A group judge cannot rank one response. Send the whole group, or state its group_size"
                " (for OpenRLHF, start the server with --group-size)."
            )
        if max([len(items), *filter(None, sizes)]) > self.max_queue:
            raise HTTPException(413, f"A batch or a group may hold {self.max_queue:,} samples. Send fewer at a time.")
        if self.queued + len(items) > self.max_queue:
            raise busy()
        self.queued += len(items)
        try:
            transitions = await self.rewarder.atransitions([item.row for item in items])
            if not any(sizes):
                await next_turn()
                return await self._score_together(transitions, due)
            sizes = _without_whole_groups(transitions, sizes)
            rows = list(zip(transitions, sizes, items, strict=True))

            async def join(member: Member) -> list[Scored]:
                return [await self.groups.join(member)]

            whole, *joined = await gather(
                self._score_together([transition for transition, size, _ in rows if not size], due),
                *(join(Member(transition, size, due, item.id, caller_left)) for transition, size, item in rows if size),
            )
        finally:
            self.queued -= len(items)
        together, apart = iter(whole), chain(*joined)
        return [next(apart if size else together) for size in sizes]

    def must_stop(self, bundles: Sequence[SignalBundle]) -> bool:
        """Count a request's results, and say whether training should stop."""
        self.metrics.count(bundles)
        try:
            self._monitor.check(bundles)
        except JudgeFailureError as error:
            self._report(f"Clients are told to stop. {error}", logging.ERROR)
            self.failing = True
        else:
            self.failing = False
        return self.failing

    def report(self, error: Exception) -> None:
        """Put an exception in the server's output. Clients are not shown it."""
        where = traceback.extract_tb(error.__traceback__)[-1]
        self._report(
            f"A reward or an environment raised {error!r} at {where.filename}, line {where.lineno}.", logging.ERROR
        )

    def _leave_out(self, transition: Transition) -> Scored:
        return self.rewarder.unscored(transition, LEFT_OUT)

    async def _score_together(self, transitions: Sequence[Transition], due: float) -> list[Scored]:
        try:
            with batch_context(max(due - time.monotonic(), 1e-6)):
                return self.rewarder.fill(transitions, await self.rewarder.ascore_transitions(transitions))
        except InputError as error:  # A reward's message may quote the reference.
            self._report(f"A request cannot be scored. {error}", logging.ERROR)
            fix = "It may lack a reference, or a column that the template names. The server's output says which."
            raise HTTPException(422, f"The rewards cannot score this request. {fix}") from None
        except Exception as error:
            self.report(error)
            raise HTTPException(500, "A reward raised an exception. The server's output has it.") from None


def _without_whole_groups(transitions: Sequence[Transition], sizes: Sequence[int | None]) -> list[int | None]:
    """The sizes, less those of unlabelled groups that a request holds whole, which must not mix with any that wait."""
    waiting = list(sizes)
    for group in groups_of(transition.state for transition in transitions):
        size = sizes[group[0]]
        is_whole = size and len(group) % size == 0 and all(sizes[position] == size for position in group)
        if is_whole and not is_labelled(transitions[group[0]]):
            for position in group:
                waiting[position] = None
    return waiting


def busy() -> HTTPException:
    return HTTPException(429, "The server's queue is full. Try again.", {"Retry-After": "1"})

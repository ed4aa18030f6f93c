"""Assembling a group from responses that arrive in separate requests."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llenvs.core.groups import group_key
from llenvs.core.inputs import response_key
from llenvs.core.state import Transition
from llenvs.integrations.rewarder import Scored
from llenvs.runtime.warnings import LimitedWarning
from llenvs.text import digest

REMEMBERED_FOR, MOST_REMEMBERED = 600.0, 8192
"""The seconds for which late and retried responses are recognised, and how many of them."""
MOST_MERGED = 4
"""The most overlapping groups that are ranked as one."""


class Member(NamedTuple):
    transition: Transition
    size: int
    due: float
    """When the caller needs its answer, on the monotonic clock."""
    id: str | None
    caller_left: Callable[[], bool]


@dataclass
class _Group:
    size: int
    """How many members make it whole. It grows when another group of the task overlaps it."""
    halfway: float
    """When half of its first caller's time has gone. The rest is left for judging."""
    members: list[Member] = field(default_factory=list)
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    judging: "asyncio.Task[list[Scored]] | None" = None
    results: "asyncio.Task[list[Scored]]" = field(init=False)


@dataclass
class _Place:
    """Where a response is in its group, and whether the request that waits for it has gone."""

    group: _Group
    position: int
    caller_left: Callable[[], bool]


@dataclass
class _History:
    """What is remembered of a group, or of a response, for a while."""

    until: float
    missing: int | None = None
    places: list[_Place] = field(default_factory=list)


class Groups:
    """Scores a group once it is whole. At its deadline, those present are ranked among themselves.

    One that is alone then is left out, since a rank among none would pass for a reward. A retried response takes its
    earlier place: it is known by its id, or else by its text once the first request's connection has closed.

    A response that comes while a whole group of its task, `step` and `group` is being judged shows that two groups are
    in flight, and may have been mixed. Both are then ranked as one, so that any of their rewards can be compared.
    """

    def __init__(
        self,
        score: Callable[[Sequence[Transition], float], Coroutine[Any, Any, list[Scored]]],
        leave_out: Callable[[Transition], Scored],
        deadline: float,
        on_incomplete: Callable[[], object],
    ) -> None:
        self._score, self._leave_out, self._deadline, self._on_incomplete = score, leave_out, deadline, on_incomplete
        self._open: dict[str, _Group] = {}
        self._warn = LimitedWarning()
        self._histories: OrderedDict[str, _History] = OrderedDict()

    async def join(self, member: Member) -> Scored:
        key = f"{member.size} {group_key(member.transition.state)}"
        places = self._history(f"{key} {digest(member.id or response_key(member.transition.action))}").places
        place = next((each for each in places if member.id or each.caller_left()), None)
        if place is None:
            if (known := self._histories.get(key)) and known.missing:
                known.missing -= 1
                return self._leave_out(member.transition)
            places.append(place := self._add(key, member))
        place.caller_left = member.caller_left
        try:
            return (await asyncio.shield(place.group.results))[place.position]
        finally:
            if not member.id and not member.caller_left():  # It has its answer, so the same text again is a new one.
                places[:] = [each for each in places if each is not place]

    def close_all(self) -> None:
        """Score the groups that wait, since no more members can come."""
        self._deadline = 0
        for group in self._open.values():
            group.closed.set()

    def _add(self, key: str, member: Member) -> _Place:
        group = self._open.get(key)
        if group is None or (len(group.members) == group.size and not self._reopen(group, member.size)):
            group = self._open[key] = _Group(member.size, (time.monotonic() + member.due) / 2)
            group.results = asyncio.create_task(self._gather_and_score(key, group))
        group.members.append(member)
        if len(group.members) == group.size:
            group.closed.set()
        return _Place(group, len(group.members) - 1, member.caller_left)

    def _reopen(self, group: _Group, size: int) -> bool:
        """Make room in a whole group for another of its task, unless it is too late or too large for that."""
        self._warn(
            "Two groups of one task are in flight, and nothing tells them apart, so they are ranked together where "
            "possible. Give each group a `group` label of its own, or keep repeated prompts out of one batch."
        )
        is_judged = group.judging is not None and group.judging.done()
        if is_judged or group.size >= MOST_MERGED * size or not self._deadline or time.monotonic() >= group.halfway:
            return False
        group.size += size
        group.closed.clear()
        if group.judging is not None:
            group.judging.cancel()
            group.judging = None
        return True

    async def _gather_and_score(self, key: str, group: _Group) -> list[Scored]:
        try:
            while True:
                await self._wait_for_members(key, group)
                if len(group.members) == 1 < group.size:
                    return [self._leave_out(group.members[0].transition)]
                due = min(each.due for each in group.members)
                scoring = self._score([each.transition for each in group.members], due)
                group.judging = judging = asyncio.create_task(scoring)
                await asyncio.wait([judging])
                if group.judging is judging:  # Otherwise it was reopened.
                    return judging.result()
        finally:
            if self._open.get(key) is group:
                del self._open[key]

    async def _wait_for_members(self, key: str, group: _Group) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(self._deadline, group.halfway - time.monotonic())):
                while not group.closed.is_set():
                    await group.closed.wait()
        if missing := group.size - len(group.members):
            del self._open[key]
            self._on_incomplete()
            # With no label, a latecomer looks like the first of the task's next group. A label that comes up short
            # twice is being reused, and is no better.
            if is_labelled(group.members[0].transition):
                history = self._history(key)
                history.missing = missing if history.missing is None else 0

    def _history(self, key: str) -> _History:
        now, histories = time.monotonic(), self._histories
        while histories and (len(histories) > MOST_REMEMBERED or next(iter(histories.values())).until < now):
            histories.popitem(last=False)
        return histories.setdefault(key, _History(now + REMEMBERED_FOR))


def is_labelled(transition: Transition) -> bool:
    """Whether a response says which of its task's groups it is in."""
    return "step" in transition.state.metadata or "group" in transition.state.metadata

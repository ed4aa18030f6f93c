"""What the driver and its workers say to each other, and the actor that carries it."""

import asyncio
import pickle
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from ray import cloudpickle

from llenvs.core.state import State
from llenvs.inference import Completion, Request
from llenvs.inference.cache import CacheSetting
from llenvs.inference.errors import BackendError
from llenvs.runs.episodes import Played

DRIVER = "driver"


class Hello(NamedTuple):
    """A worker is ready. When Ray starts it again, it comes with the same `slot` and a new `address`."""

    slot: int
    address: str
    node: str


class Piece(NamedTuple):
    """Episodes to play together."""

    number: int
    job: int
    states: Sequence[State]


class CallName(NamedTuple):
    """The same in every attempt at a piece, so that a second attempt is given the first one's replies."""

    piece: int
    key: bytes
    occurrence: int


class Call(NamedTuple):
    name: CallName
    backend: int
    request: Request
    cache: CacheSetting


class Reply(NamedTuple):
    name: CallName
    outcome: Completion | BackendError


class Read(NamedTuple):
    """Whether a reply turned out to be worth caching."""

    name: CallName
    keep: bool


class Done(NamedTuple):
    piece: int
    played: Played


class Logged(NamedTuple):
    level: int
    text: str


class PostOffice:
    """A Ray actor, since neither a driver nor a running task can be called."""

    def __init__(self) -> None:
        self._boxes: defaultdict[str, asyncio.Queue[bytes]] = defaultdict(asyncio.Queue)

    async def post(self, address: str, parcel: bytes) -> None:
        self._boxes[address].put_nowait(parcel)

    async def collect(self, address: str) -> list[bytes]:
        box = self._boxes[address]
        return [await box.get(), *(box.get_nowait() for _ in range(box.qsize()))]


class Outbox:
    """Messages for one address. Those sent while a parcel is on its way go together in the next."""

    def __init__(self, office: Any, address: str) -> None:
        self._office, self._address = office, address
        self._waiting: asyncio.Queue[Any] = asyncio.Queue()
        self.send = self._waiting.put_nowait

    async def deliver(self) -> None:
        waiting = self._waiting
        while True:
            messages = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
            await self._office.post.remote(self._address, cloudpickle.dumps(messages))


async def inbox(office: Any, address: str) -> AsyncIterator[Any]:
    while True:
        for parcel in await office.collect.remote(address):
            for message in pickle.loads(parcel):
                yield message

"""The base of every backend."""

from abc import ABC, abstractmethod
from typing import Any

from llenvs.bridge import on_loop, run_sync
from llenvs.inference.types import Completion, Request


class Backend(ABC):
    """A model that can be called. A subclass writes `_complete`; cache and budget come from here."""

    def __init__(self, model: str, **options: Any) -> None:
        self.model = model

    @property
    def identity(self) -> str:
        """Everything outside a request that decides its reply, for cache keys."""
        return f"{type(self).__qualname__} {self.model}"

    @abstractmethod
    async def _complete(self, request: Request) -> Completion:
        """One reply, or a `BackendError`. Always runs on the background loop."""

    def generate(self, request: Request) -> Completion:
        return run_sync(self.agenerate(request))

    async def agenerate(self, request: Request) -> Completion:
        return await on_loop(self._complete(request))

"""The key-value cache of a batch of replies while they are generated, in two layouts."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor


class Batch(Protocol):
    def keep(self, rows: Tensor) -> None:
        """Drop every reply but those in `rows`."""

    def extend(self, tokens: Tensor) -> Tensor:
        """Add one token to each reply, and return the logits that follow."""


class PaddedBatch:
    """Each reply has a row of its own, padded on the left. `step(ids, cache, mask)` gives the logits and the cache."""

    def __init__(self, step: Callable[[Tensor, Any, Tensor], tuple[Tensor, Any]], cache: Any, mask: Tensor) -> None:
        self._step, self._cache, self._mask = step, cache, mask

    def keep(self, rows: Tensor) -> None:
        self._cache.reorder_cache(rows)
        self._mask = self._mask[rows]

    def extend(self, tokens: Tensor) -> Tensor:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        logits, self._cache = self._step(tokens[:, None], self._cache, self._mask)
        return logits


class PackedBatch:
    """All the replies lie in one row, which holds the start that their prompts share only once.

    Args:
        step: Gives the logits after new tokens, from the tokens, the position of every slot in the row, and the slots
            that each token may attend to.
        shared: The number of tokens that start every prompt. The rest of each prompt follows them in the row.
        lengths: The length of each whole prompt.
    """

    def __init__(
        self, step: Callable[[Tensor, Tensor, Tensor], Tensor], shared: int, lengths: list[int], device: torch.device
    ) -> None:
        self._step = step
        slots = [(-1, position) for position in range(shared)]
        slots += [(row, position) for row, length in enumerate(lengths) for position in range(shared, length)]
        self._owners, self._positions = torch.tensor(slots, device=device).T
        self._rows = torch.arange(len(lengths), device=device)
        self._lengths = torch.tensor(lengths, device=device)

    def keep(self, rows: Tensor) -> None:
        self._rows, self._lengths = self._rows[rows], self._lengths[rows]

    def extend(self, tokens: Tensor) -> Tensor:
        self._owners = torch.cat([self._owners, self._rows])
        self._positions = torch.cat([self._positions, self._lengths])
        self._lengths = self._lengths + 1
        return self._step(tokens, self._positions, (self._owners == self._rows[:, None]) | (self._owners < 0))

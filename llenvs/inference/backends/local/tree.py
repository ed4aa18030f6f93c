"""Sequences laid out as a prefix tree in one row, with the keys and values that have been computed for it."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from llenvs.inference.backends.local.jobs import Tokens

K = TypeVar("K")


class Tree:
    """The tokens of one pass. A slot is a place in the row: first the `past` ones already cached, then `ids`."""

    def __init__(self, path: Tokens, slots: list[int], layers: list[tuple[Tensor, Tensor]]) -> None:
        self.path, self.slots = path, slots
        """The latest sequence, and where each of its tokens lies."""
        self.layers = layers
        self.past = len(path)
        self.ids: list[int] = []
        self.positions = list(range(self.past))
        self._subtree_ends = [sys.maxsize] * self.past

    def stem_for(self, tokens: Tokens, layers: Iterable[tuple[Tensor, Tensor]]) -> "Tree":
        """A new tree that starts with what this one has computed of `tokens`, copied from its `layers`."""
        shared = self.shared(tokens)
        copied = list(select(layers, self.slots[:shared])) if shared else []
        return Tree(tokens[:shared], list(range(shared)), copied)

    def grow(self, tokens: Tokens, room: int) -> bool:
        """Adds up to `room` tokens, and says whether that was all of them."""
        shared = self.shared(tokens)
        self.path = tokens[: shared + room]
        start, count = len(self.positions), len(self.path) - shared
        for slot in self.slots[shared:]:
            self._subtree_ends[slot] = start
        self._subtree_ends += [sys.maxsize] * count
        self.slots = [*self.slots[:shared], *range(start, start + count)]
        self.ids += self.path[shared:]
        self.positions += range(shared, len(self.path))
        return len(self.path) == len(tokens)

    def ancestry(self, device: torch.device) -> Tensor:
        """For each new token, the slots that it may attend to. The layout is depth first, so a subtree is one range."""
        slots = torch.arange(len(self.positions), device=device)
        new = slots[self.past :, None]
        return (slots <= new) & (new < torch.tensor(self._subtree_ends, device=device))

    def shared(self, tokens: Tokens) -> int:
        """How many of `tokens` start the latest sequence too. The last never counts, as its logits are wanted."""
        return shared_length(self.path, tokens[:-1])


def shared_length(first: Tokens, second: Tokens) -> int:
    """The length of the longest common prefix."""
    most = min(len(first), len(second))
    return next((index for index in range(most) if first[index] != second[index]), most)


def select(layers: Iterable[tuple[Tensor, Tensor]], slots: list[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each layer's keys and values at `slots`."""
    index = torch.tensor(slots)
    for keys, values in layers:
        index = index.to(keys.device)
        yield keys.index_select(2, index), values.index_select(2, index)


def drain(layers: list[K]) -> Iterator[K]:
    """Empty the list one layer at a time, so that copying a cache does not double its memory."""
    while layers:
        yield layers.pop(0)

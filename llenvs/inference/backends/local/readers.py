"""Two ways to run many prompts through a network: as a tree that shares their prefixes, or as padded rows."""

import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, DynamicLayer

from llenvs.inference.backends.local.forward import forward
from llenvs.inference.backends.local.jobs import Tokens

K = TypeVar("K")

_MAX_READS = 256  # Each is a row of logits as wide as the vocabulary.


class RowReader:
    """Padded rows, which every architecture takes."""

    def __init__(self, network: Any) -> None:
        self._network = network
        parameters = inspect.signature(network.forward).parameters
        # The name depends on the architecture and on the version of transformers.
        self._cache_name = next((name for name in ("cache", "cache_params") if name in parameters), "past_key_values")
        self._takes_positions = "position_ids" in parameters

    def read(self, sequences: Iterable[tuple[K, Tokens]], budget: int) -> Iterator[tuple[list[K], Tensor]]:
        """For each pass of about `budget` tokens, the keys of its sequences and the logits that follow each."""
        remaining = iter(sequences)
        while window := list(islice(remaining, _MAX_READS)):
            rows: list[tuple[Tokens, list[tuple[K, int]]]] = []
            for key, tokens in window:  # A sequence that extends the last one takes over its row.
                reads = rows.pop()[1] if rows and tokens[: len(rows[-1][0])] == rows[-1][0] else []
                rows.append((tokens, [*reads, (key, len(tokens) - 1)]))
            rows.sort(key=lambda row: len(row[0]), reverse=True)
            while rows:
                count = max(1, budget // len(rows[0][0]))
                batch, rows = rows[:count], rows[count:]
                places = [(key, row, column) for row, (_, reads) in enumerate(batch) for key, column in reads]
                keys, at_rows, at_columns = zip(*places, strict=True)
                ids = self._padded([tokens for tokens, _ in batch], "right")  # No token sees what follows it.
                yield list(keys), forward(self._network, at_rows, at_columns, input_ids=ids, use_cache=False).logits[0]

    def begin(self, prompts: Sequence[Tokens], budget: int) -> tuple[Tensor, Any, Tensor]:
        """The logits after each prompt, and the left-padded cache and mask to generate from."""
        mask = self._mask(prompts)
        return *self.extend(self._padded(prompts, "left"), None, mask), mask

    def extend(self, ids: Tensor, cache: Any, mask: Tensor) -> tuple[Tensor, Any]:
        """The logits and the cache after `ids`, which `mask` already covers."""
        inputs = {"input_ids": ids, "attention_mask": mask, self._cache_name: cache, "use_cache": True}
        if self._takes_positions:
            inputs["position_ids"] = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        if cache is not None and not any(isinstance(layer, DynamicLayer) for layer in cache.layers):
            del inputs["attention_mask"]  # With no attention, a mask is taken to cover the new tokens alone.
        output = forward(self._network, range(len(ids)), [-1] * len(ids), **inputs)
        return output.logits[0], output[self._cache_name]

    def _mask(self, prompts: Sequence[Tokens]) -> Tensor:
        return self._padded([(1,) * len(prompt) for prompt in prompts], "left")

    def _padded(self, rows: Sequence[Tokens], side: str) -> Tensor:
        padded = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_side=side)
        return padded.to(self._network.device)


class TreeReader(RowReader):
    """Lays the sequences' prefix tree out in one row, under a mask that shows each token only its ancestors.

    So there is no padding, and what a sequence shares with the one before it is not computed again, even in a later
    pass or call. Give sequences in sorted order.
    """

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self._config = network.config.get_text_config(decoder=True)
        self._last = _Tree((), [], [])

    @staticmethod
    def suits(network: Any) -> bool:
        """Whether tokens meet only through attention, as the mask and the position ids direct."""
        config = network.config.get_text_config(decoder=True)
        return bool(
            network.is_backend_compatible()
            and not getattr(network, "_is_stateful", False)
            and "position_ids" in inspect.signature(network.forward).parameters
            and set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
            and "longrope" not in str(getattr(config, "rope_parameters", ""))  # It rescales by the longest row.
        )

    def read(self, sequences: Iterable[tuple[K, Tokens]], budget: int) -> Iterator[tuple[list[K], Tensor]]:
        for ends, logits in self._passes(sequences, budget):
            yield [key for key, _ in ends], logits

    def begin(self, prompts: Sequence[Tokens], budget: int) -> tuple[Tensor, Any, Tensor]:
        mask = self._mask(prompts)
        logits: list[Tensor] = []
        layers: list[list[Tensor]] = []
        for ends, pass_logits in self._passes(enumerate(prompts), budget):
            logits.append(pass_logits)
            layers = layers or [
                [state.new_zeros(len(prompts), state.shape[1], mask.shape[1], state.shape[3]) for state in layer]
                for layer in self._last.layers
            ]
            for row, slots in ends:
                for padded, (keys, values) in zip(layers, _select(self._last.layers, slots), strict=True):
                    padded[0][row, :, -len(slots) :], padded[1][row, :, -len(slots) :] = keys[0], values[0]
        return torch.cat(logits), DynamicCache(map(tuple, _drain(layers))), mask

    def _passes(
        self, sequences: Iterable[tuple[K, Tokens]], budget: int
    ) -> Iterator[tuple[list[tuple[K, list[int]]], Tensor]]:
        tree: _Tree | None = None
        ends: list[tuple[K, list[int]]] = []
        for key, tokens in sequences:
            while True:
                tree = tree or self._resume(tokens)
                complete = tree.grow(tokens, budget - len(tree.ids))
                if complete:
                    ends.append((key, tree.slots))
                if len(tree.ids) == budget or len(ends) == _MAX_READS:
                    logits = self._run(tree, ends)
                    if ends:
                        yield ends, logits
                    tree, ends = None, []
                if complete:
                    break
        if tree:
            yield ends, self._run(tree, ends)

    def _resume(self, tokens: Tokens) -> "_Tree":
        """A new tree that starts with what the last pass computed of `tokens`. The rest of that pass is freed."""
        last, self._last = self._last, _Tree((), [], [])
        return last.stem_for(tokens)

    def _run(self, tree: "_Tree", ends: list[tuple[K, list[int]]]) -> Tensor:
        device, cache = self._network.device, DynamicCache(_drain(tree.layers))
        columns = [slots[-1] - tree.past for _, slots in ends] or [0]
        positions = torch.tensor(tree.positions, device=device)
        output = forward(
            self._network,
            [0] * len(columns),
            columns,
            input_ids=torch.tensor([tree.ids], device=device),
            position_ids=positions[None, tree.past :],
            attention_mask=self._tree_mask(tree, positions),
            use_cache=True,
            **{self._cache_name: cache},
        )
        tree.layers = [(keys, values) for keys, values, _ in cache]
        self._last = tree
        logits: Tensor = output.logits[0]
        return logits

    def _tree_mask(self, tree: "_Tree", positions: Tensor) -> Tensor | dict[str, Tensor]:
        def additive(visible: Tensor) -> Tensor:
            zero = torch.zeros((), dtype=self._network.dtype, device=visible.device)
            return torch.where(visible, zero, torch.finfo(zero.dtype).min)[None, None]

        visible = tree.ancestry(positions.device)
        kinds = set(getattr(self._config, "layer_types", None) or ())
        window = getattr(self._config, "sliding_window", None)
        if not window or kinds == {"full_attention"}:
            return additive(visible)
        near = additive(visible & (positions > positions[tree.past :, None] - window))
        return {"full_attention": additive(visible), "sliding_attention": near} if len(kinds) > 1 else near


class _Tree:
    """The tokens of one pass. A slot is a place in the row: first the `past` ones already cached, then `ids`."""

    def __init__(self, path: Tokens, slots: list[int], layers: list[tuple[Tensor, Tensor]]) -> None:
        self.path, self.slots = path, slots
        """The latest sequence, and where each of its tokens lies."""
        self.layers = layers
        self.past = len(path)
        self.ids: list[int] = []
        self.positions = list(range(self.past))
        self._subtree_ends = [sys.maxsize] * self.past

    def stem_for(self, tokens: Tokens) -> "_Tree":
        """A new tree that takes over what this one has computed of `tokens`."""
        shared = self._shared(tokens)
        layers = list(_select(_drain(self.layers), self.slots[:shared])) if shared else []
        return _Tree(tokens[:shared], list(range(shared)), layers)

    def grow(self, tokens: Tokens, room: int) -> bool:
        """Adds up to `room` tokens, and says whether that was all of them."""
        shared = self._shared(tokens)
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

    def _shared(self, tokens: Tokens) -> int:
        """Never the last token, whose logits are wanted."""
        most = min(len(self.path), len(tokens) - 1)
        return next((index for index in range(most) if self.path[index] != tokens[index]), most)


def _select(layers: Iterable[tuple[Tensor, Tensor]], slots: list[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each layer's keys and values at `slots`."""
    index = torch.tensor(slots)
    for keys, values in layers:
        index = index.to(keys.device)
        yield keys.index_select(2, index), values.index_select(2, index)


def _drain(layers: list[K]) -> Iterator[K]:
    """Empty the list one layer at a time, so that copying a cache does not double its memory."""
    while layers:
        yield layers.pop(0)

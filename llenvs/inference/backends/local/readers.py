"""Two ways to run many prompts through a network: as a tree that shares their prefixes, or as padded rows."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, DynamicLayer

from llenvs.inference.backends.local.batches import Batch, PackedBatch, PaddedBatch
from llenvs.inference.backends.local.forward import forward
from llenvs.inference.backends.local.jobs import Tokens
from llenvs.inference.backends.local.tree import Tree, drain, select, shared_length

K = TypeVar("K")

_MAX_READS = 256  # Each is a row of logits as wide as the vocabulary.
_SPARE_RATIO = 4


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

    def begin(self, prompts: Sequence[Tokens], budget: int, longest_reply: int) -> tuple[Tensor, Batch]:
        """The logits after each prompt, and the batch in which to generate the replies."""
        mask = self._mask(prompts)
        logits, cache = self._extend(self._padded(prompts, "left"), None, mask)
        return logits, PaddedBatch(self._extend, cache, mask)

    def forget(self) -> None:
        """Free what is kept from earlier passes. Rows keep nothing."""

    def _extend(self, ids: Tensor, cache: Any, mask: Tensor) -> tuple[Tensor, Any]:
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
        self.forget()

    def forget(self) -> None:
        self._last = self._spare = Tree((), [], [])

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

    def begin(self, prompts: Sequence[Tokens], budget: int, longest_reply: int) -> tuple[Tensor, Batch]:
        shared = shared_length(min(prompts)[:-1], max(prompts))
        # In one row, attention also runs over the other replies' tokens. That pays only if most tokens are shared.
        if len(prompts) > 1 and 2 * shared > max(map(len, prompts)) + longest_reply:
            return self._begin_packed(prompts, budget, shared)
        return self._begin_padded(prompts, budget)

    def _begin_packed(self, prompts: Sequence[Tokens], budget: int, shared: int) -> tuple[Tensor, Batch]:
        logits: list[Tensor] = []
        pieces: list[list[tuple[Tensor, Tensor]]] = []
        for ends, pass_logits in self._passes(enumerate(prompts), budget):
            logits.append(pass_logits)
            wanted = [slot for row, slots in ends for slot in slots[shared if row else 0 :]]
            pieces.append(list(select(self._last.layers, wanted)))
        layers = zip(*map(drain, pieces), strict=True)
        cache = DynamicCache(tuple(torch.cat(each, 2) for each in zip(*layer, strict=True)) for layer in layers)
        step = partial(self._forward, cache)
        return torch.cat(logits), PackedBatch(step, shared, list(map(len, prompts)), self._network.device)

    def _begin_padded(self, prompts: Sequence[Tokens], budget: int) -> tuple[Tensor, Batch]:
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
                for padded, (keys, values) in zip(layers, select(self._last.layers, slots), strict=True):
                    padded[0][row, :, -len(slots) :], padded[1][row, :, -len(slots) :] = keys[0], values[0]
        return torch.cat(logits), PaddedBatch(self._extend, DynamicCache(map(tuple, drain(layers))), mask)

    def _passes(
        self, sequences: Iterable[tuple[K, Tokens]], budget: int
    ) -> Iterator[tuple[list[tuple[K, list[int]]], Tensor]]:
        tree: Tree | None = None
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

    def _resume(self, tokens: Tokens) -> Tree:
        """A new tree that starts with what is already computed of `tokens`.

        The last pass is freed, unless `tokens` has little in common with it. It then becomes the spare, so that two
        prompts that take turns, such as a policy's and a judge's, are each computed once.
        """
        if self._spare.shared(tokens) > self._last.shared(tokens):
            self._last, self._spare = self._spare, self._last
        last, self._last = self._last, Tree((), [], [])
        if _SPARE_RATIO * last.shared(tokens) >= len(last.path):
            return last.stem_for(tokens, drain(last.layers))
        self._spare = last.stem_for((*last.path, -1), drain(last.layers))
        return self._spare.stem_for(tokens, self._spare.layers)

    def _run(self, tree: Tree, ends: list[tuple[K, list[int]]]) -> Tensor:
        device, cache = self._network.device, DynamicCache(drain(tree.layers))
        columns = [slots[-1] - tree.past for _, slots in ends] or [0]
        ids, positions = torch.tensor(tree.ids, device=device), torch.tensor(tree.positions, device=device)
        logits = self._forward(cache, ids, positions, tree.ancestry(device), columns)
        tree.layers = [(keys, values) for keys, values, _ in cache]
        self._last = tree
        return logits

    def _forward(
        self, cache: Any, ids: Tensor, positions: Tensor, visible: Tensor, columns: Sequence[int] | None = None
    ) -> Tensor:
        """Add `ids` to the one row in `cache`, and return the logits after those at `columns`, or after each."""
        columns = columns or range(len(ids))
        output = forward(
            self._network,
            [0] * len(columns),
            columns,
            input_ids=ids[None],
            position_ids=positions[None, -len(ids) :],
            attention_mask=self._tree_mask(visible, positions),
            use_cache=True,
            **{self._cache_name: cache},
        )
        logits: Tensor = output.logits[0]
        return logits

    def _tree_mask(self, visible: Tensor, positions: Tensor) -> Tensor | dict[str, Tensor]:
        def additive(visible: Tensor) -> Tensor:
            zero = torch.zeros((), dtype=self._network.dtype, device=visible.device)
            return torch.where(visible, zero, torch.finfo(zero.dtype).min)[None, None]

        kinds = set(getattr(self._config, "layer_types", None) or ())
        window = getattr(self._config, "sliding_window", None)
        if not window or kinds == {"full_attention"}:
            return additive(visible)
        near = additive(visible & (positions > positions[-len(visible) :, None] - window))
        return {"full_attention": additive(visible), "sliding_attention": near} if len(kinds) > 1 else near

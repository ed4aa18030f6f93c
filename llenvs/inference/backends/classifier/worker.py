"""Running a classifier on batches of inputs of like length, on the model's thread."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForSequenceClassification

from llenvs.inference.backends.classifier.head import Head, Label
from llenvs.inference.backends.classifier.inputs import REFERENCE_ROLE, Inputs
from llenvs.inference.backends.classifier.loading import Preprocessor, reserved_positions
from llenvs.inference.backends.local.devices import as_backend_error, attention_kernels, check_lookups
from llenvs.inference.backends.local.jobs import Job, Limits, ModelSource
from llenvs.inference.errors import BackendError, FatalError
from llenvs.inference.types import Completion

_JOBS_A_STEP = 1024
_MOST_PADDING = 0.25
_PROBE = [{"role": role, "content": "7"} for role in (REFERENCE_ROLE, "user", "assistant")]


class Classifier:
    """A network and its preprocessor. Once built, they are used only on `thread`."""

    def __init__(self, source: ModelSource) -> None:
        self.name, self.preprocessor = source.name, Preprocessor(source.name)
        loaded: Any = AutoModelForSequenceClassification.from_pretrained(
            source.name, dtype=source.dtype, trust_remote_code=False, output_loading_info=True
        )
        network, report = loaded
        if missing := report["missing_keys"]:  # transformers would fill them with random numbers.
            raise FatalError(
                f"{source.name!r} lacks weights such as {min(missing)}. Use a trained sequence classifier."
            )
        _widen_head(network)
        check_lookups(network)
        self._network = network.to(source.device)
        self.device: torch.device = self._network.device
        self._config = network.config.get_text_config()
        self._config.use_cache = False
        self._pad: int | None = getattr(self._config, "pad_token_id", None)
        self.preprocessor.positions -= reserved_positions(network)
        self.can_pad = self._ignores_padding()
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="llenvs-model")

    @torch.inference_mode()
    def outputs(self, batch: Sequence[Inputs], width: int = 0) -> list[list[float]]:
        """Each input's logits, as the network would give them for that input alone."""
        rows = [each["input_ids"] for each in batch]
        width, pad = max(width, *map(len, rows)), self._pad
        if pad is None or pad < 0:  # A decoder is read at its last token that is no padding, so no row may end in it.
            ends = {row[-1] for row in rows}
            pad = self._config.pad_token_id = next(token for token in count() if token not in ends)
        columns = {name: [each[name] for each in batch] for name in batch[0]}
        columns["attention_mask"] = [[1] * len(row) for row in rows]
        tensors = {}
        for name, column in columns.items():
            padded = [row + [pad if name == "input_ids" else 0] * (width - len(row)) for row in column]
            tensors[name] = torch.tensor(padded, device=self.device)
        with attention_kernels(self.device):
            logits: list[list[float]] = self._network(**tensors).logits.float().tolist()
        return logits

    def _ignores_padding(self) -> bool:
        """Whether padding leaves a score alone. It moves that of a network without a mask, such as FNet."""
        probe = self.preprocessor.encoder.encode(_PROBE)
        tolerance = 2e-3 if self._network.dtype == torch.float32 else 0.15  # Above the noise of TF32 and bfloat16.
        with suppress(Exception):
            width = min(2 * len(probe["input_ids"]), self.preprocessor.positions)
            alone, padded = (torch.tensor(self.outputs([probe], each)) for each in (0, width))
            return torch.allclose(alone, padded, rtol=tolerance, atol=tolerance)
        return False


def _widen_head(network: Any) -> None:
    """Make the layer that gives the score float32, since bfloat16 rounds a score of 20 to the nearest eighth."""
    body = set(network.base_model.modules())
    for layer in network.modules():
        if type(layer) is torch.nn.Linear and layer not in body and layer.out_features == network.config.num_labels:
            layer.float().register_forward_pre_hook(lambda _, given: given[0].float())


class _Row(NamedTuple):
    job: Job
    inputs: Inputs

    @property
    def length(self) -> int:
        return len(self.inputs["input_ids"])


class Worker:
    """Scores one backend's requests."""

    def __init__(self, model: Classifier, limits: Limits, label: Label, arrivals: deque[Job]) -> None:
        self.model, self._arrivals = model, arrivals
        self._head, self._limit = Head(model.preprocessor.config, label), model.preprocessor.limit(limits.max_context)
        on_cpu = model.device.type == "cpu"
        self._batch_size = limits.batch_size or (32 if on_cpu else 256)
        self._batch_tokens = limits.batch_tokens or (2048 if on_cpu else 16384)
        self.waiting: list[Job] = []
        """The jobs of the step that is under way."""

    def step(self) -> None:
        self.waiting = [self._arrivals.popleft() for _ in range(min(len(self._arrivals), _JOBS_A_STEP))]
        rows = []
        for job in (job for job in self.waiting if job.wanted):
            try:
                rows.append(_Row(job, self.model.preprocessor.encoder.encode(job.request.messages, self._limit)))
            except Exception as error:
                job.finish(as_backend_error(error, self.model.name, self.model.device))
        for batch in self._batches(rows):
            self._run(batch)
        self.waiting = []

    def _batches(self, rows: list[_Row]) -> Iterator[list[_Row]]:
        batch: list[_Row] = []
        tokens, padding = 0, _MOST_PADDING if self.model.can_pad else 0
        for row in sorted(rows, key=lambda row: row.length):
            padded = row.length * (len(batch) + 1)
            most = min(self._batch_tokens, (1 + padding) * (tokens + row.length))
            if batch and (len(batch) == self._batch_size or padded > most):
                yield batch
                batch, tokens = [], 0
            batch.append(row)
            tokens += row.length
        yield batch

    def _run(self, batch: list[_Row]) -> None:
        """Finish every row. A batch that fails is halved, so that one row's fault or size costs no other its score."""
        if not (batch := [row for row in batch if row.job.wanted]):
            return
        try:
            for row, outputs in zip(batch, self.model.outputs([row.inputs for row in batch]), strict=True):
                row.job.finish(self._reply(row, outputs))
            return
        except Exception as error:
            if len(batch) == 1:
                batch[0].job.finish(as_backend_error(error, self.model.name, self.model.device))
                return
        # Outside the handler, whose traceback holds on to the failed pass's tensors.
        self._run(batch[: len(batch) // 2])
        self._run(batch[len(batch) // 2 :])

    def _reply(self, row: _Row, outputs: Sequence[float]) -> Completion | BackendError:
        try:
            return Completion(repr(self._head.raw_score(outputs)), prompt_tokens=row.length, model=self.model.name)
        except BackendError as error:
            return error

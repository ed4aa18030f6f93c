"""One forward pass, with float32 logits at the wanted positions and nowhere else."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from llenvs.inference.backends.local.devices import attention_kernels

_EXACT_LOGITS = 64


def forward(network: Any, rows: Sequence[int], columns: Sequence[int], **inputs: Any) -> Any:
    """The network's output. `logits[0, i]` follows the token at `rows[i]`, `columns[i]`."""
    head = network.get_output_embeddings()
    with (
        attention_kernels(network.device),
        head.register_forward_pre_hook(lambda _, given: given[0][list(rows), list(columns)][None]),
        head.register_forward_hook(_sharpen),
    ):
        return network(**inputs)


def _sharpen(head: Any, given: tuple[Tensor, ...], logits: Tensor) -> Tensor:
    """Redoes the largest logits in float32, since bfloat16 rounds a logit of 20 to the nearest eighth."""
    if logits.dtype == torch.float32 or type(head) is not torch.nn.Linear:
        return logits.float()
    top = logits.topk(min(_EXACT_LOGITS, logits.shape[-1])).indices
    exact = (head.weight[top].float() * given[0].float().unsqueeze(-2)).sum(-1)
    return logits.float().scatter_(-1, top, exact if head.bias is None else exact + head.bias[top])

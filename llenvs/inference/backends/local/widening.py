"""Float32 arithmetic on half-precision weights, without holding a float32 copy of them."""

from typing import Any

import torch
from torch import Tensor, nn

_HALF = (torch.bfloat16, torch.float16)
# The number of weights that are widened at once. With few tokens the widening is most of the work, so a block stays
# in the CPU's cache until it is multiplied. With many, a larger block makes better use of the matrix kernels.
_SMALL_BLOCK, _LARGE_BLOCK = 2**18, 2**22
_FEW_TOKENS = 32


def cpu_has_bfloat16() -> bool:
    """Whether the CPU has bfloat16 instructions and torch may use them. Emulating them is slower than float32."""
    return bool(
        any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        and torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY lowers this.
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # ONEDNN_MAX_CPU_ISA turns this off.
    )


class WideningLinear(nn.Module):
    """A linear layer that widens its weights to float32 one block of rows at a time, as it multiplies."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features, self.bias = layer.in_features, layer.out_features, layer.bias
        self._half = layer.weight.detach()  # Not a parameter or a buffer, so `float()` leaves it alone.

    @property
    def weight(self) -> Tensor:
        """All the weights in float32, for the architectures that read them directly."""
        return self._half.float()

    def forward(self, inputs: Tensor) -> Tensor:
        tokens = inputs.reshape(-1, self.in_features)
        rows = max(1, (_SMALL_BLOCK if len(tokens) <= _FEW_TOKENS else _LARGE_BLOCK) // self.in_features)
        widened = tokens.new_empty(min(rows, self.out_features), self.in_features)
        transposed = tokens.new_empty(self.out_features, len(tokens))
        for block, result in zip(self._half.split(rows), transposed.split(rows), strict=True):
            torch.mm(widened[: len(block)].copy_(block), tokens.T, out=result)
        outputs = transposed.T.contiguous().view(*inputs.shape[:-1], self.out_features)
        return outputs if self.bias is None else outputs + self.bias


def compute_in_float32(network: Any) -> None:
    """Make `network` compute in float32, while its linear layers and embeddings keep their half-precision weights."""
    for name, module in list(network.named_modules()):
        if type(module) is nn.Linear and module.weight.dtype in _HALF:
            network.set_submodule(name, WideningLinear(module))
        elif type(module) is nn.Embedding and module.weight.dtype in _HALF:
            table = module.weight.detach()
            del module.weight
            module.weight = table
            module.register_forward_hook(lambda _module, _ids, rows: rows.float())
    network.float()

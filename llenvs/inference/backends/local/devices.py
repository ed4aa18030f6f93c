"""Choosing a device, and running a network on it without harming the rest of the process."""

import os
import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from llenvs.inference.errors import BackendError, FatalError

_CUDA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def usable_device(name: str | None) -> torch.device:
    """The device with that name, by default CUDA if there is one, once it has held a tensor."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and device.index is None:  # Each process of a distributed trainer has its own GPU.
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % max(1, torch.cuda.device_count()))
        torch.empty(1, device=device)
    except Exception as error:
        if "fork" in str(error):
            problem = "this is a fork of a process that has used CUDA. Start processes with 'spawn'"
        elif is_out_of_memory(error):
            problem = "its memory is full. Free some, or name another, such as 'cpu'"
        else:
            problem = f"{first_line(error)}. Name one that exists, such as 'cpu'"
        raise FatalError(f"Cannot use the device {name or 'cuda'!r}: {problem}.") from error
    return device


def has_bfloat16(gpu: torch.device) -> bool:
    """Whether a GPU computes in bfloat16 itself. Where that is emulated, float32 is faster."""
    return torch.cuda.get_device_capability(gpu) >= (8, 0)


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's allocator raises its own class. CUDA and cuBLAS also allocate, as they start and load kernels."""
    signs = ("CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


class _WithoutCudnn:
    """Holds torch's one setting for the process until the last of the passes on several threads has ended."""

    def __init__(self) -> None:
        self._lock, self._passes, self._setting = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._passes:
                self._setting.enter_context(sdpa_kernel(_CUDA_KERNELS))
            self._passes += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._passes -= 1
            if not self._passes:
                self._setting.close()


_WITHOUT_CUDNN = _WithoutCudnn()


def attention_kernels(device: torch.device) -> AbstractContextManager[None]:
    """Leaves cuDNN out: it spends tens of milliseconds on planning for each new shape, and here every pass has one."""
    return _WITHOUT_CUDNN if device.type == "cuda" else nullcontext()


def check_lookups(network: Any) -> None:
    """Make a token or a position that `network` has no embedding for raise `IndexError`.

    On a GPU the lookup would trip an assertion, after which nothing in the process can use CUDA, not even a trainer.
    """
    # A subclass may take something other than indices, such as a mask. That of the tokens never does.
    tables = {module for module in network.modules() if type(module) is nn.Embedding}
    with suppress(NotImplementedError):
        if isinstance(tokens := network.get_input_embeddings(), nn.Embedding):
            tables.add(tokens)
    for table in tables:
        table.register_forward_pre_hook(_check_indices)


def _check_indices(table: Any, given: tuple[Tensor, ...]) -> None:
    if given and given[0].numel() and (index := int(given[0].max())) >= table.num_embeddings:
        raise IndexError(f"The input needs row {index:,} of an embedding table that has {table.num_embeddings:,}")


def as_backend_error(error: Exception, model: str, device: torch.device) -> BackendError:
    """What one request ends with, when it raises `error` alone in its batch."""
    if isinstance(error, BackendError):
        return error
    if is_out_of_memory(error):
        return BackendError(f"{device} has no memory for even this one input. Free some, or use another device.")
    return BackendError(f"{model!r} failed with {type(error).__name__}: {first_line(error)}.")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__

"""Chooses the device, the precision and this process's place among the ranks."""

import ctypes
import platform
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.distributed as dist

Precision = Literal["auto", "bf16", "fp32"]


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of the matrix products; weights are always fp32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def load(self, batch: Any) -> Any:
        """A Batch or Windows of arrays, as the same of tensors on the device."""
        return batch._make(None if part is None else self._tensor(part) for part in batch)

    def _tensor(self, array: Any) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cpu":
            return tensor
        return tensor.pin_memory().to(self.device, non_blocking=True)  # unpinned, it would wait


def choose_hardware(precision: Precision = "auto", use_gpu: bool = True) -> Hardware:
    """bf16 only where it is native: emulated, it is slower than fp32."""
    if use_gpu and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        device = torch.device("cpu")
        native = torch.cpu._is_avx512_bf16_supported()
        _keep_freed_memory()
    bf16 = precision == "bf16" or (precision == "auto" and native)
    return Hardware(device, torch.bfloat16 if bf16 else torch.float32)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and each step then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def sum_over_ranks(values: torch.Tensor) -> torch.Tensor:
    if dist.is_initialized():
        dist.all_reduce(values)
    return values

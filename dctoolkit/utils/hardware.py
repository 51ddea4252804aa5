"""The device, the precision and the memory settings that suit this machine."""

import ctypes
import platform
from functools import cache

import torch

from dctoolkit.errors import OptionError

CPU = torch.device("cpu")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device if it works, or else the fastest one present."""
    _keep_freed_memory()
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device.type in ("cpu", "cuda", "mps"):
            return torch.empty(1, device=device).device
    except (RuntimeError, AssertionError):
        pass
    raise OptionError(f"device {str(name)!r} is not available here; try cpu, cuda or mps")


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to a device. On CUDA, the host does not wait for the GPU to catch up."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is at least ten times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> torch.autocast:
    """A context that computes in bfloat16 where that is faster, and changes nothing elsewhere."""
    fast = has_fast_bfloat16(device)
    return torch.autocast(device.type if fast else "cpu", torch.bfloat16, enabled=fast)


@cache
def _keep_freed_memory() -> None:
    """Have glibc keep up to 512 MB of freed memory for reuse.

    By default it hands each large activation back to the kernel, and faulting the pages in again
    takes a third of a training step.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 512 << 20)

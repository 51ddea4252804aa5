"""Random streams that depend on what is being done, and never on what was done before."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dctoolkit.utils.hardware import CPU


def derive_seed(*key: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


def generator(*key: object) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*key))


def reseed(device: torch.device, *key: object) -> None:
    """Seed torch's global streams on the CPU and on this device, and no other device's."""
    seed = derive_seed(*key)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def private_state(device: torch.device = CPU) -> Iterator[None]:
    """Work with gradients on, and leave the caller's random streams as they were."""
    on_cpu = device.type == "cpu"
    devices, kind = ([], "cuda") if on_cpu else ([device.index or 0], device.type)
    with (
        torch.random.fork_rng(devices, device_type=kind),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        yield

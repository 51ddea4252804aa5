"""The workers that torchrun starts."""

import io
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

from dctoolkit.errors import OptionError
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.hardware import choose_device

T = TypeVar("T")

# Workers that finish early wait for the rest, for hours if need be. Torchrun notices a death.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class TorchrunWorkers(Workers):
    group: Any = None
    """A process group that takes tensors on the CPU and on this worker's device."""

    def sum_(self, tensor: Tensor) -> Tensor:
        dist.all_reduce(tensor, group=self.group)
        return tensor

    def broadcast_(self, tensor: Tensor) -> None:
        shared = tensor.detach().contiguous()
        dist.broadcast(shared, 0, self.group)
        tensor.detach().copy_(shared)

    def broadcast(self, value: T, sender: int = 0) -> T:
        """It travels between hosts, so no GPU waits, and is read without running any code."""
        buffer = io.BytesIO()
        torch.save(value if self.rank == sender else None, buffer)
        length = torch.tensor(buffer.tell())
        dist.broadcast(length, sender, self.group)
        payload = bytearray(buffer.getvalue() if self.rank == sender else int(length))
        dist.broadcast(torch.frombuffer(payload, dtype=torch.uint8), sender, self.group)
        return torch.load(io.BytesIO(payload), map_location="cpu", weights_only=True)


def launched() -> bool:
    """Whether torchrun started this process."""
    return dist.is_available() and dist.is_torchelastic_launched()


def is_rank_zero() -> bool:
    return not launched() or os.environ["RANK"] == "0"


def restarted() -> bool:
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"


def own_device(name: str | torch.device | None) -> torch.device:
    """Each worker touches only its own GPU. MPS has no collectives, so it gives way to the CPU."""
    automatic = name is None or name == "auto"
    if not (torch.cuda.is_available() if automatic else str(name).startswith("cuda")):
        return choose_device("cpu" if automatic or str(name).startswith("mps") else name)
    if "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        rank, present = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        wanted = int(os.environ.get("LOCAL_WORLD_SIZE", rank + 1))
        if wanted > present:
            raise OptionError(
                f"{wanted} workers need a GPU each, and this machine has {present}; "
                "lower --nproc-per-node, or pass --device cpu"
            )
        name = f"cuda:{rank}"
    device = choose_device(name)
    torch.cuda.set_device(device)
    return device


@contextmanager
def joined(device: torch.device) -> Iterator[Workers]:
    """Join torchrun's other workers, or those of the process group that the caller already has."""
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    if dist.is_initialized():  # the caller's group may take only CUDA tensors, or time out sooner
        group = dist.new_group(backend=backend, timeout=_PATIENCE)
    else:
        store, rank, size = next(rendezvous("env://"))
        # After a restart the store still holds the dead workers' addresses, so each attempt has
        # its own corner of it.
        store = dist.PrefixStore(_attempt(store, rank, size), store)  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
        group = None
    yield TorchrunWorkers(dist.get_rank(), dist.get_world_size(), group)
    # Not after an error: NCCL would wait here for ranks that are themselves waiting for this one.
    dist.destroy_process_group(group)


def _attempt(store: Any, rank: int, size: int) -> str:
    """A name for this attempt that all of its workers share.

    Each machine counts only its own restarts, so their counts can differ. Instead every worker
    leaves a fresh token, and takes the name from rank 0's reply to that very token.
    """
    if rank:
        token = uuid.uuid4().hex
        store.set(f"dctoolkit/hello/{rank}", token)
        name = store.get(f"dctoolkit/reply/{token}").decode()
        store.set(f"dctoolkit/{name}/heard/{rank}", "")
        return name
    name, waiting = uuid.uuid4().hex, list(range(1, size))
    while waiting:
        for other in waiting:
            store.set(f"dctoolkit/reply/{store.get(f'dctoolkit/hello/{other}').decode()}", name)
        time.sleep(0.05)
        waiting = [r for r in waiting if not store.check([f"dctoolkit/{name}/heard/{r}"])]
    return name

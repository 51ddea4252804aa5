"""The workers that torchrun starts, and the little that they say to one another."""

import io
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

T = TypeVar("T")

# Workers that finish early wait for the rest, for hours if need be. Torchrun notices a death.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Workers:
    """The default is one worker on its own, for whom every operation is a no-op."""

    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def mine(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def sum_(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def broadcast_(self, tensor: Tensor) -> None:
        """Overwrite a tensor with rank 0's."""
        if self.size > 1:
            shared = tensor.detach().contiguous()
            dist.broadcast(shared, 0)
            tensor.detach().copy_(shared)

    def broadcast(self, value: T, sender: int = 0) -> T:
        """One worker's plain data and tensors. What arrives is read without running any code."""
        if self.size == 1:
            return value
        buffer = io.BytesIO()
        torch.save(value if self.rank == sender else None, buffer)
        length = torch.tensor(buffer.tell())
        dist.broadcast(length, sender)
        payload = bytearray(buffer.getvalue() if self.rank == sender else int(length))
        dist.broadcast(torch.frombuffer(payload, dtype=torch.uint8), sender)
        return torch.load(io.BytesIO(payload), map_location="cpu", weights_only=True)

    def gather(self, value: T) -> list[T]:
        """Every worker's value, on every worker."""
        return [self.broadcast(value, sender) for sender in range(self.size)]


def is_helper_rank() -> bool:
    """Whether torchrun started this process as any worker but the first."""
    return started_by_torchrun() and os.environ["RANK"] != "0"


def started_by_torchrun() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()


def restarted_by_torchrun() -> bool:
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"


def own_device(device: torch.device) -> torch.device:
    """Each worker on a machine takes its own GPU. MPS has no collectives, so it gets the CPU."""
    if device.type != "cuda":
        return torch.device("cpu")
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", device.index)))
    return torch.device("cuda", torch.cuda.current_device())


@contextmanager
def joined(device: torch.device) -> Iterator[Workers]:
    """Join torchrun's other workers, unless the caller already has a process group."""
    if dist.is_initialized():
        yield Workers(dist.get_rank(), dist.get_world_size())
        return
    store, rank, size = next(rendezvous("env://"))
    # After a restart the store still holds the dead workers' addresses, so each attempt has its own
    # corner of it.
    store = dist.PrefixStore(_attempt(store, rank, size), store)  # type: ignore[attr-defined]
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
    try:
        yield Workers(rank, size)
    finally:
        dist.destroy_process_group()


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

"""The default teacher, whose width follows the bytes that the file has room for."""

import math
from functools import lru_cache

import torch
from torch import nn

from dctoolkit import Shape, Task, build_network

_NAMES = ("smallnet", *(f"smallnet:width={width}" for width in (96, 64, 48, 32, 24, 16, 12, 8)))
_SHARE_OF_SAVING, _LEAST_SHARE_OF_DATA, _SHARE_OF_BUDGET = 1 / 2, 1 / 16, 1 / 4
_HEADER_ENTRY = 100  # bytes that name and place one tensor in the file


def default_teacher(task: Task) -> str:
    """The widest `smallnet` that leaves the file smaller than the data, and within any budget."""
    read = task.source_bytes or sum(task.real_counts) * math.prod(task.shape)
    if task.bytes:
        room = _SHARE_OF_BUDGET * min(task.bytes, read)
    else:
        saving = read - len(task.labels) * math.prod(task.shape)
        room = max(_SHARE_OF_SAVING * saving, _LEAST_SHARE_OF_DATA * read)
    sizes = ((name, untrained_bytes(name, task.shape, task.num_classes)) for name in _NAMES)
    return next((name for name, size in sizes if size <= room), _NAMES[-1])


@lru_cache
def untrained_bytes(name: str, shape: Shape, classes: int) -> int:
    with torch.device("meta"):
        return stored_bytes(build_network(name, shape, classes))


def stored_bytes(network: nn.Module) -> int:
    """What a teacher adds to a file: its matrices in float16, and its vectors as they are."""
    tensors = network.state_dict().values()
    return sum(_HEADER_ENTRY + (2 * t.numel() if t.ndim > 1 else t.nbytes) for t in tensors)

"""Embed as many real images as the time allows."""

import time

import torch
from torch import Tensor, nn

from dctoolkit.data.images import Images
from dctoolkit.networks.passes import embed

_CHUNK = 128


@torch.no_grad()
def survey(real: Images, pool: Tensor, network: nn.Module, seconds: float) -> Tensor:
    """The embeddings, on the CPU, of a pool of indices; only of its first if `seconds` run out."""
    deadline, chunks = time.monotonic() + seconds, []
    for indices in pool.split(_CHUNK):
        chunks.append(embed(network, real.take(indices)).cpu())
        if time.monotonic() > deadline:
            break
    return torch.cat(chunks)

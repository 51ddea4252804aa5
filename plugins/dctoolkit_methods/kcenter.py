"""Greedy k-center (Sener and Savarese, ICLR 2018).

This is the farthest-first rule, which favours outliers. DC-Bench's "K-Center" is another algorithm,
the images nearest to k-means centres, which other methods here start from as `--init medoids`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctoolkit import Method, hookimpl
from dctoolkit_methods.selection import Selection


@dataclass(frozen=True, kw_only=True)
class KCenter(Selection):
    """Baseline: the most central real image, then each time the farthest from those chosen."""

    def select(self, features: Tensor, count: int) -> list[int]:
        chosen = [int((features - features.mean(0)).norm(dim=1).argmin())]
        distance = torch.full((len(features),), torch.inf)
        while len(chosen) < count:
            distance = distance.minimum((features - features[chosen[-1]]).norm(dim=1))
            distance[chosen[-1]] = -1
            chosen.append(int(distance.argmax()))
        return chosen


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"kcenter": KCenter}

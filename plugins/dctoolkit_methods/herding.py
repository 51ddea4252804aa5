"""Herding (Welling, ICML 2009)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctoolkit import Method, hookimpl
from dctoolkit_methods.selection import Selection


@dataclass(frozen=True, kw_only=True)
class Herding(Selection):
    """Baseline: real images whose mean embedding stays nearest to the class's."""

    def select(self, features: Tensor, count: int) -> list[int]:
        centred = features - features.mean(0)
        lengths = centred.square().sum(1)
        total, chosen = torch.zeros_like(centred[0]), []
        for _ in range(count):
            best = int((lengths + 2 * centred @ total).argmin())  # ‖total + row‖², less a constant
            chosen.append(best)
            total += centred[best]
            lengths[best] = torch.inf
        return chosen


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"herding": Herding}

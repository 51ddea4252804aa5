"""The gradient-matching loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

EPSILON = 1e-6


def gradient_distance(real: Sequence[Tensor], synthetic: Sequence[Tensor]) -> Tensor:
    """The sum of 1 − cosine over every output unit of every weight (Zhao et al., ICLR 2021).

    Vectors, which are biases and norm parameters, are skipped.
    """
    terms = []
    for a, b in zip(real, synthetic, strict=True):
        if a.ndim > 1:
            a, b = a.flatten(1), b.flatten(1)
            terms.append((1 - (a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1) + EPSILON)).sum())
    return torch.stack(terms).sum()

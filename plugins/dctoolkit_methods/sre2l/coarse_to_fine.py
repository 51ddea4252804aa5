"""Let shapes form before textures, when images are recovered from noise in few steps."""

import torch.nn.functional as F
from torch import Tensor

FAINT = 0.1
"""The share of the starting noise that is kept. A blurred gradient could not remove the rest."""

_COARSEST = 16  # pixels along a side


def coarse_to_fine(gradient: Tensor, fraction: float) -> Tensor:
    """Blur a gradient: to half its side, or 16 px if that is less, at first; not at all at last."""
    size = gradient.shape[2:]
    ratio = max(2, max(size) / _COARSEST) ** (1 - fraction)
    coarse = [max(1, round(side / ratio)) for side in size]
    return F.interpolate(
        F.interpolate(gradient, coarse, mode="bilinear", antialias=True), size, mode="bilinear"
    )

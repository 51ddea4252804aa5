"""How badly a linear probe that is fitted to some features classifies others.

The idea of differentiating through a closed-form fit is from Bertinetto et al., ICLR 2019.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def probe_loss(
    features: Tensor, targets: Tensor, real: Tensor, real_labels: Tensor, ridge: float, scale: float
) -> Tensor:
    """The cross-entropy on `real` (m, width) of a ridge regression fitted to `features` (n, width).

    `targets` (n, classes) are one-hot. As in the `probe` protocol, all rows are centred on the mean
    of `features` and scaled to length 1. The classes' weights are given a length of `scale` on
    average, since their overall size decides no prediction.
    """
    mean = features.mean(0)
    directions = F.normalize(features - mean, dim=1)
    kernel = directions @ directions.T + ridge * torch.eye(len(features), device=features.device)
    weights = directions.T @ torch.linalg.solve_ex(kernel, targets - targets.mean(0))[0]
    weights = scale * weights / (weights.square().sum(0).mean() + 1e-12).sqrt()
    # Expanded, so that no gradient is needed for an array the size of `real`.
    squares = real.square().sum(1) - 2 * real @ mean + mean @ mean
    logits = (real @ weights - mean @ weights) / squares.clamp(min=1e-12).sqrt()[:, None]
    return F.cross_entropy(logits, real_labels)

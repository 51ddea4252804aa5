"""The kernel-matching loss."""

import torch
from torch import Tensor

from dctoolkit_methods.losses.mean_distance import spread


def kernel_distance(real: Tensor, synthetic: Tensor) -> Tensor:
    """The squared maximum mean discrepancy between two batches of embeddings.

    The kernel is Gaussian, and its width is the mean squared distance between real embeddings, so
    the loss has one scale in every network. Unlike the distance between means, it also sees how a
    class spreads, at next to no cost once the embeddings are known.
    """
    points = torch.cat([real, synthetic]) - real.mean(0)
    lengths = points.square().sum(1)
    distances = lengths[:, None] + lengths - 2 * points @ points.T
    weights = torch.cat(
        [x.new_full((len(x),), s / len(x)) for x, s in ((real, 1), (synthetic, -1))]
    )
    return weights @ (-distances / (2 * spread(real))).exp() @ weights

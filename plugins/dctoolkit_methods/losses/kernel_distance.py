"""The kernel-matching loss."""

import torch
from torch import Tensor

from dctoolkit_methods.losses.mean_distance import spread


def kernel_distance(real: Tensor, synthetic: Tensor) -> Tensor:
    """The squared maximum mean discrepancy between (n, ..., values) embeddings, summed over `...`.

    The kernel is Gaussian, and its width is the mean squared distance between real embeddings, so
    the loss has one scale in every network. Unlike the distance between means, it also sees how a
    class spreads, at next to no cost once the embeddings are known.
    """
    width = 2 * spread(real)[..., None, None]
    points = (torch.cat([real, synthetic]) - real.mean(0)).movedim(0, -2)
    products = points @ points.mT
    lengths = products.diagonal(0, -2, -1)
    distances = lengths[..., None] + lengths[..., None, :] - 2 * products
    weights = torch.cat(
        [x.new_full((len(x),), s / len(x)) for x, s in ((real, 1), (synthetic, -1))]
    )
    return ((distances / -width).exp() @ weights * weights).sum()

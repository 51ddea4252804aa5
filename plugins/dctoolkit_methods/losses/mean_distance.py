"""The distribution-matching loss."""

from torch import Tensor


def mean_distance(real: Tensor, synthetic: Tensor) -> Tensor:
    """The squared distance between two batches' mean embeddings (Zhao and Bilen, WACV 2023)."""
    return (real.mean(0) - synthetic.mean(0)).square().sum()


def spread(real: Tensor) -> Tensor:
    """The total variance of (n, ..., values) embeddings, which gives their distances a scale.

    It has a floor, for a class of one image or of copies.
    """
    variance = (real - real.mean(0)).square().sum(-1).mean(0)
    return variance + 1e-2 * real.square().sum(-1).mean(0) + 1e-8

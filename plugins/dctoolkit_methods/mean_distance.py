"""The distribution-matching loss."""

from torch import Tensor


def mean_distance(real: Tensor, synthetic: Tensor) -> Tensor:
    """The squared distance between two batches' mean embeddings (Zhao and Bilen, WACV 2023)."""
    return (real.mean(0) - synthetic.mean(0)).square().sum()

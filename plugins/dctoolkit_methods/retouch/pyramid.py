"""A change to some images, as a sum of layers from coarse to fine.

A step on a coarse layer moves a whole region. Steps on single pixels would find patterns that only
one network responds to.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_COARSEST = 7  # pixels a side
_COLOUR = 0.4  # how fast colour changes, beside brightness


def blank(images: Tensor) -> Tensor:
    """No change to (count, channels, height, width) images: a row of every layer's values."""
    values = sum(map(math.prod, _sizes(images)))
    return images.new_zeros(*images.shape[:2], values)


def applied(images: Tensor, change: Tensor) -> Tensor:
    """The images with the change added. Gradients reach it."""
    sizes = _sizes(images)
    layers = change.split([math.prod(size) for size in sizes], 2)
    total = torch.zeros_like(layers[0]).unflatten(2, sizes[0])
    for layer, size in zip(layers, sizes, strict=True):
        total = F.interpolate(total, size, mode="bilinear") + layer.unflatten(2, size)
    return images + F.interpolate(
        total.lerp(total.mean(1, True), 1 - _COLOUR), images.shape[2:], mode="bilinear"
    )


def _sizes(images: Tensor) -> list[tuple[int, ...]]:
    """Each has twice the side of the one before, and the last has half the images'."""
    sizes = [tuple(images.shape[2:])]
    while len(sizes) == 1 or min(sizes[0]) >= 2 * _COARSEST:
        sizes.insert(0, tuple(-(-side // 2) for side in sizes[0]))
    return sizes[:-1]

"""The rival of a set in a budget of bytes: random real images in an ordinary codec."""

import math
from bisect import bisect_right
from dataclasses import replace

import torch

from dctoolkit.codecs import sizing
from dctoolkit.codecs.avif import MODES, Avif
from dctoolkit.codecs.decoders import decoded
from dctoolkit.images.store import Images


def byte_control(real: Images, budget: int, *, pretrained: bool = False) -> Images:
    """Random real images after AVIF has brought them to `budget` bytes, with no header counted.

    Their count and size are those that train best, from scratch or on a `pretrained` backbone.
    They are drawn from torch's global stream. Images that AVIF cannot hold get the DCT codec.
    """
    each = sizing.image_bytes(real.shape, budget / real.num_classes)
    chosen = _balanced(real, budget / each)
    if len(chosen) * math.prod(real.shape) <= budget:
        return chosen
    return coded_copy(chosen, budget, sizing.tile_for(real.shape, budget / len(chosen)))


def coded_copy(images: Images, budget: int, tile: tuple[int, int]) -> Images:
    """These images after a round trip through `budget` bytes, at the size `tile`."""
    space, each = images.space, budget / len(images)
    codec = sizing.codec_for(images.shape, space, each)
    if images.shape[0] in MODES:
        codec = Avif(space=space, image_bytes=each, tile=tile)
    pixels = decoded(codec.write(codec.tiles_of(images), images.size, budget))
    return replace(images, pixels=pixels, rows=torch.arange(len(pixels)))


def _balanced(real: Images, count: float) -> Images:
    """Up to `count` images, as many of each class as it has, and at least one."""
    sizes = range(1, max(real.counts) + 1)
    most = max(1, bisect_right(sizes, count, key=lambda n: sum(min(n, c) for c in real.counts)))
    return real.subset(torch.cat([real.choose(label, most) for label in range(real.num_classes)]))

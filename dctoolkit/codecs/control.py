"""The rival of a set in a budget of bytes: random real images in an ordinary codec."""

import math
from bisect import bisect_right
from dataclasses import replace

import torch

from dctoolkit.codecs import sizing
from dctoolkit.codecs.avif import MODES, Avif
from dctoolkit.codecs.decoders import decoded
from dctoolkit.codecs.lossy import Coded
from dctoolkit.images.store import Images

# A backbone needs sharper and larger images than a network that is trained from scratch.
_PRETRAINED_BYTES = 2.2  # for each image, over the usual
_PIXEL_BITS, _PRETRAINED_PIXEL_BITS = 0.65, 0.42


def byte_control(real: Images, budget: int, *, pretrained: bool = False) -> Images:
    """Random real images after AVIF has brought them to `budget` bytes, with no header counted.

    Their count and size are near those that train best, from scratch or on a `pretrained` backbone.
    They are drawn from torch's global stream. Images that AVIF cannot hold get the DCT codec.
    """
    chosen, coded = draw_control(real, budget, pretrained)
    if coded is None:
        return chosen
    return replace(chosen, pixels=decoded(coded), rows=torch.arange(len(chosen)))


def draw_control(real: Images, budget: int, pretrained: bool) -> tuple[Images, Coded | None]:
    """The images as they were, and as they are coded; None if they fit as they were."""
    each = sizing.image_bytes(real.shape, budget / real.num_classes)
    chosen = _balanced(real, budget / each / (_PRETRAINED_BYTES if pretrained else 1))
    each = budget / len(chosen)
    if each >= math.prod(real.shape):
        return chosen, None
    codec = sizing.codec_for(real.shape, real.space, each)
    if real.shape[0] in MODES:
        bits = _PRETRAINED_PIXEL_BITS if pretrained else _PIXEL_BITS
        bits *= (real.shape[0] / 3) ** 0.4  # grey needs fewer
        tile = sizing.tile_for(real.shape, each, bits)
        codec = Avif(space=real.space, image_bytes=each, tile=tile)
    return chosen, codec.write(codec.tiles_of(chosen), real.size, budget)


def _balanced(real: Images, count: float) -> Images:
    """Up to `count` images, as many of each class as it has, and at least one."""
    sizes = range(1, max(real.counts) + 1)
    most = max(1, bisect_right(sizes, count, key=lambda n: sum(min(n, c) for c in real.counts)))
    return real.subset(torch.cat([real.choose(label, most) for label in range(real.num_classes)]))

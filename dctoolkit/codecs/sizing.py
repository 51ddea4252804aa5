"""How a number of bytes is best spent: on how many images, of what size, in which codec."""

import math

from dctoolkit.codecs.avif import MODES, Avif
from dctoolkit.codecs.dct import Dct
from dctoolkit.codecs.lossy import MOST_RATIO, Lossy
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.utils.units import Shape

_SMALL_PIXELS = 64 * 64
_LEAST_BITS = 0.25  # for each pixel; below this, a smaller picture is better than a coarser one
_BLOCK = 8  # AVIF's blocks then do not straddle two images


def is_photograph(shape: Shape) -> bool:
    """Whether images are large enough for AVIF to beat a DCT of the whole, and fit its colours."""
    return shape[0] in MODES and shape[1] * shape[2] > _SMALL_PIXELS


def image_bytes(shape: Shape, class_bytes: float) -> float:
    """What an image should get. More bytes buy mostly more images, and partly better ones."""
    best = 100 * (math.prod(shape) / 3072) ** 0.35 * (class_bytes / 30_000) ** 0.25
    return max(best, least_image_bytes(shape))


def least_image_bytes(shape: Shape) -> int:
    kind = Avif if is_photograph(shape) else Dct
    return max(kind.least_bytes, math.ceil(math.prod(shape) / MOST_RATIO))


def codec_for(shape: Shape, space: ValueSpace, each: float) -> Lossy:
    """The codec for images that get `each` bytes."""
    if is_photograph(shape):
        return Avif(space=space, image_bytes=each, tile=tile_for(shape, each))
    return Dct(space=space, image_bytes=each)


def tile_for(shape: Shape, each: float, pixel_bits: float = _LEAST_BITS) -> tuple[int, int]:
    """The largest size at which `each` bytes give a pixel about `pixel_bits`."""
    scale = math.sqrt(8 * each / pixel_bits / (shape[1] * shape[2]))
    height, width = (min(n, _BLOCK * max(1, round(n * scale / _BLOCK))) for n in shape[1:])
    return height, width

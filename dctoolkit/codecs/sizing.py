"""How a number of bytes is best spent: on how many images, of what size, in which codec."""

import math

import torch

from dctoolkit.codecs.avif import MODES, Avif
from dctoolkit.codecs.dct import Dct
from dctoolkit.codecs.decoders import decoded
from dctoolkit.codecs.lossy import MOST_RATIO, Lossy
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.images.store import Images
from dctoolkit.utils.units import Shape

_SMALL_PIXELS = 64 * 64
_LEAST_BITS = 0.25  # for each pixel; below this, a smaller picture is better than a coarser one
_TRIAL_VALUES, _CLEARLY = 2**18, 0.8  # AVIF's squared error, as a share of the DCT's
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


def best_codec(images: Images, each: float) -> Lossy:
    """The same, but AVIF for small images too, if it codes some of these clearly better.

    It does where they have sharp edges on a flat ground, around which a DCT of the whole rings.
    """
    usual = codec_for(images.shape, images.space, each)
    if isinstance(usual, Avif) or images.shape[0] not in MODES or not len(images):
        return usual
    stride = math.ceil(len(images) * math.prod(images.shape) / _TRIAL_VALUES)
    sample = usual.tiles_of(images.subset(torch.arange(0, len(images), stride)))
    size, budget = images.size, int(each * len(sample))

    def error(codec: Lossy) -> float:
        coded = codec.write(sample, size, budget)
        squares = float((decoded(coded).float() - sample).square().mean())
        return squares if len(coded.data) <= budget else math.inf

    rival = Avif(space=images.space, image_bytes=each, tile=size)
    return rival if error(rival) < _CLEARLY * error(usual) else usual


def tile_for(shape: Shape, each: float, pixel_bits: float = _LEAST_BITS) -> tuple[int, int]:
    """The largest size at which `each` bytes give a pixel about `pixel_bits`."""
    scale = math.sqrt(8 * each / pixel_bits / (shape[1] * shape[2]))
    height, width = (min(n, _BLOCK * max(1, round(n * scale / _BLOCK))) for n in shape[1:])
    return height, width

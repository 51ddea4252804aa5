"""The closed table of decoders: `load` runs no plugin's code, and a file outlives any plugin."""

import torch
from torch import Tensor

from dctoolkit.codecs.avif import Avif
from dctoolkit.codecs.dct import Dct
from dctoolkit.codecs.lossy import Coded, Lossy
from dctoolkit.utils import limits

_DECODERS: dict[str, type[Lossy]] = {codec.name: codec for codec in (Dct, Avif)}


def decoded(coded: Coded) -> Tensor:
    """The uint8 images. Raises ValueError, and for an outsize claim before any memory is taken."""
    coding, data = coded
    count, *shape = coding.shape
    if coding.codec not in _DECODERS:
        raise ValueError(f"its images are in a codec that this release lacks, {coding.codec!r}")
    if len(data) < coding.least_bytes:
        raise ValueError(f"it claims {count:,} images, which is more than its bytes can hold")
    limits.check_set(1, 1, count * shape[0] * shape[1] * shape[2])
    images = torch.empty(coding.shape, dtype=torch.uint8)
    for own, piece in zip(images.split(coding.piece), coded.pieces(), strict=True):
        own.copy_(_DECODERS[coding.codec].read(*piece, coding))
    return images

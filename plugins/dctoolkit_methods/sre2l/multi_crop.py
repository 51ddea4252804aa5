"""The crop that recovery optimises in each step."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

SMALLEST_AREA = 0.08


def multi_crop(images: Tensor, smallest: float) -> Tensor:
    """Enlarge one random box of the whole batch. Pixels outside it get no gradient.

    Its area is `smallest` to all of the image, and its aspect ratio 3/4 to 4/3 of the image's.
    """
    area, aspect = torch.rand(2).tolist()
    area, aspect = smallest + (1 - smallest) * area, (4 / 3) ** (2 * aspect - 1)
    box = images
    for axis, share in ((2, area / aspect), (3, area * aspect)):
        side = images.shape[axis]
        length = max(1, min(side, round(side * math.sqrt(share))))
        box = box.narrow(axis, int(torch.randint(side - length + 1, ())), length)
    return F.interpolate(box, images.shape[2:], mode="bilinear")


def curriculum(cosine: float) -> float:
    """The smallest area as a cosine falls from 1 to 0: whole images first, details last (CDA)."""
    return SMALLEST_AREA + (1 - SMALLEST_AREA) * cosine

"""Packing: a stored image is a grid of small tiles, each of which is enlarged for training.

This is the multi-formation of Kim et al., ICML 2022. Where the factor does not divide a side, the
last rows and columns of the stored image are unused.
"""

import torch.nn.functional as F
from torch import Tensor

from dctoolkit.images.resample import enlarge


def shrink(images: Tensor, factor: int) -> Tensor:
    """Reduce full-size float images to tiles."""
    if factor == 1:
        return images
    size = [side // factor for side in images.shape[2:]]
    return F.interpolate(images.cpu(), size, mode="area").to(images.device)  # MPS: not every ratio


def coarsened(images: Tensor, factor: int) -> Tensor:
    """Float images as they would be after packing."""
    return enlarge(shrink(images, factor), (images.shape[2], images.shape[3]))


def pack(tiles: Tensor, factor: int, size: tuple[int, int]) -> Tensor:
    """Lay each run of factor² tiles out as one image, row by row."""
    _, channels, height, width = tiles.shape
    grids = tiles.reshape(-1, factor, factor, channels, height, width).permute(0, 3, 1, 4, 2, 5)
    images = grids.reshape(-1, channels, factor * height, factor * width)
    return F.pad(images, (0, size[1] - factor * width, 0, size[0] - factor * height))


def unpack(images: Tensor, factor: int) -> Tensor:
    """Cut stored images back into their tiles."""
    height, width = (side // factor for side in images.shape[2:])
    grids = images.unfold(2, height, height).unfold(3, width, width)[:, :, :factor, :factor]
    return grids.permute(0, 2, 3, 1, 4, 5).reshape(-1, images.shape[1], height, width)

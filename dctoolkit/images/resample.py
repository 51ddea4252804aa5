"""Differentiable bilinear resampling from matrix products and gathers.

`grid_sample` would do, but its backward pass is missing on MPS in some supported torch releases.
Coordinates are in pixels from the image's centre, and whatever lies outside the image is zero.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor


def enlarge(tiles: Tensor, size: tuple[int, int]) -> Tensor:
    """Bring float tiles to full size. Gradients flow through."""
    if tiles.shape[2:] == size:
        return tiles
    if tiles.requires_grad:  # there and back, matrices are three times as fast
        return _resize_by_matrices(tiles, size)
    return F.interpolate(tiles, size, mode="bilinear")


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear, and antialiased where it shrinks. Gradients flow through, also on MPS."""
    if images.device.type == "mps":
        return _resize_by_matrices(images, size)
    shrinks = images.shape[2] > size[0] or images.shape[3] > size[1]
    return F.interpolate(images, size, mode="bilinear", antialias=shrinks)


def stretch(images: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    """Read each pixel at `scale × position + offset`. Both are (1 or batch, 2), rows first."""
    rows = _axis_weights(images.shape[2], scale[:, 0], offset[:, 0])
    columns = _axis_weights(images.shape[3], scale[:, 1], offset[:, 1])
    return _mix_axes(images, rows, columns)


def rotate(images: Tensor, angle: Tensor) -> Tensor:
    """Rotate about the centre by `angle` radians, of which there is one or one for each image."""
    batch, channels, height, width = images.shape
    y, x = _centred(height, angle)[:, None], _centred(width, angle)
    cos, sin = angle.cos().view(-1, 1, 1), angle.sin().view(-1, 1, 1)
    # With a border of zeros, clamping a position to the border reads zero.
    row = (cos * y + sin * x + (height + 1) / 2).clamp(0, height + 1).flatten(1)[:, None]
    column = (cos * x - sin * y + (width + 1) / 2).clamp(0, width + 1).flatten(1)[:, None]
    padded = F.pad(images, (1, 2, 1, 2)).flatten(2)
    corner = row.long() * (width + 3) + column.long()

    def along_row(start: Tensor) -> Tensor:
        left, right = (padded.gather(2, (start + i).expand(batch, channels, -1)) for i in (0, 1))
        return left.lerp(right, column.frac())

    return along_row(corner).lerp(along_row(corner + width + 3), row.frac()).view_as(images)


def _resize_by_matrices(images: Tensor, size: tuple[int, int]) -> Tensor:
    sides = zip(images.shape[2:], size, strict=True)
    return _mix_axes(images, *(_resizing(*pair, images.dtype, images.device) for pair in sides))


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _resizing(length: int, target: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    identity = torch.eye(length, dtype=torch.float64, device="cpu")[None, None]
    matrix = F.interpolate(identity, (target, length), mode="bilinear", antialias=True)
    return matrix[0].to(dtype).to(device)


def _mix_axes(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """rows × image × columnsᵀ, where both are (1 or batch, new side, old side)."""
    batch, channels, height, width = images.shape
    x = torch.bmm(images.reshape(len(columns), -1, width), columns.mT)
    rows = rows[:, None].expand(batch, channels, -1, -1).flatten(0, 1)
    return torch.bmm(rows, x.view(len(rows), height, -1)).unflatten(0, (batch, channels))


def _centred(length: int, like: Tensor) -> Tensor:
    return torch.arange(length, dtype=like.dtype, device=like.device) - (length - 1) / 2


def _axis_weights(length: int, scale: Tensor, offset: Tensor) -> Tensor:
    positions = _centred(length, scale)
    wanted = scale[:, None] * positions + offset[:, None]
    return (1 - (wanted[:, :, None] - positions).abs()).clamp(min=0)

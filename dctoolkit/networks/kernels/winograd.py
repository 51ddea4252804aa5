"""3×3 convolution by Winograd's F(4×4, 3×3), as plain matrix products.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. A 4×4 tile of
outputs costs 36 multiplications per pair of channels instead of 144. Every step is a differentiable
torch operation, so the backward pass, and gradient matching's second one, save as much.
"""

from functools import cache

import torch
from torch import Tensor

TILE = 4
_SPAN = TILE + 2
_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)  # near 1 in size, which keeps rounding error small


def _evaluate(terms: int) -> Tensor:
    """The matrix that evaluates a polynomial's coefficients at the points and at infinity."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


@cache
@torch.inference_mode(False)
def _kernel_transform(dtype: torch.dtype) -> Tensor:
    return torch.kron(_evaluate(3), _evaluate(3)).to(dtype)


@cache
@torch.inference_mode(False)
def _axis_transforms(length: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The matrices into and out of the Winograd domain for a whole axis, zero padding included."""
    tiles = -(-length // TILE)
    into = torch.zeros(_SPAN, tiles, tiles * TILE + 2, dtype=torch.float64)
    out_of = torch.zeros(tiles * TILE, _SPAN, tiles, dtype=torch.float64)
    for tile in range(tiles):
        start = tile * TILE
        into[:, tile, start : start + _SPAN] = torch.linalg.inv(_evaluate(_SPAN)).T
        out_of[start : start + TILE, :, tile] = _evaluate(TILE).T
    return (
        into[:, :, 1 : length + 1].flatten(0, 1).to(dtype).contiguous(),
        out_of[:length].flatten(1).to(dtype).contiguous(),
    )


def _both_axes(rows: Tensor, columns: Tensor, x: Tensor) -> Tensor:
    x = (rows @ x.reshape(rows.shape[1], -1)).view(len(rows), columns.shape[1], -1)
    return torch.bmm(columns.expand(len(rows), -1, -1), x)


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """Convolve (height, width, batch, channels) activations with padding 1 and no bias."""
    height, width, batch, channels = x.shape
    rows_in, rows_out = _axis_transforms(height, x.dtype)
    columns_in, columns_out = _axis_transforms(width, x.dtype)
    down = len(rows_in) // _SPAN

    kernels = _kernel_transform(x.dtype) @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    tiles = _both_axes(rows_in, columns_in, x).view(_SPAN, down, _SPAN, -1).transpose(1, 2)
    products = tiles.reshape(_SPAN**2, -1, channels) @ kernels.view(_SPAN**2, -1, channels).mT
    products = products.view(_SPAN, _SPAN, down, -1).transpose(1, 2)
    return _both_axes(rows_out, columns_out, products).view(height, width, batch, -1)

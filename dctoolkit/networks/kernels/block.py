"""A ConvNet's block (convolution, instance norm, ReLU, average pooling) as one CPU operation."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dctoolkit.networks.kernels import loops
from dctoolkit.networks.kernels.vectors import LANES, ROWS
from dctoolkit.networks.kernels.winograd import SPAN, TILE, Array

_RUN = 16  # tiles that are multiplied together; twice as many where filters overflow the cache
_CACHED_FILTERS = 64 * 64
_NONE = {axes: np.empty((0,) * axes, np.float32) for axes in (4, 5)}


def fused_block(
    x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, stock: Callable[..., Tensor]
) -> Tensor:
    """From float32 (batch, channels, height, width) to channels-last, at half the height and width.

    The width of `weight` is a multiple of `LANES`. `stock` is the same function of the four
    tensors in torch's own operations, through which second derivatives go.
    """
    tensors = x, weight, scale, shift
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Block.apply(*tensors, stock)
    return _forward(*tensors, keep=False)[0]


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, stock: Any
    ) -> Tensor:
        pooled, kept = _forward(x, weight, scale, shift, keep=True)
        ctx.save_for_backward(x, weight, scale, shift, kept)
        ctx.stock = stock
        return pooled

    @staticmethod
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        tensors, needed = ctx.saved_tensors, ctx.needs_input_grad
        if not torch.is_grad_enabled():
            x, weight, scale, shift, kept = tensors
            return *_backward(d_pooled, x, weight, scale, shift, kept, needed[:2]), None
        # Views of their own, since one of them may have been computed from another.
        inputs = [tensor.view_as(tensor) for tensor in tensors[:4]]
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(ctx.stock(*inputs), wanted, d_pooled, create_graph=True))
        return tuple(next(found) if need else None for need in needed)


def _forward(
    x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, keep: bool
) -> tuple[Tensor, Tensor]:
    """The block's output, and what the backward pass needs of each image."""
    (batch, channels, height, width), outputs = x.shape, weight.shape[0]
    scratch = _scratch(channels, outputs, height, width)
    kept = x.new_empty(batch * (2 * outputs + keep * scratch.convolved[0].size))
    shape = batch, outputs, height // 2, width // 2
    pooled = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
    saved = _saved(scale, shift, kept, batch, scratch)
    loops.forward(_either(x), (height, width), _plain(weight), saved, _blocked(pooled), scratch)
    return pooled, kept


def _backward(
    d_pooled: Tensor,
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    shift: Tensor,
    kept: Tensor,
    wanted: tuple[bool, bool],
) -> tuple[Tensor | None, ...]:
    (batch, channels, height, width), outputs = x.shape, weight.shape[0]
    scratch = _scratch(channels, outputs, height, width)
    layout = torch.contiguous_format if channels % LANES else torch.channels_last
    d_x = torch.empty_like(x, memory_format=layout) if wanted[0] else None
    d_weight = weight.new_empty(weight.shape) if wanted[1] else None
    d_affine = np.zeros((2, outputs // LANES, LANES), np.float32)
    loops.backward(
        _either(x),
        (height, width),
        _plain(weight),
        _saved(scale, shift, kept, batch, scratch),
        _blocked(d_pooled),
        (_NONE[5], _NONE[4]) if d_x is None else _either(d_x),
        _NONE[4] if d_weight is None else d_weight.numpy(),
        d_affine,
        wanted,
        scratch,
    )
    return d_x, d_weight, *map(torch.from_numpy, d_affine.reshape(2, outputs))


def _saved(
    scale: Tensor, shift: Tensor, kept: Tensor, batch: int, scratch: loops.Scratch
) -> tuple[Array, Array, Array]:
    affine, values = np.array([_plain(scale), _plain(shift)]).reshape(2, -1, LANES), kept.numpy()
    moments, convolved = values[: batch * affine.size], values[batch * affine.size :]
    image = scratch.convolved.shape[1:]
    return affine, convolved.reshape(-1, *image), moments.reshape(batch, *affine.shape)


@lru_cache(maxsize=16)
def _scratch(channels: int, outputs: int, height: int, width: int) -> loops.Scratch:
    """Threads may share it, since a kernel holds the interpreter's lock from start to end."""
    run = _RUN if channels * outputs < _CACHED_FILTERS else 2 * _RUN
    down, across = _round_up(height, TILE), _round_up(width, TILE)
    images = max(1, run * TILE**2 // (down * across))
    ins, outs = _round_up(channels, LANES) // LANES, outputs // LANES

    def zeros(*shape: int) -> Array:  # from torch, which aligns memory to cache lines
        return torch.zeros(*shape, LANES, dtype=torch.float32, device="cpu").numpy()

    return loops.Scratch(
        planes=zeros(images, ins, down + 2, across + 2),
        convolved=zeros(images, outs, down, across),
        spectra=zeros(SPAN, SPAN, ins, run + 1),
        products=zeros(SPAN, SPAN, outs, run + 1),
        taps=zeros(3, 3),
        filters=zeros(SPAN, SPAN, outs, channels + 1),
        transposed=zeros(SPAN, SPAN, ins, outputs + 1),
        d_planes=zeros(images, ins, down + 2, across + 2),
        d_convolved=zeros(images, outs, down, across),
        d_filters=zeros(SPAN, SPAN, outs, _round_up(channels, ROWS) + 1),
    )


def _either(x: Tensor) -> tuple[Array, Array]:
    """Whole blocks of channels go in the first place, and an image's few in the second."""
    return (_NONE[5], _plain(x)) if x.shape[1] % LANES else (_blocked(x), _NONE[4])


def _blocked(x: Tensor) -> Array:
    """A view if `x` is channels-last, else a copy."""
    array = np.ascontiguousarray(x.numpy(force=True).transpose(0, 2, 3, 1))
    return array.reshape(*array.shape[:3], array.shape[3] // LANES, LANES)


def _plain(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit

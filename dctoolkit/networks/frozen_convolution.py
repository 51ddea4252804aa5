"""A 3×3 convolution whose weights never change, so that Winograd's filters are made only once."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit.networks.kernels.loops import compiled
from dctoolkit.networks.kernels.vectors import LANES, load, store
from dctoolkit.networks.kernels.winograd import FILTER, SPAN, TILE, Array, convolve

_RUN = 32  # tiles that are multiplied together
_LEAST_CHANNELS = 32  # with fewer, the transforms cost more than they save


class FrozenConvolution(nn.Module):
    """Stands in for an `nn.Conv2d`, which it falls back on where that is faster."""

    def __init__(self, stock: nn.Conv2d) -> None:
        super().__init__()
        self.stock = stock
        self._filters: dict[bool, Array] = {}

    @staticmethod
    def suits(module: nn.Module) -> bool:
        if type(module) is not nn.Conv2d or module.padding_mode != "zeros":
            return False
        plain = module.stride == module.padding == module.dilation == (1, 1)
        widths = module.in_channels, module.out_channels
        wide = all(width >= _LEAST_CHANNELS and width % LANES == 0 for width in widths)
        return plain and wide and module.kernel_size == (3, 3) and module.groups == 1

    def forward(self, x: Tensor) -> Tensor:
        alone = x.is_cpu and torch.get_num_threads() == 1  # the kernel has one thread
        if alone and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            return _Convolution.apply(x, self)
        return self.stock(x)

    def run(self, x: Tensor, backward: bool) -> Tensor:
        """The backward pass is the same convolution, with the weights flipped and transposed."""
        weight, bias = self.stock.weight, self.stock.bias
        if backward not in self._filters:
            self._filters[backward] = _filters(
                weight.flip(2, 3).transpose(0, 1) if backward else weight
            )
        (count, channels, height, width), outputs = x.shape, weight.shape[backward]
        down, across = (-(-side // TILE) * TILE for side in (height, width))
        images = min(count, max(1, _RUN * TILE**2 // (down * across)))
        y = torch.empty(count, outputs, height, width, memory_format=torch.channels_last)
        ins, outs = channels // LANES, outputs // LANES
        _convolve(
            _blocked(x.permute(0, 2, 3, 1).contiguous()),
            self._filters[backward],
            _blocked(torch.zeros(outputs) if backward or bias is None else bias),
            _blocked(y.permute(0, 2, 3, 1)),
            planes=torch.zeros(images, ins, down + 2, across + 2, LANES).numpy(),
            convolved=torch.empty(images, outs, down, across, LANES).numpy(),
            spectra=torch.zeros(SPAN, SPAN, ins, _RUN + 1, LANES).numpy(),
            products=torch.empty(SPAN, SPAN, outs, _RUN + 1, LANES).numpy(),
        )
        return y


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, module: FrozenConvolution) -> Tensor:
        ctx.module = module
        return module.run(x, backward=False)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.module.run(gradient, backward=True), None


def _blocked(channels_last: Tensor) -> Array:
    return channels_last.detach().unflatten(-1, (-1, LANES)).numpy()


def _filters(weight: Tensor) -> Array:
    """From (outputs, channels, 3, 3) to the layout that `winograd` describes."""
    channels = weight.shape[1]
    taps = F.pad(weight.reshape(-1, LANES, channels, 9), (0, 0, 0, 1)).permute(3, 0, 2, 1)
    matrix = torch.from_numpy(np.kron(FILTER, FILTER)).float()
    return (matrix @ taps.reshape(9, -1)).view(SPAN, SPAN, -1, channels + 1, LANES).numpy()


@compiled
def _convolve(
    x: Array,
    filters: Array,
    bias: Array,
    y: Array,
    planes: Array,
    convolved: Array,
    spectra: Array,
    products: Array,
) -> None:
    for first in range(0, len(x), len(planes)):
        images = min(len(planes), len(x) - first)
        for image in range(images):
            for row in range(x.shape[1]):
                for column in range(x.shape[2]):
                    for block in range(x.shape[3]):
                        value = load(x, (first + image, row, column, block))
                        store(planes, (image, block, row + 1, column + 1), value)
        convolve(images, planes, filters, convolved, spectra, products)
        for image in range(images):
            for row in range(y.shape[1]):
                for column in range(y.shape[2]):
                    for block in range(y.shape[3]):
                        value = load(convolved, (image, block, row, column)) + load(bias, (block,))
                        store(y, (first + image, row, column, block), value)

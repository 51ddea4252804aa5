"""The papers' ConvNet, at any depth, width, norm, activation and pooling."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from dctoolkit.errors import OptionError, some
from dctoolkit.utils.units import Shape

NORMS: dict[str, Callable[[Shape], nn.Module]] = {
    "instance": lambda shape: nn.GroupNorm(shape[0], shape[0]),
    "batch": lambda shape: nn.BatchNorm2d(shape[0]),
    "layer": lambda shape: nn.GroupNorm(1, shape[0]),
    "layernorm": lambda shape: nn.LayerNorm(list(shape)),  # the papers': a weight for each value
    "group": lambda shape: nn.GroupNorm(math.gcd(4, shape[0]), shape[0]),
    "none": nn.Identity,
}
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "leakyrelu": partial(nn.LeakyReLU, inplace=True),
    "sigmoid": nn.Sigmoid,
}
POOLINGS: dict[str, Callable[[int], nn.Module]] = {
    "avg": nn.AvgPool2d,
    "max": nn.MaxPool2d,
    "none": nn.Identity,
}

_MAX_DEPTH, _MAX_WIDTH, _MIN_SIDE = 16, 4096, 8
_CACHED_VALUES = 2**22  # first-layer activations that a CPU's last cache holds through a pass
_FUSED_WIDTHS = range(16, 513, 16)  # whole vectors, and filters whose transforms stay small


class Block(nn.Module):
    """Convolution, norm, activation and pooling."""

    published = False

    def __init__(self, shape: Shape, width: int, norm: str, activation: str, pooling: str) -> None:
        super().__init__()
        channels, *size = shape
        # These two norms subtract each channel's mean, and any bias with it.
        bias = norm not in ("instance", "batch")
        self.conv = nn.Conv2d(channels, width, 3, padding=1, bias=bias)
        self.norm = NORMS[norm]((width, size[0], size[1]))
        self.activation = ACTIVATIONS[activation]()
        self.pool = POOLINGS[pooling](2)
        self.published = (norm, activation, pooling) == ("instance", "relu", "avg")

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(self.activation(self.norm(self.conv(x))))

    def fused(self, x: Tensor) -> Tensor:
        """The same function as one CPU kernel, in float32 even under autocast."""
        from dctoolkit.networks.kernels.block import fused_block  # Numba is slow to import

        norm = cast(nn.GroupNorm, self.norm)
        return fused_block(x, self.conv.weight, norm.weight, norm.bias, self._stock)

    def _stock(self, x: Tensor, *weights: Tensor) -> Tensor:
        names = "conv.weight", "norm.weight", "norm.bias"
        return functional_call(self, dict(zip(names, weights, strict=True)), x)


class ConvNet(nn.Module):
    """Convolution blocks, then a linear layer (Zhao, Mopuri and Bilen, ICLR 2021).

    The default depth is three at 32 px, and one more for each doubling. As in the papers, 28 px
    images are padded to 32. With `side`, larger images are first averaged down to at most that.
    All blocks have one width, unless they widen to `last`, where few pixels make channels cheap.

    On a CPU, blocks run as fused kernels. Set `fused` to False for stock layers, as hooks need.
    """

    fused = True

    def __init__(
        self,
        shape: Shape,
        classes: int,
        *,
        depth: int | None = None,
        width: int = 128,
        last: int | None = None,
        norm: str = "instance",
        activation: str = "relu",
        pooling: str = "avg",
        side: int | None = None,
    ) -> None:
        super().__init__()
        channels, *size = shape
        if side is not None and not (isinstance(side, int) and side >= _MIN_SIDE):
            raise OptionError(f"a ConvNet's side must be {_MIN_SIDE} or more, not {side!r}")
        self.shrink = max(1, min(math.ceil(max(size) / side), min(size) // 4)) if side else 1
        size = [length // self.shrink for length in size]
        self.margin = 2 if size == [28, 28] else 0
        size = [length + 2 * self.margin for length in size]
        depth = max(2, round(math.log2(min(size) / 4))) if depth is None else depth
        _check_choice("norm", norm, list(NORMS))
        _check_choice("activation", activation, list(ACTIVATIONS))
        _check_choice("pooling", pooling, list(POOLINGS))
        last = width if last is None else last
        for name, value in (("depth", depth), ("width", width), ("last", last)):
            most = _MAX_DEPTH if name == "depth" else _MAX_WIDTH
            if not isinstance(value, int) or not 1 <= value <= most:
                raise OptionError(f"a ConvNet's {name} must be from 1 to {most}, not {value!r}")
        pixels = math.prod(n if pooling == "none" else n >> depth for n in size)
        if not pixels:
            raise OptionError(f"depth {depth} pools {size[0]}×{size[1]} images away to nothing")

        self.blocks = nn.ModuleList()
        for number, (inputs, outputs) in enumerate(
            pairwise([channels, *_widths(width, last, depth)])
        ):
            down, across = (n if pooling == "none" else n >> number for n in size)
            self.blocks.append(Block((inputs, down, across), outputs, norm, activation, pooling))
        self.classifier = nn.Linear(last * pixels, classes)
        self.cpu_chunk = max(1, _CACHED_VALUES // (width * math.prod(size)))

    def embed(self, images: Tensor) -> Tensor:
        """The flattened output of the last block."""
        x = F.avg_pool2d(images, self.shrink) if self.shrink > 1 else images
        x = F.pad(x, [self.margin] * 4) if self.margin else x
        fused = self.fused and _suits_kernels(x)
        for block in cast(Iterable[Block], self.blocks):
            fits = block.published and block.conv.out_channels in _FUSED_WIDTHS
            x = block.fused(x) if fused and fits else block(x)
        return x.flatten(1)

    def redraw(self) -> None:
        """Draw an untrained network's embedding anew, in place. Building one costs far more."""
        for block in cast(Iterable[Block], self.blocks):
            bound = (9 * block.conv.in_channels) ** -0.5  # as nn.Conv2d draws them
            for tensor in block.conv.parameters(recurse=False):
                tensor.detach().uniform_(-bound, bound)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.embed(images))


def _suits_kernels(x: Tensor) -> bool:
    """Whatever traces or transforms a network must see torch's own operations."""
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and not (
            torch._C._are_functorch_transforms_active()
            or torch.jit.is_tracing()  # type: ignore[attr-defined]
            or torch.compiler.is_compiling()
        )
    )


def _widths(first: int, last: int, depth: int) -> list[int]:
    """A geometric series, in whole multiples of what the two ends have in common."""
    unit = math.gcd(first, last)
    shares = (block / (depth - 1) for block in range(depth - 1))
    return [*(unit * round(first * (last / first) ** share / unit) for share in shares), last]


def _check_choice(name: str, value: object, known: list[str]) -> None:
    if value not in known:
        raise OptionError(f"a ConvNet's {name} must be one of {some(known)}, not {value!r}")

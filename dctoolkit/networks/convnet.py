"""The papers' ConvNet, at any depth, width, norm, activation and pooling."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit.errors import OptionError, some
from dctoolkit.networks.kernels import winograd
from dctoolkit.networks.kernels.norm_pool import norm_relu_pool
from dctoolkit.utils.units import Shape

NORMS: dict[str, Callable[[int], nn.Module]] = {
    "instance": lambda width: nn.GroupNorm(width, width),
    "batch": nn.BatchNorm2d,
    "layer": partial(nn.GroupNorm, 1),
    "group": lambda width: nn.GroupNorm(math.gcd(4, width), width),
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


class Block(nn.Module):
    """Convolution, norm, activation and pooling."""

    def __init__(self, channels: int, width: int, norm: str, activation: str, pooling: str) -> None:
        super().__init__()
        # These two norms subtract each channel's mean, and any bias with it.
        bias = norm not in ("instance", "batch")
        self.conv = nn.Conv2d(channels, width, 3, padding=1, bias=bias)
        self.norm = NORMS[norm](width)
        self.activation = ACTIVATIONS[activation]()
        self.pool = POOLINGS[pooling](2)
        self.fusable = (activation, pooling) == ("relu", "avg")

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(self.activation(self.norm(self.conv(x))))

    def interleaved(self, x: Tensor) -> Tensor:
        """The same function, with instance norm, on (height, width, batch, channels) activations.

        In this layout each image's channels look like further channels of one image, so instance
        norm is torch's batch norm, whose CPU kernel is ten times as fast as its group norm.
        """
        height, width, batch, channels = x.shape
        learning = self.conv.weight.requires_grad and torch.is_grad_enabled()
        # Winograd's transforms and the fused sums need float32; bfloat16 is faster without them.
        precise = not torch.is_autocast_enabled("cpu")
        if precise and channels >= (32 if learning else 64):  # with fewer, the transforms cost more
            x = winograd.convolve(x, self.conv.weight)
        else:  # a pixel's neighbour in the row lies `batch` columns away
            x = x.view(1, height, width * batch, channels).permute(0, 3, 1, 2)
            x = F.conv2d(x, self.conv.weight, padding=(1, batch), dilation=(1, batch))
            x = x.permute(0, 2, 3, 1)
        scale, shift = (parameter.repeat(batch) for parameter in self.norm.parameters())
        if precise and self.fusable and height % 2 == width % 2 == 0:
            x = norm_relu_pool(x.reshape(height, width, -1), scale, shift)
            return x.view(height // 2, width // 2, batch, -1)
        x = x.reshape(1, height, width, -1).permute(0, 3, 1, 2)
        x = self.pool(self.activation(F.batch_norm(x, None, None, scale, shift, training=True)))
        # Not `squeeze`: its gradient would lose the channels-last strides, and half the speed.
        return x.permute(0, 2, 3, 1).reshape(*x.shape[2:], batch, -1)


class ConvNet(nn.Module):
    """Convolution blocks, then a linear layer (Zhao, Mopuri and Bilen, ICLR 2021).

    The default depth is three at 32 px, and one more for each doubling. As in the papers, 28 px
    images are padded to 32. With `side`, larger images are first averaged down to at most that.
    All blocks have one width, unless they widen to `last`, where few pixels make channels cheap.
    """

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

        widths = pairwise([channels, *_widths(width, last, depth)])
        self.blocks = nn.ModuleList(Block(*pair, norm, activation, pooling) for pair in widths)
        self.classifier = nn.Linear(last * pixels, classes)
        self.interleave = norm == "instance"
        self.cpu_chunk = max(1, _CACHED_VALUES // (width * math.prod(size)))

    def embed(self, images: Tensor) -> Tensor:
        """The flattened output of the last block."""
        x = F.avg_pool2d(images, self.shrink) if self.shrink > 1 else images
        x = F.pad(x, [self.margin] * 4) if self.margin else x
        if self.interleave and x.device.type == "cpu":
            x = x.permute(2, 3, 0, 1).contiguous()
            for block in self.blocks:
                x = block.interleaved(x)  # type: ignore[operator]
            return x.permute(2, 3, 0, 1).flatten(1)
        for block in self.blocks:
            x = block(x)
        return x.flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.embed(images))


def _widths(first: int, last: int, depth: int) -> list[int]:
    """A geometric series, in whole multiples of what the two ends have in common."""
    unit = math.gcd(first, last)
    shares = (block / (depth - 1) for block in range(depth - 1))
    return [*(unit * round(first * (last / first) ** share / unit) for share in shares), last]


def _check_choice(name: str, value: object, known: list[str]) -> None:
    if value not in known:
        raise OptionError(f"a ConvNet's {name} must be one of {some(known)}, not {value!r}")

"""Well-known architectures, adapted to small images, and a small teacher.

AlexNet, VGG-11 and the ResNets follow the condensation papers' small-image versions. Pooling rounds
sizes up, so every network takes any image size.
"""

import math
from functools import partial

from torch import nn

from dctoolkit.errors import OptionError
from dctoolkit.utils.units import Shape

_MAX_WIDTH = 1024


def mlp(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), *_dense(math.prod(shape), 128, 128, classes))


def lenet(shape: Shape, classes: int, *, padding: str = "same") -> nn.Module:
    """With `padding=none` it is the papers' own, which takes 16 px or more and pads 28 px to 32."""
    if padding not in ("same", "none"):
        raise OptionError(f"lenet's padding must be 'same' or 'none', not {padding!r}")
    layers = [*_conv(shape[0], 6, 5), _pool(), *_conv(6, 16, 5), _pool()]
    pixels = _pixels(shape, 2)
    if padding == "none":
        if min(shape[1:]) < 16:
            raise OptionError("lenet without padding needs images of 16 px or more")
        margin = 2 if shape[1:] == (28, 28) else 0
        layers[0], layers[3] = nn.Conv2d(shape[0], 6, 5, padding=margin), nn.Conv2d(6, 16, 5)
        pixels = _pixels((0, shape[1] + 2 * margin - 12, shape[2] + 2 * margin - 12), 2)
    return nn.Sequential(*layers, nn.Flatten(), *_dense(16 * pixels, 120, 84, classes))


def alexnet(shape: Shape, classes: int) -> nn.Module:
    layers = [*_conv(shape[0], 128, 5), _pool(), *_conv(128, 192, 5), _pool()]
    layers += [*_conv(192, 256), *_conv(256, 192), *_conv(192, 192), _pool()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(192 * _pixels(shape, 3), classes))


def vgg11(shape: Shape, classes: int, *, norm: str = "instance") -> nn.Module:
    layers: list[nn.Module] = []
    channels, pools = shape[0], 0
    stages = ((64,), (128,), (256, 256), (512, 512), (512, 512))
    for number, stage in enumerate(stages, 1):
        for width in stage:
            layers += _conv(channels, width, norm=norm)
            channels = width
        # Instance norm erases a 1×1 map, so only the last pooling may produce one.
        if _pixels(shape, pools + 1) > 1 or number == len(stages):
            layers.append(_pool())
            pools += 1
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512 * _pixels(shape, pools), classes))


def resnet(depth: int, shape: Shape, classes: int, *, norm: str = "batch") -> nn.Module:
    """Torchvision's ResNet. Up to 64 px its stem is one 3×3 convolution, with no pooling."""
    from torchvision import models  # seconds to import, and most runs never need it

    network = models.get_model(
        f"resnet{depth}", num_classes=classes, norm_layer=partial(_norm, norm)
    )
    if max(shape[1:]) <= 64:
        network.conv1 = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
    else:
        network.conv1 = nn.Conv2d(shape[0], 64, 7, stride=2, padding=3, bias=False)
    if min(shape[1:]) <= 8:  # keep the last map above 1×1, where a norm has nothing to average
        for stage in (network.layer3, network.layer4):
            stage[0].conv1.stride = stage[0].conv2.stride = stage[0].downsample[0].stride = (1, 1)
    return network


def smallnet(shape: Shape, classes: int, *, width: int = 128) -> nn.Module:
    """A BatchNorm network that a CPU trains in minutes: it reaches `width` as the image shrinks."""
    if not isinstance(width, int) or not 1 <= width <= _MAX_WIDTH:
        raise OptionError(f"smallnet's width must be from 1 to {_MAX_WIDTH}, not {width!r}")
    pools = max(1, round(math.log2(min(shape[1:]) / 4)))
    layers: list[nn.Module] = []
    channels = shape[0]
    for halvings in reversed(range(pools)):
        wider = max(min(16, width), width >> halvings)
        # Pooling first leaves the norm and the activation a quarter of the values.
        conv, norm, activation = _conv(channels, wider, norm="batch")
        layers += [conv, _pool(), norm, activation]
        channels = wider
    layers += [*_conv(channels, width, norm="batch"), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(width, classes))


def _conv(channels: int, width: int, kernel: int = 3, norm: str | None = None) -> list[nn.Module]:
    conv = nn.Conv2d(channels, width, kernel, padding=kernel // 2, bias=norm is None)
    return [conv, *([_norm(norm, width)] if norm else []), nn.ReLU(inplace=True)]


def _norm(kind: str, width: int) -> nn.Module:
    if kind not in ("batch", "instance"):
        raise OptionError(f"this network's norm must be 'batch' or 'instance', not {kind!r}")
    return nn.BatchNorm2d(width) if kind == "batch" else nn.GroupNorm(width, width)


def _pool() -> nn.Module:
    return nn.MaxPool2d(2, ceil_mode=True)


def _pixels(shape: Shape, pools: int) -> int:
    return math.prod(-(-side // 2**pools) for side in shape[1:])


def _dense(inputs: int, first: int, second: int, classes: int) -> list[nn.Module]:
    hidden = [nn.Linear(inputs, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()]
    return [*hidden, nn.Linear(second, classes)]

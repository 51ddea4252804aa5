"""Untrained networks, by name or from the user's own factory."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import nn

from dctoolkit.errors import OptionError
from dctoolkit.networks import classic, zoo
from dctoolkit.networks.bn_vit import bnvit
from dctoolkit.networks.convnet import ConvNet
from dctoolkit.utils.units import Shape

Factory = Callable[[Shape, int], nn.Module]
NetworkSpec = str | Factory
"""`name`, `name:key=value,...`, `timm/name`, `timm/name.tag`, `module:function`, or a `Factory`."""

ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "convnet": ConvNet,
    "mlp": classic.mlp,
    "lenet": classic.lenet,
    "alexnet": classic.alexnet,
    "vgg11": classic.vgg11,
    **{f"resnet{depth}": partial(classic.resnet, depth) for depth in (18, 50, 101)},
    "bnvit": bnvit,
    "smallnet": classic.smallnet,
}


def build_untrained(spec: NetworkSpec, shape: Shape, classes: int) -> nn.Module:
    """A freshly initialised classifier, drawn from torch's global random stream."""
    if isinstance(spec, nn.Module):
        raise OptionError(
            "pass a function of (shape, classes) that builds a network, not a network"
        )
    network = (_factory(spec) if isinstance(spec, str) else spec)(shape, classes)
    if not isinstance(network, nn.Module):
        raise OptionError(f"a network factory returned {type(network).__name__}, not an nn.Module")
    if is_known(spec) and not isinstance(network, ConvNet):
        network.to(memory_format=fast_layout())
    return network


def fast_layout() -> torch.memory_format:
    """Channels-last, except on a Mac with MPS, where it gives wrong gradients in some layers."""
    return torch.contiguous_format if torch.mps.is_available() else torch.channels_last


def is_known(spec: object) -> bool:
    """Whether building it runs only the code of this package, timm and torchvision."""
    if not isinstance(spec, str):
        return False
    return spec.partition(":")[0] in ARCHITECTURES or zoo.is_zoo_name(spec)


def check_architecture(name: str | None) -> None:
    """Opening a file must run no code of a user's, so a stored network has a known architecture."""
    if not is_known(name):
        known = ", ".join(ARCHITECTURES)
        raise OptionError(
            f"a backbone or a teacher must be one of {known}, timm/NAME, torchvision/NAME or "
            f"bnvit/NAME, not {name!r}"
        )


def has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in network.modules())


@cache
def _factory(spec: str) -> Factory:
    if zoo.is_zoo_name(spec):
        return partial(zoo.build, spec)
    name, _, settings = spec.partition(":")
    if name not in ARCHITECTURES:
        return _import_factory(spec)
    known = list(inspect.signature(ARCHITECTURES[name]).parameters)[2:]
    options: dict[str, int | str] = {}
    for setting in filter(None, settings.split(",")):
        key, _, value = (piece.strip() for piece in setting.partition("="))
        if key not in known:
            raise OptionError(
                f"{name} has no setting {key!r}; it has: {', '.join(known) or 'none'}"
            )
        options[key] = int(value) if value.isdecimal() and len(value) < 10 else value
    return partial(ARCHITECTURES[name], **options)


def _import_factory(spec: str) -> Factory:
    if ":" not in spec:
        known = ", ".join(ARCHITECTURES)
        raise OptionError(
            f"unknown network {spec!r}; use {known}, timm/NAME or package.module:function"
        )
    try:
        return pkgutil.resolve_name(spec)
    except (ImportError, AttributeError, ValueError) as error:
        raise OptionError(f"cannot import {spec!r} from the PYTHONPATH: {error}") from error

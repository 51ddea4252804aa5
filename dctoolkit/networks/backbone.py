"""A pretrained network without its head: images in, pooled features out."""

import copy
import hashlib
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from dctoolkit.errors import OptionError
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.images.resample import resize
from dctoolkit.networks.architectures import build_untrained, fast_layout, is_known
from dctoolkit.networks.frozen import frozen
from dctoolkit.networks.headless import has_fixed_side, pooled, remove_head, set_side
from dctoolkit.networks.pretrained import IMAGENET, Pretrained, timm_inputs

BackboneSpec = str | Path | nn.Module
"""A name such as `timm/NAME.TAG`, or a module: see `load_backbone`."""

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
SIDE = 224
_LEAST_SIDE = 64  # most backbones halve an image five times
_ANY_CLASSES = 1000  # the head is dropped
_CPU_PIXELS = 2**19  # in a chunk, so that its activations stay near the processor's cache


class Backbone(nn.Module):
    """Frozen. Maps (count, channels, height, width) images to (count, `width`) features.

    Images are bytes or floats from 0 to 1, or a set's normalised values after `reading`. Their
    central square is resized to `side`. Where the network takes other channels than they have,
    each gets their mean. Gradients reach the images. `digest` identifies the weights.

    Example:
        >>> backbone = load_backbone("timm/resnet18.a1_in1k")
        >>> features = embed(backbone.reading(real.space), real.sample(0, 8))  # (8, 512)
    """

    def __init__(self, found: Pretrained, name: str) -> None:
        super().__init__()
        network, side = found.network.eval(), found.side or SIDE
        self.name, self.side = name, SIDE if side > SIDE and set_side(network, SIDE) else side
        self.channels = found.channels or 3
        self.statistics = found.statistics or (IMAGENET if self.channels == 3 else ((0.5,), (0.5,)))
        self.space: ValueSpace | None = None
        try:
            self.width = remove_head(network, torch.zeros(1, self.channels, self.side, self.side))
        except (RuntimeError, AssertionError) as error:
            cause = str(error).splitlines()[0]
            raise OptionError(f"{name} cannot take images of {self.side} px: {cause}") from error
        self.digest = _digest(network, self.statistics)
        self._original = [network]  # in a list, so that it never moves to a device
        self.body = frozen(network)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        images = images if images.is_floating_point() else images / 255
        short = min(images.shape[2:])
        top, left = ((length - short) // 2 for length in images.shape[2:])
        images = images[:, :, top : top + short, left : left + short]
        if short != self.side:
            images = resize(images, (self.side, self.side))
        if space := self.space:
            rows = (space.low, space.high, space.mean, space.std)
            low, high, mean, std = _columns(rows, images.device)
            images = torch.addcmul((mean - low) / (high - low), images, std / (high - low))
        if images.shape[1] != self.channels:
            images = images.mean(1, keepdim=True).expand(-1, self.channels, -1, -1)
        mean, std = _columns(self.statistics, images.device)
        images = ((images - mean) / std).contiguous(memory_format=fast_layout())
        return pooled(self.body(images))

    def embed(self, images: Tensor) -> Tensor:
        return self(images)

    @property
    def cpu_chunk(self) -> int:
        return max(1, _CPU_PIXELS // self.side**2)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def __name__(self) -> str:
        """How a file records it among a method's options."""
        return self.name

    def reading(self, space: ValueSpace | None) -> Self:
        """The same network, for images that are normalised in this space, or for plain pixels."""
        return self._with(space=space)

    def at(self, side: int) -> Self:
        """The same network, seeing images at another side if it can. The cost goes as side²."""
        if side == self.side or not has_fixed_side(self._original[0]):
            return self._with(side=side)
        network = copy.deepcopy(self._original[0])
        try:
            if not set_side(network, side):
                return self
            network(torch.zeros(1, self.channels, side, side))
        except (RuntimeError, AssertionError):  # such as a side that its windows do not divide
            return self
        return self._with(side=side, _original=[network], body=frozen(network).to(self.device))

    def suited_to(self, size: tuple[int, ...]) -> Self:
        """At the side of images of this height and width, from 64 px up to its own."""
        return self.at(min(self.side, max(min(size), _LEAST_SIDE)))

    def classifier(self, classes: int) -> nn.Module:
        """A trainable copy of the whole network, on the CPU, with a new linear `head`.

        It takes normalised images: those of `reading`, or else any with a mean of 0 and a standard
        deviation of 1.
        """
        body = copy.deepcopy(self._original[0]).requires_grad_()
        features = self._with(body=body, space=self.space or _USUAL_SPACE)
        return _Classifier(features, classes).to(memory_format=fast_layout()).train()

    def _with(self, **changes: Any) -> Self:
        other = copy.copy(self)
        other._modules = dict(self._modules)
        for name, value in changes.items():
            setattr(other, name, value)
        return other


class _Classifier(nn.Module):
    def __init__(self, features: Backbone, classes: int) -> None:
        super().__init__()
        self.features, self.head = features, nn.Linear(features.width, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


_USUAL_SPACE = ValueSpace(low=(0.0,), high=(1.0,), mean=(0.45,), std=(0.225,))  # ImageNet's


def load_backbone(spec: BackboneSpec = DEFAULT_BACKBONE) -> Backbone:
    """Open a pretrained network as a `Backbone`, on the CPU.

    Args:
        spec: One of:
            `timm/NAME.TAG` or `torchvision/NAME.WEIGHTS`, downloaded on first use (with no tag,
            the library's default weights);
            `ARCHITECTURE=FILE`, such as `timm/resnet18=model.safetensors`, where a tag on the
            architecture says which normalisation the file's weights expect;
            `package.module:function`, a function of `(shape, classes)` that returns a module;
            a module, which is copied. A last `nn.Linear` is its head, and is removed. Unless it is
            a timm model, it is taken to expect ImageNet's normalisation at 224 px.

    Example:
        >>> load_backbone("timm/vit_small_patch14_dinov2.lvd142m").width
        384
    """
    if isinstance(spec, Backbone):
        return spec._with(body=copy.deepcopy(spec.body).cpu())
    if isinstance(spec, nn.Module):
        return Backbone(_described(Pretrained.from_module(spec)), type(spec).__name__)
    architecture, _, file = os.fspath(spec).partition("=")
    if file and isinstance(spec, str):
        if not (path := Path(file).expanduser()).is_file():
            raise OptionError(f"backbone: {file} is not a file")
        found = Pretrained.from_file(path, architecture.partition(".")[0], (3, SIDE, SIDE))
        return Backbone(_described(found, architecture), f"{architecture}={path.name}")
    if ":" in architecture and isinstance(spec, str) and not is_known(spec):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # for any layer that it leaves untrained
            network = build_untrained(spec, (3, SIDE, SIDE), _ANY_CLASSES)
        return Backbone(_described(Pretrained.from_module(network)), spec)
    if not architecture.startswith(("timm/", "torchvision/")):
        raise OptionError(
            f"unknown backbone {os.fspath(spec)!r}; use timm/NAME.TAG, torchvision/NAME.WEIGHTS "
            "or, for a weights file, its architecture too, as in timm/resnet18=model.safetensors"
        )
    return Backbone(Pretrained.by_name(architecture), architecture)


def _described(found: Pretrained, name: str = "") -> Pretrained:
    """With the inputs that timm lists for its model, or for a tag in `name`."""
    network: Any = found.network
    if "mean" not in getattr(network, "pretrained_cfg", {}):
        return found
    if "." in name:
        from timm.models import get_pretrained_cfg

        try:
            network.pretrained_cfg = get_pretrained_cfg(name.partition("/")[2]).to_dict()
        except RuntimeError as error:
            raise OptionError(f"backbone: {error}") from error
    statistics, side = timm_inputs(network)
    size = getattr(getattr(network, "patch_embed", None), "img_size", None) or (side,)
    known = len(statistics[0]) == found.channels
    return replace(found, statistics=statistics if known else None, side=size[0])


@cache
@torch.inference_mode(False)
def _columns(rows: tuple[tuple[float, ...], ...], device: torch.device) -> tuple[Tensor, ...]:
    return torch.tensor(rows, dtype=torch.float32, device=device)[:, :, None, None].unbind()


def _digest(network: nn.Module, *settings: object) -> str:
    digest = hashlib.sha256(repr((network, settings)).encode())
    for weight in network.state_dict().values():
        digest.update(weight.contiguous().numpy().data)
    return digest.hexdigest()

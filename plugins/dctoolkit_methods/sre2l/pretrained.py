"""Open a teacher that was trained elsewhere: by name, from a weights file, or as a module."""

import copy
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from dctoolkit import OptionError, Shape, Teacher, build_network, to_bn_vit

Statistics = tuple[tuple[float, ...], tuple[float, ...]]
"""Each channel's mean and deviation, for pixels from 0 to 1."""

IMAGENET: Statistics = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_MARKER = 7919  # a class count that no other axis of a network has


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    network: nn.Module
    architecture: str | None
    statistics: Statistics | None = None
    side: int | None = None
    imagenet: bool = False
    """Whether its publisher says that its outputs are ImageNet-1K's classes."""

    @property
    def channels(self) -> int | None:
        first = next((m for m in self.network.modules() if isinstance(m, nn.Conv2d)), None)
        return first.in_channels if first else None


@torch.random.fork_rng([])
def by_name(name: str) -> Pretrained:
    """Download `timm/NAME.TAG`, `torchvision/NAME.WEIGHTS` or `bnvit/TIMM_NAME.TAG`.

    A `bnvit` is converted, so it has yet to be trained.
    """
    import timm
    from torchvision import models

    library, _, model = name.partition("/")
    architecture, _, tag = model.partition(".")
    Teacher.check_architecture(f"{library}/{architecture}")
    try:
        if library != "torchvision":
            network = timm.create_model(model, pretrained=True)
            found = _described(network)
            network = to_bn_vit(network) if library == "bnvit" else network
            return replace(found, network=network, architecture=f"{library}/{architecture}")
        weights = models.get_model_weights(architecture)[tag.upper() or "DEFAULT"]
        network, transform = models.get_model(architecture, weights=weights), weights.transforms()
    except Exception as error:  # each library and its HTTP client have errors of their own
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise OptionError(f"cannot get teacher {name!r}: {cause}") from error
    return Pretrained(
        network=network,
        architecture=f"{library}/{architecture}",
        statistics=(tuple(transform.mean), tuple(transform.std)),
        side=transform.crop_size[0],
        imagenet=True,
    )


def from_file(path: Path, architecture: str | None, shape: Shape) -> Pretrained:
    """A `state_dict` as safetensors or from `torch.save`. No code in the file is run."""
    if architecture is None:
        raise OptionError(f"name the architecture of {path.name} with --teacher-architecture")
    Teacher.check_architecture(architecture)
    weights = _read_weights(path)
    kernels = [weight.shape[1] for weight in weights.values() if weight.ndim == 4]
    shape = (min(kernels, default=shape[0]), *shape[1:])
    layout = build_network(architecture, shape, _MARKER).state_dict()
    head = next(name for name, weight in layout.items() if weight.shape[:1] == (_MARKER,))
    try:
        network = build_network(architecture, shape, len(weights[head]))
        network.load_state_dict(weights)
    except (KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise OptionError(f"{path.name} does not fit {architecture!r}: {cause}") from error
    return Pretrained(network=network, architecture=architecture)


def from_module(network: nn.Module, architecture: str | None) -> Pretrained:
    """A copy, so that the caller's network is not moved, frozen or rounded."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        network = network.module
    network = copy.deepcopy(network).cpu().float()
    if architecture is not None:
        Teacher.check_architecture(architecture)
    elif name := getattr(network, "pretrained_cfg", {}).get("architecture"):
        architecture = f"timm/{name}"
    return Pretrained(network=network, architecture=architecture)


def _described(network: Any) -> Pretrained:
    settings = network.pretrained_cfg
    return Pretrained(
        network=network,
        architecture=None,
        statistics=(tuple(settings["mean"]), tuple(settings["std"])),
        side=settings["input_size"][-1],
        imagenet=network.num_classes == 1000,
    )


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, safetensors.SafetensorError, RuntimeError, EOFError) as error:
        message = f"{path.name} is not plain weights; save the network's state_dict() alone"
        raise OptionError(message) from error
    for key in ("state_dict", "model_state_dict", "model", "net"):  # as training scripts wrap it
        if isinstance(saved, Mapping) and isinstance(saved.get(key), Mapping):
            saved = saved[key]
    if not isinstance(saved, Mapping) or not all(isinstance(v, Tensor) for v in saved.values()):
        raise OptionError(f"{path.name} holds no state_dict")
    return {k.removeprefix("_orig_mod.").removeprefix("module."): v for k, v in saved.items()}

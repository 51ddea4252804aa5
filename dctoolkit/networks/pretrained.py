"""Open a network that was trained elsewhere: by name, from a weights file, or as a module."""

import copy
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.error import URLError

import safetensors.torch
import torch
from torch import Tensor, nn

from dctoolkit.errors import OptionError
from dctoolkit.networks.architectures import build_untrained, check_architecture
from dctoolkit.networks.bn_vit import to_bn_vit
from dctoolkit.utils.units import Shape

Statistics = tuple[tuple[float, ...], tuple[float, ...]]
"""Each channel's mean and deviation, for pixels from 0 to 1."""

IMAGENET: Statistics = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_MARKER = 7919  # a class count that no other axis of a network has
_HUB_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A trained network, head and all, with what is known of the inputs that it expects."""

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

    @classmethod
    def by_name(cls, name: str) -> Self:
        """Download `timm/NAME.TAG`, `torchvision/NAME.WEIGHTS` or `bnvit/TIMM_NAME.TAG`.

        With no tag, the library's default weights are taken. Cached weights need no connection. A
        `bnvit` is converted, so it has yet to be trained.
        """
        architecture, _, tag = name.partition(".")
        check_architecture(architecture)
        library, _, model = architecture.partition("/")
        with torch.random.fork_rng([]):
            try:
                network, statistics, side, imagenet = (
                    _from_torchvision(model, tag)
                    if library == "torchvision"
                    else _from_timm(name.partition("/")[2])
                )
            except Exception as error:  # each library and its HTTP client have errors of their own
                raise OptionError(f"cannot get {name!r}: {_cause(error)}") from error
            network = to_bn_vit(network) if library == "bnvit" else network
        return cls(
            network=network,
            architecture=architecture,
            statistics=statistics,
            side=side,
            imagenet=imagenet,
        )

    @classmethod
    def from_file(cls, path: Path, architecture: str, shape: Shape) -> Self:
        """A `state_dict` as safetensors or from `torch.save`. No code in the file is run."""
        check_architecture(architecture)
        weights = _read_weights(path)
        kernels = [weight.shape[1] for weight in weights.values() if weight.ndim == 4]
        shape = (min(kernels, default=shape[0]), *shape[1:])
        with torch.random.fork_rng([]):
            layout = build_untrained(architecture, shape, _MARKER).state_dict()
            head = next(name for name, weight in layout.items() if weight.shape[:1] == (_MARKER,))
            try:
                # Self-supervised weights have no head, which timm builds as one of 0 classes.
                headless = head not in weights and architecture.startswith("timm/")
                network = build_untrained(
                    architecture, shape, 0 if headless else len(weights[head])
                )
                network.load_state_dict(weights)
            except (KeyError, RuntimeError) as error:
                cause = " ".join(str(error).split())[:200]
                raise OptionError(f"{path.name} does not fit {architecture!r}: {cause}") from error
        return cls(network=network, architecture=architecture)

    @classmethod
    def from_module(cls, network: nn.Module, architecture: str | None = None) -> Self:
        """A copy, so that the caller's network is not moved, frozen or rounded."""
        if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
            network = network.module
        network = copy.deepcopy(network).cpu().float()
        if architecture is not None:
            check_architecture(architecture)
        elif name := getattr(network, "pretrained_cfg", {}).get("architecture"):
            architecture = f"timm/{name}"
        return cls(network=network, architecture=architecture)


def timm_inputs(network: Any) -> tuple[Statistics, int]:
    """The normalisation and the side that a timm model was trained with."""
    settings = network.pretrained_cfg
    return (tuple(settings["mean"]), tuple(settings["std"])), settings["input_size"][-1]


def _from_timm(model: str) -> tuple[nn.Module, Statistics, int, bool]:
    import timm  # seconds to import, and many runs never need it

    network = timm.create_model(model, pretrained=True, pretrained_cfg_overlay=_cached(model))
    return network, *timm_inputs(network), network.num_classes == 1000


def _cached(model: str) -> dict[str, Any]:
    """Settings that point timm at weights on the disk. Without any, the hub must be in reach."""
    import huggingface_hub as hub
    from timm.models import get_pretrained_cfg

    settings = get_pretrained_cfg(model)
    if settings is None or not settings.hf_hub_id:
        return {}
    file = settings.hf_hub_id, settings.hf_hub_filename or "model.safetensors"
    if isinstance(path := hub.try_to_load_from_cache(*file), str):
        return {"file": path, "custom_load": False}
    try:  # a download would try again and again, for minutes
        hub.get_hf_file_metadata(hub.hf_hub_url(*file), timeout=_HUB_SECONDS)
    except hub.errors.HfHubHTTPError:
        pass  # it answered, and timm knows other files to ask for
    except Exception as error:
        raise ConnectionError from error
    return {}


def _from_torchvision(model: str, tag: str) -> tuple[nn.Module, Statistics, int, bool]:
    from torchvision import models

    weights = models.get_model_weights(model)[tag.upper() or "DEFAULT"]
    network, transform = models.get_model(model, weights=weights), weights.transforms()
    return network, (tuple(transform.mean), tuple(transform.std)), transform.crop_size[0], True


def _cause(error: Exception) -> str:
    if isinstance(error, ConnectionError | URLError):
        return (
            "its weights are not cached and cannot be downloaded; connect once, or give a weights "
            "file with its architecture, or use a method that needs none, such as mosaic"
        )
    return (str(error).strip() or type(error).__name__).splitlines()[0]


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

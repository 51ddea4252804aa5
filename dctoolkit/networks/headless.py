"""Turn any image network into one that gives pooled features, at a side of our choice."""

from typing import Any

import torch
from torch import Tensor, nn

from dctoolkit.errors import OptionError


def has_fixed_side(network: nn.Module) -> bool:
    settings = getattr(network, "pretrained_cfg", {})
    return bool(settings.get("fixed_input_size")) or hasattr(network, "image_size")


def set_side(network: Any, side: int) -> bool:
    """Have a network take images of this side, if it can. A ViT's positions are resampled."""
    if hasattr(network, "set_input_size"):
        network.set_input_size(img_size=(side, side))
        return True
    return not has_fixed_side(network)


@torch.no_grad()
def remove_head(network: Any, images: Tensor) -> int:
    """Drop the linear layer that gives the network's output, if one does. Returns the width."""
    if hasattr(network, "reset_classifier"):
        network.reset_classifier(0)
    elif linear := [n for n, module in network.named_modules() if isinstance(module, nn.Linear)]:
        seen: list[Tensor] = []
        last = network.get_submodule(linear[-1])
        with last.register_forward_hook(lambda _, __, output: seen.append(output)):
            output = network(images)
        if seen and output is seen[-1]:
            network.set_submodule(linear[-1], nn.Identity())
    if not isinstance(output := network(images), Tensor):
        raise OptionError("a backbone must return one tensor, of features or of logits")
    return pooled(output).shape[1]


def pooled(output: Tensor) -> Tensor:
    """The mean of a feature map's positions, or of a transformer's tokens."""
    return output if output.ndim == 2 else output.mean((2, 3) if output.ndim == 4 else 1)

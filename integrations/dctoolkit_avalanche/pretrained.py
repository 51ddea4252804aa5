"""A strategy's own network as the backbone that its memory is made for."""

from dataclasses import replace
from typing import Any

from torch import nn

from dctoolkit import Backbone, CondensedSet, OptionError, Pretrained

OWN_MODEL = "model"
"""The `backbone` that stands for the strategy's network."""


def was_pretrained(model: nn.Module, strategy: Any) -> bool:
    """Whether it holds one of our backbones, or BatchNorm statistics from before this run."""
    steps = getattr(getattr(strategy, "clock", None), "train_iterations", 0)
    return any(
        isinstance(layer, Backbone)
        # A step may pass several batches.
        or (getattr(layer, "num_batches_tracked", None) or 0) > 100 + 4 * steps
        for layer in model.modules()
    )


def as_backbone(model: nn.Module | None, like: CondensedSet) -> Backbone:
    """A frozen copy without its head, which takes the images just as the strategy gives them."""
    if model is None:
        raise OptionError(f"backbone={OWN_MODEL!r} needs a strategy that has a model")
    # A backbone is handed values from 0 to 1. These statistics bring them back to the data's own.
    space = like.metadata.normalisation
    std = tuple(1 / (high - low) for low, high in zip(space.low, space.high, strict=True))
    mean = tuple(-low * scale for low, scale in zip(space.low, std, strict=True))
    found = replace(Pretrained.from_module(model), statistics=(mean, std), side=min(like.shape[1:]))
    return Backbone(found, OWN_MODEL)

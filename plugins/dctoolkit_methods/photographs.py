"""What the methods that work in a pretrained backbone share."""

from collections.abc import Callable

import torch
from torch import Tensor

from dctoolkit import Backbone, Features, Run

LEAST_SIDE = 96  # smaller images are too far from those that backbones are trained on
LARGEST_SIDE = 224
MOST_FEATURES = 50_000  # in all classes together, so that memory stays flat

Select = Callable[[Tensor, int], list[int]]
"""Picks a number of rows of a class's features, all different."""


def are_photographs(size: tuple[int, ...]) -> bool:
    return min(size) >= LEAST_SIDE


def square(native: tuple[int, int]) -> tuple[int, int] | None:
    """The size at which to keep photographs: the central square, which is what a backbone sees."""
    return (min(*native, LARGEST_SIDE),) * 2 if are_photographs(native) else None


def embedded(run: Run, backbone: Backbone, share: float, most: int | None = None) -> Features:
    """The features of as many real images as `share` of the time and the memory allow."""
    task = run.task
    room = min(most or MOST_FEATURES, MOST_FEATURES // task.num_classes)
    return run.features(backbone, most=max(room, 2 * task.ipc * task.codec.tiles), share=share)


def ranked(run: Run, features: Features, label: int, count: int, select: Select) -> Tensor:
    """The indices of `count` real images of a class; past those with features, just the next."""
    rows, members = features.by_class[label], run.real.by_class[label]
    order = select(features.directions[rows], min(count, len(rows))) if len(rows) else []
    chosen = features.indices[rows[order]]
    return torch.cat([chosen, members[torch.isin(members, chosen, invert=True)]])[:count]

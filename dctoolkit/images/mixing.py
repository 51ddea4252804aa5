"""Mixup (Zhang et al., ICLR 2018) and CutMix (Yun et al., ICCV 2019)."""

from typing import Literal

import torch
from torch import Tensor

from dctoolkit.utils.hardware import send

Mixing = Literal["none", "mixup", "cutmix"]


def mix(kind: Mixing, images: Tensor, others: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Mix `others` into `images`, both (batch, channels, height, width).

    `draws` is (1 or batch, 3), on the CPU: the weight of `images`, then the row and column of
    CutMix's centre as shares of the sides. Also returns how much of each result is its own image.
    """
    weight, *centre = draws.T[:, :, None]
    if kind == "mixup":
        own = send(weight, images.device)
        return others.lerp(images, own[..., None, None]), own
    rows, columns = (
        ((torch.arange(side) + 0.5) / side - middle).abs() < (1 - weight).sqrt() / 2
        for side, middle in zip(images.shape[2:], centre, strict=True)
    )
    box = send(rows[:, None, :, None] & columns[:, None, None, :], images.device)
    return torch.where(box, others, images), 1 - box.float().mean((2, 3))

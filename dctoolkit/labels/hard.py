"""Each image's own class."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from dctoolkit.images.store import Images
from dctoolkit.labels.base import Labels, View
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.hardware import send


@dataclass(frozen=True, kw_only=True)
class HardLabels(Labels):
    """The classes that the images already carry, so they store nothing."""

    student: Recipe | None = None

    soft: ClassVar[bool] = False
    temperature = 1.0

    def targets(self, data: Images, epochs: Tensor, indices: Tensor, view: View) -> Tensor:
        classes = torch.arange(data.num_classes, device=data.device)

        def one_hot(rows: Tensor) -> Tensor:
            return (send(data.labels[rows], data.device)[:, None] == classes).float()

        return view.mixed(one_hot, indices)

    def for_control(self) -> Labels:
        """A recipe that was tuned to the set might handicap other images, so it stays behind."""
        return HardLabels()

    def describe(self) -> str:
        return "hard"

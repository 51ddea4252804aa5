"""One soft label for each image, which a method optimised along with it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from dctoolkit.images.store import Images
from dctoolkit.labels.base import Labels, View
from dctoolkit.labels.hard import HardLabels
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.hardware import send


@dataclass(frozen=True, kw_only=True, eq=False)
class LearnedLabels(Labels):
    """Class probabilities that stay the same under any augmentation."""

    probabilities: Tensor
    """(training images, classes). They are rounded to the float16 that the file holds."""
    student: Recipe | None = None

    per_image: ClassVar[bool] = True
    temperature = 1.0

    def __post_init__(self) -> None:
        rows = self.probabilities.detach().cpu().half()
        sums = rows.float().sum(-1)
        if rows.ndim != 2 or not ((rows >= 0).all() and ((sums - 1).abs() < 0.02).all()):
            raise ValueError(
                "learned labels need a row of probabilities, summing to 1, for each image"
            )
        object.__setattr__(self, "probabilities", rows.contiguous())

    def targets(self, data: Images, epochs: Tensor, indices: Tensor, view: View) -> Tensor:
        def of(rows: Tensor) -> Tensor:
            stored = send(self.probabilities[rows], data.device).to(torch.float32)
            return stored / stored.sum(1, keepdim=True)

        return view.mixed(of, indices)

    def for_control(self) -> Labels:
        """They are part of what was optimised, so the rival is real images with true classes."""
        return HardLabels()

    def describe(self) -> str:
        return "soft, learned for each image"

    def record(self) -> dict[str, Any]:
        return {"learned_labels": True, "student": self.student}

    def tensors(self) -> dict[str, Tensor]:
        return {"learned.probabilities": self.probabilities}

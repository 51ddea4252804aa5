"""How a classifier is trained."""

import math
from dataclasses import dataclass
from typing import Literal

from dctoolkit.images.augment import Augmentation
from dctoolkit.utils.checks import require_positive


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the published evaluation protocol. SGD has momentum 0.9."""

    epochs: float = 1000
    batch: int = 256
    optimiser: Literal["sgd", "adamw"] = "sgd"
    lr: float = 0.01
    weight_decay: float = 5e-4
    schedule: Literal["halfway", "cosine", "triangle"] = "halfway"
    augmentation: Augmentation | None = None
    """None takes the augmentation of the data that is trained on."""
    mixing: Literal["none", "mixup", "cutmix"] = "none"
    mixing_alpha: float = 1.0

    def __post_init__(self) -> None:
        require_positive(
            epochs=self.epochs, batch=self.batch, lr=self.lr, mixing_alpha=self.mixing_alpha
        )
        if not 0 <= self.weight_decay < math.inf:
            raise ValueError(f"weight_decay must be 0 or more, not {self.weight_decay}")

    def batches(self, images: int) -> int:
        """Steps in one epoch."""
        return -(-images // self.batch)

    def steps(self, images: int) -> int:
        return max(1, round(self.epochs * self.batches(images)))

    def lr_at(self, fraction: float) -> float:
        if self.schedule == "halfway":
            return self.lr * (1 if fraction < 0.5 else 0.1)
        if self.schedule == "cosine":
            return self.lr * (1 + math.cos(math.pi * fraction)) / 2
        return self.lr * min(0.1 + 6 * fraction, (1 - fraction) / 0.85)  # peaks at 15%

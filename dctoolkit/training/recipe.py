"""How a classifier is trained."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from dctoolkit.images.augment import Augmentation
from dctoolkit.images.mixing import Mixing
from dctoolkit.utils.checks import require_positive


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a classifier is trained. The defaults are the published evaluation protocol.

    The learning rate is a tenth of `lr` from `halfway`; or falls along a
    `cosine`; or, as a `triangle`, rises for 15% of the run and then falls to 0.

    Example:
        >>> Recipe(epochs=30, batch=64, optimiser="adamw", lr=0.003, schedule="cosine")
    """

    epochs: float = 1000
    batch: int = 256
    optimiser: Literal["sgd", "adamw"] = "sgd"
    lr: float = 0.01
    momentum: float = 0.9
    """SGD's."""
    weight_decay: float = 5e-4
    schedule: Literal["halfway", "cosine", "triangle"] = "halfway"
    warmup: float = 0.0
    """Epochs over which the rate first rises from a hundredth of what the schedule gives."""
    augmentation: Augmentation | None = None
    """None takes the augmentation of the data that is trained on."""
    mixing: Mixing = "none"
    mixing_alpha: float = 1.0

    def __post_init__(self) -> None:
        require_positive(
            epochs=self.epochs, batch=self.batch, lr=self.lr, mixing_alpha=self.mixing_alpha
        )
        for name in ("momentum", "weight_decay", "warmup"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be 0 or more, not {value}")

    def with_default(self, augmentation: Augmentation) -> "Recipe":
        """This recipe, with that augmentation unless it names its own."""
        return replace(self, augmentation=self.augmentation or augmentation)

    def batches(self, images: int) -> int:
        """Steps in one epoch."""
        return -(-images // self.batch)

    def steps(self, images: int) -> int:
        return max(1, round(self.epochs * self.batches(images)))

    def lr_at(self, fraction: float) -> float:
        epoch = fraction * self.epochs
        rise = 0.01 + 0.99 * epoch / self.warmup if epoch < self.warmup else 1
        return rise * self._scheduled(fraction)

    def _scheduled(self, fraction: float) -> float:
        if self.schedule == "halfway":
            return self.lr * (1 if fraction < 0.5 else 0.1)
        if self.schedule == "cosine":
            return self.lr * (1 + math.cos(math.pi * fraction)) / 2
        return self.lr * min(0.1 + 6 * fraction, (1 - fraction) / 0.85)  # peaks at 15%

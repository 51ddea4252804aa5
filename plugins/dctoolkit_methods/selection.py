"""What the selection baselines share: a briefly trained network's view of each class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn

from dctoolkit import NetworkSpec, Recipe, Run, Task, embed, require_positive


@dataclass(frozen=True, kw_only=True)
class Selection(ABC):
    network: Annotated[NetworkSpec, "The network that embeds the images."] = "convnet:width=32"
    epochs: Annotated[float, "Its training on the real images."] = 1.0
    candidates: Annotated[int | None, "Real images compared in each class."] = 2000

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"network": "convnet", "epochs": 30.0, "candidates": None}
    }

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, candidates=self.candidates)

    @abstractmethod
    def select(self, features: Tensor, count: int) -> list[int]:
        """The rows to keep, all different."""

    def split(self, task: Task) -> list[list[int]]:
        return task.by_class()

    def prepare(self, run: Run) -> nn.Module:
        network = run.network(self.network)
        recipe = Recipe(epochs=self.epochs, batch=64, lr=0.02, schedule="cosine")
        run.train(network, recipe, stage="Training the embedding")
        return network

    def condense(self, run: Run) -> Tensor:
        return selected(run, run.prepared, self.select, self.candidates)


@torch.no_grad()
def selected(
    run: Run,
    network: nn.Module,
    select: Callable[[Tensor, int], list[int]],
    candidates: int | None,
    share: float = 1.0,
) -> Tensor:
    """Tiles of a one-class part's chosen images. Fewer are compared past `share` of the time."""
    ((label, count),) = run.counts.items()
    pool = run.real.choose(label, max(count, candidates or len(run.real)))
    kept_back = run.seconds_left() * (1 - share) if run.seconds_left() < math.inf else 0
    features: list[Tensor] = []
    for indices in pool.split(max(count, 128)):
        features.append(embed(network, run.real.take(indices)).cpu())
        if run.seconds_left() <= kept_back:
            break
    return run.shrink(run.real.take(pool[select(torch.cat(features), count)]))

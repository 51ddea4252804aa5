"""What the selection methods share: each class's features, in a backbone or a trained network."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import torch
from torch import Tensor, nn

from dctoolkit import (
    DEFAULT_BACKBONE,
    Backbone,
    BackboneSpec,
    Features,
    NetworkSpec,
    OptionError,
    Recipe,
    Result,
    Run,
    Task,
    embed,
    is_pretrained,
    load_backbone,
    require_positive,
)
from dctoolkit_methods import photographs
from dctoolkit_methods.photographs import Select

NETWORK = "convnet:width=32"
EMBEDDING_SHARE = 0.9  # of the time


@dataclass(frozen=True, kw_only=True)
class Selection(ABC):
    backbone: Annotated[
        BackboneSpec | None, "A pretrained network to select in; ResNet-18 for photographs."
    ] = None
    network: Annotated[
        NetworkSpec | None, f"Or one to train and select in; {NETWORK} for small images."
    ] = None
    epochs: Annotated[float, "Its training on the real images."] = 1.0
    candidates: Annotated[int | None, "Real images compared in each class."] = 2000

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"network": "convnet", "epochs": 30.0, "candidates": None}
    }

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, candidates=self.candidates)
        if self.backbone is not None and self.network is not None:
            raise OptionError("give a backbone or a network (as the paper preset does), not both")

    @abstractmethod
    def select(self, features: Tensor, count: int) -> list[int]:
        """The rows to keep, all different."""

    def choose_size(self, native: tuple[int, int]) -> tuple[int, int] | None:
        trains = self.network is not None and not is_pretrained(self.network)
        return None if trains else photographs.square(native)

    def resolve(self, task: Task) -> Self:
        backbone: Any = self.network if is_pretrained(self.network) else self.backbone
        if backbone is None and (self.network or not photographs.are_photographs(task.shape[1:])):
            return replace(self, network=self.network or NETWORK)
        backbone = load_backbone(DEFAULT_BACKBONE if backbone is None else backbone)
        return replace(self, backbone=backbone, network=None)

    def default_time(self, task: Task) -> float | None:
        """A limit that small jobs never reach: they end when every candidate has been compared."""
        return 70.0 if isinstance(self.backbone, Backbone) else None

    def split(self, task: Task) -> list[list[int]]:
        return task.by_class()

    def prepare(self, run: Run) -> nn.Module | Features:
        if isinstance(self.backbone, Backbone):
            backbone = self.backbone.to(run.device)
            return photographs.embedded(run, backbone, EMBEDDING_SHARE, self.candidates)
        network = run.network(self.network or NETWORK)
        recipe = Recipe(epochs=self.epochs, batch=64, lr=0.02, schedule="cosine")
        run.train(network, recipe, stage="Training the embedding")
        return network

    def condense(self, run: Run) -> Result:
        if isinstance(self.backbone, Backbone):
            ((label, count),) = run.counts.items()
            chosen = photographs.ranked(run, run.prepared, label, count, self.select)
            name = self.backbone.name
        else:
            chosen, name = _chosen(run, run.prepared, self.select, self.candidates), None
        return Result(images=run.shrink(run.real.take(chosen)), backbone=name, chosen=chosen)


def selected(
    run: Run, network: nn.Module, select: Select, candidates: int | None, share: float = 1.0
) -> Tensor:
    """Tiles of a one-class part's chosen images. Fewer are compared past `share` of the time."""
    return run.shrink(run.real.take(_chosen(run, network, select, candidates, share)))


@torch.no_grad()
def _chosen(
    run: Run, network: nn.Module, select: Select, candidates: int | None, share: float = 1.0
) -> Tensor:
    ((label, count),) = run.counts.items()
    pool = run.real.choose(label, max(count, candidates or len(run.real)))
    kept_back = run.seconds_left() * (1 - share) if run.seconds_left() < math.inf else 0
    features: list[Tensor] = []
    for indices in pool.split(max(count, 128)):
        features.append(embed(network, run.real.take(indices)).cpu())
        if run.seconds_left() <= kept_back:
            break
    return pool[select(torch.cat(features), count)]

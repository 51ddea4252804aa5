"""Gradient matching, the algorithm of both DC and DSA.

One step is one matching round. The `fast` presets keep the objective. They match in narrower
networks on smaller real batches, start from medoids, step with Adam along a smoothed derivative,
and train the network in fewer, longer strides. Pixels are clamped to the range that the file holds.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import (
    Augmentation,
    OptionError,
    Run,
    Task,
    has_batch_norm,
    predict,
    require_positive,
)
from dctoolkit_methods.losses.gradient_distance import gradient_distance
from dctoolkit_methods.matching import Matching, RealBatch
from dctoolkit_methods.weight_gradient import weight_gradient

NETWORKS = 1000
PAPER = {
    "network": "convnet",
    "real_batch": 256,
    "optimiser": "sgd",
    "lr": 0.1,
    "smoothing": 0.0,
    "outer_limit": 50,
    "inner": None,
    "network_lr": 0.01,
    "network_momentum": 0.0,
    "network_batch": 256,
}


def published_loops(ipc: int) -> tuple[int, int]:
    """The paper's (outer, inner), interpolated between the values of ipc that it lists."""
    inner = np.interp(ipc, [1, 10, 20, 30, 40, 50], [1, 50, 25, 20, 15, 10])
    return min(ipc, 50), round(float(inner))


@dataclass(frozen=True, kw_only=True)
class GradientMatching(Matching):
    real_batch: RealBatch = 32
    lr: Annotated[float | None, "The images' learning rate; by ipc if unset."] = None  # type: ignore[assignment]
    smoothing: Annotated[float | None, "Of the derivative: 0 is exact; by network if unset."] = None
    outer: Annotated[int | None, "Matching rounds for each network; by ipc if unset."] = None
    outer_limit: Annotated[int, "The most rounds that an unset outer takes."] = 10
    inner: Annotated[int | None, "The network's epochs between rounds; by ipc if unset."] = 3
    network_lr: Annotated[float, "The network's learning rate."] = 0.04
    network_momentum: Annotated[float, "The network's momentum."] = 0.8
    network_batch: Annotated[int | None, "Its batch; half the set, up to 256, if unset."] = None

    augmented: ClassVar[bool]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(outer=self.outer, outer_limit=self.outer_limit, inner=self.inner)
        require_positive(network_lr=self.network_lr, network_batch=self.network_batch)
        for name in ("smoothing", "network_momentum"):
            if not 0 <= (value := getattr(self, name) or 0) < 1:
                raise OptionError(f"{name} must be at least 0 and under 1, not {value}")

    def resolve(self, task: Task) -> Self:
        outer, inner = published_loops(task.ipc)
        convnet = str(self.network).partition(":")[0] == "convnet"
        usual: dict[str, Any] = {
            "lr": max(0.04, 0.15 / task.ipc),  # a lone image has far to go, to stand for its class
            "smoothing": 0.15 if convnet else 0.0,  # it does not help in LeNet or an MLP
            "outer": min(outer, self.outer_limit),
            "inner": inner,
            "network_batch": min(256, math.ceil(len(task.labels) * task.codec.tiles / 2)),
        }
        return replace(self, **{k: v for k, v in usual.items() if getattr(self, k) is None})

    def condense(self, run: Run) -> Tensor:
        outer, inner, smoothing = self.outer or 1, self.inner or 1, self.smoothing or 0.0
        augmentation = run.augmentation if self.augmented else Augmentation(())
        images = run.initial(self.init)
        optimiser = self.image_optimiser(images)
        network = run.network(self.network)
        trainer = torch.optim.SGD(
            network.parameters(), self.network_lr, self.network_momentum, foreach=True
        )

        for step in run.steps(
            NETWORKS * outer, images=images, optimiser=optimiser, network=network, trainer=trainer
        ):
            if step.index % outer == 0:
                network.load_state_dict(run.network(self.network).state_dict())
                trainer.state.clear()
            _freeze_statistics(network, run)
            loss, gradient = images.new_zeros(()), torch.zeros_like(images)
            for label, span in step.share(run.classes.items()):
                augment, own = augmentation.siamese(), images[span].detach().requires_grad_()
                real = augment(run.real.sample(label, self.real_batch))
                distance = gradient_distance(
                    weight_gradient(network, real, label),
                    weight_gradient(network, augment(run.enlarge(own)), label, smoothing),
                )
                (gradient[span],) = torch.autograd.grad(distance, own)
                loss += distance.detach()
            images.grad = step.total(gradient)
            step.descend(optimiser, step.total(loss), self.lr_at(step))
            if (step.index + 1) % outer:
                tiles = run.real.space.clamp_(images.detach())
                for _ in range(inner):
                    self._train(network, trainer, tiles, run, augmentation)
                step.synchronise(network)
        return images

    def _train(
        self,
        network: nn.Module,
        trainer: torch.optim.Optimizer,
        tiles: Tensor,
        run: Run,
        augment: Augmentation,
    ) -> None:
        """Move the network one epoch along the path that the synthetic set trains it on."""
        network.train()
        size = self.network_batch or len(tiles)
        for batch in torch.randperm(len(tiles), device=run.device).split(size):
            logits = predict(network, augment(run.enlarge(tiles[batch])))
            F.cross_entropy(logits, run.labels[batch]).backward()
            trainer.step()
            trainer.zero_grad()


@torch.no_grad()
def _freeze_statistics(network: nn.Module, run: Run) -> None:
    """BatchNorm sees 16 real images of each class, then keeps its statistics for the round."""
    if has_batch_norm(network):
        network.train()(torch.cat([run.real.sample(label, 16) for label in run.classes]))
    network.eval()

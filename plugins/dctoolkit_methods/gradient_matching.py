"""Gradient matching, the algorithm of both DC and DSA.

One step is one matching round. The `fast` presets keep the objective. They match in narrower
networks on smaller real batches, start from medoids, step with Adam, and train the network for
fewer epochs between rounds. Pixels are clamped to the range that the file can hold.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Annotated, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import Augmentation, Run, has_batch_norm, in_chunks, predict, require_positive
from dctoolkit_methods.gradient_distance import gradient_distance
from dctoolkit_methods.matching import LearningRate, Matching, RealBatch

NETWORKS = 1000
PAPER = {
    "network": "convnet",
    "real_batch": 256,
    "optimiser": "sgd",
    "lr": 0.1,
    "network_lr": 0.01,
    "outer": None,
    "inner": None,
}


def published_loops(ipc: int) -> tuple[int, int]:
    """The paper's (outer, inner), interpolated between the values of ipc that it lists."""
    inner = np.interp(ipc, [1, 10, 20, 30, 40, 50], [1, 50, 25, 20, 15, 10])
    return min(ipc, 50), round(float(inner))


@dataclass(frozen=True, kw_only=True)
class GradientMatching(Matching):
    real_batch: RealBatch = 48
    lr: LearningRate = 0.1
    outer: Annotated[int | None, "Matching rounds for each network; by ipc if unset."] = None
    inner: Annotated[int | None, "The network's epochs between rounds; by ipc if unset."] = 3
    network_lr: Annotated[float, "The network's learning rate."] = 0.05

    augmented: ClassVar[bool]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(outer=self.outer, inner=self.inner, network_lr=self.network_lr)

    def condense(self, run: Run) -> Tensor:
        outer, inner = published_loops(run.task.ipc)
        outer, inner = self.outer or outer, self.inner or inner
        augmentation = run.augmentation if self.augmented else Augmentation(())
        images = run.initial(self.init)
        optimiser = self.image_optimiser(images)
        network = run.network(self.network)

        for step in run.steps(
            NETWORKS * outer, images=images, optimiser=optimiser, network=network
        ):
            if step.index % outer == 0:
                network.load_state_dict(run.network(self.network).state_dict())
            _freeze_statistics(network, run)
            loss, gradient = images.new_zeros(()), torch.zeros_like(images)
            for label, span in step.share(run.classes.items()):
                augment, own = augmentation.siamese(), images[span].detach().requires_grad_()
                real = augment(run.real.sample(label, self.real_batch))
                distance = gradient_distance(
                    _gradient(network, real, label),
                    _gradient(network, augment(run.enlarge(own)), label),
                )
                (gradient[span],) = torch.autograd.grad(distance, own)
                loss += distance.detach()
            images.grad = step.total(gradient)
            step.descend(optimiser, step.total(loss), self.lr_at(step))
            if (step.index + 1) % outer:
                self._train(
                    network, run.real.space.clamp_(images.detach()), run, augmentation, inner
                )
                step.synchronise(network)
        return images

    def _train(
        self, network: nn.Module, tiles: Tensor, run: Run, augment: Augmentation, epochs: int
    ) -> None:
        """Move the network along the path that the synthetic set trains it on."""
        optimiser = torch.optim.SGD(network.train().parameters(), self.network_lr)
        for _ in range(epochs):
            for batch in torch.randperm(len(tiles), device=run.device).split(256):
                logits = predict(network, augment(run.enlarge(tiles[batch])))
                F.cross_entropy(logits, run.labels[batch]).backward()
                optimiser.step()
                optimiser.zero_grad()


def _gradient(network: nn.Module, images: Tensor, label: int) -> list[Tensor]:
    """The weights' gradient; in float32 and differentiable if the images require gradients."""
    labels = torch.full((len(images),), label, device=images.device)
    weights = [
        weight for weight in network.parameters() if weight.ndim > 1 and weight.requires_grad
    ]

    def piece(rows: slice) -> tuple[Tensor, ...]:
        x = images[rows]
        logits = network(x) if x.requires_grad else predict(network, x)
        loss = F.cross_entropy(logits, labels[rows], reduction="sum") / len(images)
        return torch.autograd.grad(loss, weights, create_graph=images.requires_grad)

    return [
        reduce(torch.add, terms) for terms in zip(*in_chunks(piece, network, images), strict=True)
    ]


@torch.no_grad()
def _freeze_statistics(network: nn.Module, run: Run) -> None:
    """BatchNorm sees 16 real images of each class, then keeps its statistics for the round."""
    if has_batch_norm(network):
        network.train()(torch.cat([run.real.sample(label, 16) for label in run.classes]))
    network.eval()

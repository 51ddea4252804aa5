"""The options that the matching methods share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from dctoolkit import Init, NetworkSpec, Run, Step, has_batch_norm, require_positive
from dctoolkit_methods.optimisers import SGD, Adam

Network = Annotated[NetworkSpec, "The network to match in."]
LearningRate = Annotated[float, "The images' learning rate."]
RealBatch = Annotated[int, "Real images for each class and step."]


@dataclass(frozen=True, kw_only=True)
class Matching:
    network: Network = "convnet:width=32"
    init: Annotated[Init, "What the images start from."] = "medoids"
    real_batch: RealBatch = 64
    optimiser: Annotated[
        Literal["adam", "sgd"], "Adam with cosine decay, or the papers' constant SGD."
    ] = "adam"
    lr: LearningRate = 0.05

    def __post_init__(self) -> None:
        require_positive(real_batch=self.real_batch, lr=self.lr)

    def image_optimiser(self, images: Tensor) -> torch.optim.Optimizer:
        if self.optimiser == "sgd":
            return SGD([images], self.lr, momentum=0.5)
        return Adam([images], self.lr, betas=(0.8, 0.99))

    def lr_at(self, step: Step) -> float:
        return self.lr * step.cosine if self.optimiser == "adam" else self.lr

    @property
    def in_convnet(self) -> bool:
        return str(self.network).partition(":")[0] == "convnet"

    def random_embeddings(self, run: Run) -> Callable[[], nn.Module]:
        """A function that gives a frozen, freshly drawn network. It may reuse the last one."""
        if not self.in_convnet:
            return lambda: run.network(self.network).requires_grad_(False)
        network = run.network(self.network, classes=1).requires_grad_(False)
        network.train(has_batch_norm(network))

        def draw() -> nn.Module:
            network.redraw()  # type: ignore[operator]
            return network

        return draw

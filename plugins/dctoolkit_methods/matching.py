"""The options that DC, DSA and DM share."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from dctoolkit import Init, NetworkSpec, Step, require_positive

LearningRate = Annotated[float, "The images' learning rate."]
RealBatch = Annotated[int, "Real images for each class and step."]


@dataclass(frozen=True, kw_only=True)
class Matching:
    network: Annotated[NetworkSpec, "The network to match in."] = "convnet:width=32"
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
            return torch.optim.SGD([images], self.lr, momentum=0.5)
        return torch.optim.Adam([images], self.lr, betas=(0.8, 0.99))

    def lr_at(self, step: Step) -> float:
        return self.lr * step.cosine if self.optimiser == "adam" else self.lr

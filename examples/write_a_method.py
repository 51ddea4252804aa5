"""A method of your own: match each class's mean and spread of pixels. See docs/plugins.md."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

import dctoolkit


@dataclass(frozen=True, kw_only=True)
class Moments:
    """Match each class's per-pixel mean and standard deviation."""

    lr: Annotated[float, "The images' learning rate."] = 0.05

    def __post_init__(self) -> None:
        dctoolkit.require_positive(lr=self.lr)

    def split(self, task: dctoolkit.Task) -> list[list[int]]:
        return task.by_class()

    def condense(self, run: dctoolkit.Run) -> Tensor:
        (label,) = run.classes
        images = run.initial("medoids")
        optimiser = torch.optim.Adam([images])
        for step in run.steps(100, images=images, optimiser=optimiser):
            real, ours = run.real.sample(label, 128), run.enlarge(images)
            loss = (real.mean(0) - ours.mean(0)).square().sum()
            loss += (real.var(0, correction=0) - ours.var(0, correction=0)).square().sum()
            step.descend(optimiser, loss, self.lr * step.cosine)
        return images


@dctoolkit.hookimpl
def dctoolkit_methods() -> dict[str, type[dctoolkit.Method]]:
    return {"moments": Moments}


if __name__ == "__main__":
    small = dctoolkit.compress("digits", Moments, ipc=3)
    print(dctoolkit.evaluate(small, model="mlp"))

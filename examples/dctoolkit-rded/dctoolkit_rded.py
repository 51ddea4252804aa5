"""RDED (Sun, Shi, Yu and Lin, 2023): tile the real crops that a teacher finds easiest."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F

import dctoolkit
from dctoolkit import Augmentation, Recipe, Run, Task, Teacher


@dataclass(frozen=True, kw_only=True)
class RDED:
    """Tile the real crops that a teacher finds easiest; the teacher labels them."""

    grid: Annotated[int, "Crops along each side of an image."] = 1
    crops: Annotated[int, "Crops tried from each real image."] = 5
    candidates: Annotated[int, "Real images tried in each class."] = 300
    teacher_epochs: Annotated[float, "The teacher's training, at most."] = 10.0

    def __post_init__(self) -> None:
        dctoolkit.require_positive(**vars(self))

    def split(self, task: Task) -> list[list[int]]:
        return task.by_class()

    def prepare(self, run: Run) -> Teacher:
        network, adamw = run.network("smallnet"), {"optimiser": "adamw", "schedule": "triangle"}
        recipe = Recipe(epochs=self.teacher_epochs, batch=64, lr=0.005, **adamw)
        run.train(network, recipe, share=0.8, stage="Training the teacher", cache=True)
        student = Recipe(epochs=300, batch=25, lr=0.005, mixing="cutmix", **adamw)
        return Teacher(network=network, architecture="smallnet", temperature=4, student=student)

    def condense(self, run: Run) -> torch.Tensor:
        ((label, count),) = run.counts.items()
        real = run.real.sample(label, max(self.candidates, count * self.grid**2))
        crops = torch.stack([Augmentation(("zoom",))(real) for _ in range(self.crops)])
        ease = torch.stack([run.prepared.logits(batch).log_softmax(1)[:, label] for batch in crops])
        ease, best = ease.max(0)  # each image's easiest crop
        order = ease.argsort(descending=True)[torch.arange(count * self.grid**2) % len(real)]
        chosen = crops[best[order], order].unflatten(0, (count, self.grid, self.grid))
        images = chosen.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        return run.real.space.clamp_(run.shrink(F.avg_pool2d(images, self.grid)))


@dctoolkit.hookimpl
def dctoolkit_methods() -> dict[str, type[dctoolkit.Method]]:
    return {"rded": RDED}

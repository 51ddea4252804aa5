"""Distribution matching: Zhao and Bilen, WACV 2023.

The `fast` preset keeps the objective. It matches in narrower networks on smaller real batches,
starts from medoids, and steps with Adam. In both presets each class draws its own networks, since
nothing couples the classes, and pixels are clamped to the range that the file can hold.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor

from dctoolkit import (
    Method,
    NetworkSpec,
    Run,
    Step,
    Task,
    build_network,
    embed,
    has_batch_norm,
    hookimpl,
)
from dctoolkit_methods.losses.mean_distance import mean_distance
from dctoolkit_methods.matching import Matching

ITERATIONS = 20_000

# Many images can fit finer detail, so they need more features and a less noisy target.
MANY_FROM = 20
FEW = {"network": Matching.network, "lr": Matching.lr, "batches": "random"}
MANY = {"network": "convnet:width=16,last=128", "lr": 0.03, "batches": "balanced"}


@dataclass(frozen=True, kw_only=True)
class DM(Matching):
    """Distribution matching: match each class's mean embedding in random networks."""

    network: Annotated[NetworkSpec | None, "The network to match in; by ipc if unset."] = None  # type: ignore[assignment]
    lr: Annotated[float | None, "The images' learning rate; by ipc if unset."] = None  # type: ignore[assignment]
    batches: Annotated[
        Literal["random", "balanced"] | None, "How real batches are drawn; by ipc if unset."
    ] = None

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "network": "convnet",
            "init": "real",
            "real_batch": 256,
            "batches": "random",
            "optimiser": "sgd",
            "lr": 1.0,
        }
    }

    def resolve(self, task: Task) -> "DM":
        usual: dict[str, Any] = MANY if task.ipc >= MANY_FROM else FEW
        return replace(self, **{k: v for k, v in usual.items() if getattr(self, k) is None})

    def split(self, task: Task) -> list[list[int]]:
        assert self.network
        network = build_network(self.network, task.shape, task.num_classes)
        return task.whole() if has_batch_norm(network) else task.by_class()

    def condense(self, run: Run) -> Tensor:
        assert self.network
        images = run.initial(self.init)
        optimiser = self.image_optimiser(images)
        real_batch = run.batches(self.real_batch, balanced=self.batches == "balanced")
        for step in run.steps(ITERATIONS, images=images, optimiser=optimiser):
            network = run.network(self.network).requires_grad_(False)
            real, synthetic = [], []
            for label, span in run.classes.items():
                augment = run.augmentation.siamese()
                real.append(augment(real_batch(label, step)))
                synthetic.append(augment(run.enlarge(images[span])))
            # One batch for all of the part's classes, which BatchNorm needs.
            targets, outputs = (
                embed(network, torch.cat(batches)).split([len(batch) for batch in batches])
                for batches in (real, synthetic)
            )
            loss = torch.stack(list(map(mean_distance, targets, outputs))).sum()
            step.descend(optimiser, loss, self._lr(step, run.task.ipc))
        return images

    def _lr(self, step: Step, ipc: int) -> float:
        """From ipc 100 the paper raises SGD's rate tenfold, as each image's gradient shrinks."""
        return self.lr_at(step) * (10 if self.optimiser == "sgd" and ipc >= 100 else 1)


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"dm": DM}

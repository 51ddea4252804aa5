"""Distribution matching: Zhao and Bilen, WACV 2023.

The `fast` preset keeps the objective. It matches in narrower networks on smaller real batches,
starts from medoids, and steps with Adam. In both presets each class draws its own networks, since
nothing couples the classes, and pixels are clamped to the range that the file can hold.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from dctoolkit import Method, Run, Step, Task, build_network, embed, has_batch_norm, hookimpl
from dctoolkit_methods.matching import Matching
from dctoolkit_methods.mean_distance import mean_distance

ITERATIONS = 20_000


@dataclass(frozen=True, kw_only=True)
class DM(Matching):
    """Distribution matching: match each class's mean embedding in random networks."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "network": "convnet",
            "init": "real",
            "real_batch": 256,
            "optimiser": "sgd",
            "lr": 1.0,
        }
    }

    def split(self, task: Task) -> list[list[int]]:
        coupled = has_batch_norm(build_network(self.network, task.shape, task.classes))
        return task.whole() if coupled else task.by_class()

    def condense(self, run: Run) -> Tensor:
        images = run.initial(self.init)
        optimiser = self.image_optimiser(images)
        for step in run.steps(ITERATIONS, images=images, optimiser=optimiser):
            network = run.network(self.network).requires_grad_(False)
            real, synthetic = [], []
            for label, span in run.classes.items():
                augment = run.augmentation.siamese()
                real.append(augment(run.real.sample(label, self.real_batch)))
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

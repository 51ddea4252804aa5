"""Distribution matching: Zhao and Bilen, WACV 2023.

The `fast` preset keeps the objective. It matches in narrower networks on smaller real batches,
starts from medoids, and steps with Adam. Pixels are clamped to the range that the file can hold.
Nothing couples the classes, so on a CPU each is a part of its own, and draws its own networks.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from dctoolkit import (
    Features,
    Method,
    NetworkSpec,
    Run,
    Step,
    Task,
    build_network,
    embed,
    has_batch_norm,
    hookimpl,
    is_pretrained,
    load_backbone,
)
from dctoolkit_methods.groups import Group, backward_by_group, embed_group, group_of, groups_of
from dctoolkit_methods.losses.mean_distance import mean_distance
from dctoolkit_methods.matching import Matching

ITERATIONS = 20_000
MEAN_FROM = 1000  # real images of a class, at most, in a pretrained network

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
        return task.whole() if task.device != "cpu" or self._coupled(task) else task.by_class()

    def prepare(self, run: Run) -> tuple[nn.Module, Features] | None:
        """A pretrained network never changes, so the real images go through it once."""
        if not self._pretrained:
            return None
        backbone = load_backbone(str(self.network)).suited_to(run.real.size).to(run.device)
        return backbone.reading(run.real.space), run.features(backbone, most=MEAN_FROM)

    def condense(self, run: Run) -> Tensor:
        images = run.initial(self.init)
        optimiser = self.image_optimiser(images)
        coupled = len(run.classes) > 1 and self._coupled(run.task)
        groups = [group_of(run, [*run.classes])] if coupled else groups_of(run, self.real_batch)
        backbone = run.prepared[0] if run.prepared else None
        means = None if backbone is None else _class_means(run, *run.prepared)
        balanced = self.batches == "balanced" and backbone is None
        real_batch = run.batches(self.real_batch, balanced=balanced)
        draw = self.random_embeddings(run) if backbone is None else lambda: backbone

        def distance(step: Step, network: nn.Module, group: Group, synthetic: Tensor) -> Tensor:
            augment = run.augmentation.siamese_by_class(len(group.classes), run.device)
            if means is None:
                real = embed_group(network, augment(real_batch(group.classes, step)))
            else:
                real = means[group.tiles[:1]]
            return mean_distance(real, embed_group(network, augment(synthetic)))

        for step in run.steps(ITERATIONS, images=images, optimiser=optimiser):
            loss = backward_by_group(run, step, groups, images, partial(distance, step, draw()))
            step.descend(optimiser, loss, self._lr(step, run.task.ipc))
        return images

    @property
    def _pretrained(self) -> bool:
        return isinstance(self.network, str) and is_pretrained(self.network)

    def _coupled(self, task: Task) -> bool:
        """In an untrained network with BatchNorm, all classes must share one batch."""
        assert self.network
        if self._pretrained:
            return False
        return has_batch_norm(build_network(self.network, task.shape, task.num_classes))

    def _lr(self, step: Step, ipc: int) -> float:
        """From ipc 100 the paper raises SGD's rate tenfold, as each image's gradient shrinks."""
        return self.lr_at(step) * (10 if self.optimiser == "sgd" and ipc >= 100 else 1)


def _class_means(run: Run, backbone: nn.Module, features: Features) -> Tensor:
    """For each tile. A class that there was no time for makes do with a few images."""
    means = []
    for label, count in run.counts.items():
        rows = features.by_class[label]
        own = features.values[rows] if len(rows) else embed(backbone, run.real.sample(label, 4))
        means.append(own.mean(0).to(run.device).expand(count, -1))
    return torch.cat(means)


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"dm": DM}

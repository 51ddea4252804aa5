"""Gradient matching, the algorithm of both DC and DSA.

One step is one matching round. The `fast` presets keep the objective. They match in narrower
networks on smaller real batches, start from medoids, step with Adam along a smoothed derivative,
and train the network in fewer, longer strides. Pixels are clamped to the range that the file holds.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dctoolkit import (
    Augmentation,
    Method,
    OptionError,
    Run,
    Step,
    Task,
    has_batch_norm,
    require_positive,
)
from dctoolkit_methods.dm import DM
from dctoolkit_methods.follower import Follower
from dctoolkit_methods.groups import Group, backward_by_group, groups_of
from dctoolkit_methods.losses.gradient_distance import gradient_distance
from dctoolkit_methods.matching import Matching, RealBatch
from dctoolkit_methods.weight_gradient import weight_gradient

Inner = Annotated[int | None, "The network's epochs between rounds; by ipc if unset."]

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
    "network_classes": None,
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
    inner: Inner = 3
    network_lr: Annotated[float, "The network's learning rate."] = 0.04
    network_momentum: Annotated[float, "The network's momentum."] = 0.8
    network_batch: Annotated[int | None, "Its batch; half the set, up to 256, if unset."] = None
    network_classes: Annotated[int | None, "On a CPU, the most classes that share one."] = 100

    augmented: ClassVar[bool]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(outer=self.outer, outer_limit=self.outer_limit, inner=self.inner)
        require_positive(network_lr=self.network_lr, network_batch=self.network_batch)
        require_positive(network_classes=self.network_classes)
        for name in ("smoothing", "network_momentum"):
            if not 0 <= (value := getattr(self, name) or 0) < 1:
                raise OptionError(f"{name} must be at least 0 and under 1, not {value}")

    def resolve(self, task: Task) -> Method:
        if task.num_classes == 1:  # a classifier of one class has no gradient to match
            return DM().resolve(task)
        outer, inner = published_loops(task.ipc)
        usual: dict[str, Any] = {
            "lr": max(0.04, 0.15 / task.ipc),  # a lone image has far to go, to stand for its class
            "smoothing": 0.15 if self.in_convnet else 0.0,  # it does not help in LeNet or an MLP
            "outer": min(outer, self.outer_limit),
            "inner": inner,
            "network_batch": min(256, math.ceil(len(task.labels) * task.codec.tiles / 2)),
        }
        return replace(self, **{k: v for k, v in usual.items() if getattr(self, k) is None})

    def split(self, task: Task) -> list[list[int]]:
        """A round of a thousand classes would outlast a short budget, so many are split up."""
        most = self.network_classes if task.device == "cpu" else None
        classes, parts = task.by_class(), math.ceil(task.num_classes / (most or math.inf)) or 1
        return [[i for own in classes[first::parts] for i in own] for first in range(parts)]

    def condense(self, run: Run) -> Tensor:
        outer, smoothing = self.outer or 1, self.smoothing or 0.0
        augmentation = run.augmentation if self.augmented else Augmentation(())
        images = run.initial(self.init)
        optimiser = self.image_optimiser(images)
        groups = groups_of(run, self.real_batch)
        real_batch = run.batches(self.real_batch, balanced=False)
        # The network has an output for each of this part's classes.
        classes = torch.tensor(list(run.classes), device=run.device)
        targets = torch.searchsorted(classes, run.labels)
        build = partial(run.network, self.network, classes=max(2, len(classes)))
        network = build()
        follower = Follower(network, self.network_lr, self.network_momentum)
        sample = run.real.sampler(list(run.classes), 16) if has_batch_norm(network) else None

        def distance(step: Step, group: Group, synthetic: Tensor) -> Tensor:
            augment = augmentation.siamese_by_class(len(group.classes), run.device)
            labels = targets[group.tiles[0]]
            return gradient_distance(
                weight_gradient(network, augment(real_batch(group.classes, step)), labels),
                weight_gradient(network, augment(synthetic), labels, smoothing),
            )

        state = {"optimiser": optimiser, "network": network, "trainer": follower.optimiser}
        for step in run.steps(NETWORKS * outer, images=images, **state):  # type: ignore[arg-type]
            if step.index % outer == 0:
                network.load_state_dict(build().state_dict())
                follower.optimiser.reset()
            if sample:  # BatchNorm sees 16 real images of each class, and is frozen for the round
                with torch.no_grad():
                    network.train()(sample().flatten(0, 1))
            network.eval()
            loss = backward_by_group(run, step, groups, images, partial(distance, step))
            step.descend(optimiser, loss, self.lr_at(step))
            if (step.index + 1) % outer:
                tiles = run.real.space.clamp_(images.detach())
                network.train()
                for _ in range(self.inner or 1):
                    order = torch.randperm(len(tiles), device=run.device)
                    for batch in order.split(self.network_batch or len(tiles)):
                        follower.descend(
                            step, augmentation(run.enlarge(tiles[batch])), targets[batch]
                        )
                if not follower.sharded:
                    step.synchronise(network)
        return images

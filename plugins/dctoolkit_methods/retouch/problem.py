"""A part's own classification problem: its classes, their nearest rivals, and real features.

Its size is bounded, so a step costs the same among 10 classes as among 1,000.
"""

from bisect import bisect_left
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dctoolkit import Features, Run
from dctoolkit_methods.herding import Herding
from dctoolkit_methods.losses.probe_loss import probe_loss
from dctoolkit_methods.photographs import ranked

RIDGE, SCALE = 1.0, 10.0  # of the probe
MOST_ROWS = 256  # that it is fitted to; rivals get those that the part leaves
MOST_REAL = 4096  # that it is scored on


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Classes are numbered afresh, the part's own first."""

    starts: Tensor
    """The index of the real image that each of the part's tiles starts as."""
    features: Tensor
    """A row for each tile, then rows of real images that stand in for other parts' tiles."""
    targets: Tensor
    """One-hot, for each of those rows."""
    real: Tensor
    real_labels: Tensor

    def loss(self, features: Tensor) -> Tensor:
        """Of the probe that is fitted to these rows, in the place of `self.features`."""
        return probe_loss(features, self.targets, self.real, self.real_labels, RIDGE, SCALE)


def problem_of(run: Run, features: Features) -> Problem:
    each = max(run.counts.values())
    classes = [*run.classes, *_rivals(run, features, MOST_ROWS // each - len(run.classes))]
    own, others = [], []
    for label in classes:
        slots = _slots(run, label)
        order = ranked(run, features, label, max([each, *(s + 1 for s in slots)]), Herding().select)
        own.append(order[slots])
        others.append(order[torch.isin(order, own[-1], invert=True)][: each - len(slots)])
    indices = torch.cat(own + others)
    rows = torch.searchsorted(features.indices, indices).clamp(max=len(features.indices) - 1)
    known = (features.indices[rows] == indices)[:, None]
    real = torch.cat([features.by_class[label] for label in classes])
    real = real[torch.randperm(len(real))[:MOST_REAL]]
    numbers = torch.zeros(run.task.num_classes, dtype=torch.int64)
    numbers[classes] = torch.arange(len(classes))
    return Problem(
        starts=torch.cat(own),
        features=torch.where(known, features.values[rows], features.mean).to(run.device),
        targets=F.one_hot(numbers[run.real.labels[indices]]).float().to(run.device),
        real=features.values[real].to(run.device),
        real_labels=numbers[features.labels[real]].to(run.device),
    )


def _slots(run: Run, label: int) -> list[int]:
    """The places of this part's tiles among all of a class's."""
    first, tiles = bisect_left(run.task.labels, label), run.task.codec.tiles
    images = [image - first for image in run.part if run.task.labels[image] == label]
    return [image * tiles + tile for image in images for tile in range(tiles)]


def _rivals(run: Run, features: Features, count: int) -> list[int]:
    """The other classes whose means lie nearest to any of this part's."""
    means = F.normalize(features.class_means, dim=1)
    nearness = (means @ means[list(run.classes)].T).amax(1)
    order = nearness.argsort(descending=True, stable=True).tolist()
    others = [c for c in order if c not in run.classes and len(features.by_class[c])]
    return others[: max(1, count)]

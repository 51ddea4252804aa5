"""A part's own classification problem: its classes, their nearest rivals, and real features.

Its size is bounded, so a step costs the same among 10 classes as among 1,000.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from dctoolkit import Features, Run
from dctoolkit_methods.herding import Herding
from dctoolkit_methods.losses.probe_loss import probe_loss
from dctoolkit_methods.photographs import ranked

RIDGE = 1.0  # about as strong as the probe protocol's penalty
SCALES = 8.0, 14.0  # of the logits, for one image a class and from ten: fewer overfit sooner
MOST_ROWS = 256  # that the probe is fitted to; rivals get those that the part leaves
MOST_REAL = 4096  # that it is scored on
_AXES_RIDGE = 0.01
_EACH_WEIGHT = 0.3  # of each image's own distance, so that a class can later lose any of them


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
    mean: Tensor
    """Of all real features."""
    axes: Tensor
    """For each class, the direction that tells its real images from the others'."""
    each: int
    """The rows of a class."""

    def loss(self, features: Tensor) -> Tensor:
        """Of the probe that is fitted to these rows, in the place of `self.features`."""
        scale = SCALES[0] + (SCALES[1] - SCALES[0]) * min(1, math.log10(self.each))
        return probe_loss(features, self.targets, self.real, self.real_labels, RIDGE, scale)

    def distance(self, features: Tensor) -> Tensor:
        """From these rows to their classes' real means. It holds whatever classes come later."""
        members = F.one_hot(self.real_labels, self.targets.shape[1]).float()
        wanted, had = (
            F.normalize(rows.T, p=1) @ values
            for rows, values in ((members, self.real), (self.targets, features))
        )
        each = (features - self.targets @ wanted).square().mean()
        return ((had - wanted).square().mean() + _EACH_WEIGHT * each) / self.real.square().mean()

    def clarity(self, features: Tensor, rows: Tensor) -> Tensor:
        """These rows' share of how clearly the images show their classes, each on its own.

        It helps other networks where an image is alone in its class, and harms where it is not.
        """
        cosines = F.cosine_similarity(features - self.mean, self.targets[rows] @ self.axes)
        return cosines.sum() / len(self.features) / self.each**2


def problem_of(run: Run, features: Features) -> Problem:
    each = max(run.counts.values())
    classes = [*run.classes, *_rivals(run, features, MOST_ROWS // each - len(run.classes))]
    numbers = torch.zeros(run.task.num_classes, dtype=torch.int64)
    numbers[classes] = torch.arange(len(classes))
    real = torch.cat([features.by_class[label] for label in classes])
    real = real[torch.randperm(len(real))[:MOST_REAL]]
    real_labels = numbers[features.labels[real]]
    axes = _axes(features.directions[real], real_labels, len(classes))

    own, others = [], []
    for label, axis in zip(classes, axes, strict=True):
        slots, alone = _slots(run, label), run.task.counts[label] * run.task.codec.tiles == 1
        select = partial(_clearest, axis) if alone else Herding().select
        order = ranked(run, features, label, max([each, *(s + 1 for s in slots)]), select)
        own.append(order[slots])
        others.append(order[torch.isin(order, own[-1], invert=True)][: each - len(slots)])
    indices = torch.cat(own + others)
    rows = torch.searchsorted(features.indices, indices).clamp(max=len(features.indices) - 1)
    known = (features.indices[rows] == indices)[:, None]
    return Problem(
        starts=torch.cat(own),
        features=torch.where(known, features.values[rows], features.mean).to(run.device),
        targets=F.one_hot(numbers[run.real.labels[indices]]).float().to(run.device),
        real=features.values[real].to(run.device),
        real_labels=real_labels.to(run.device),
        mean=features.mean.to(run.device),
        axes=axes.to(run.device),
        each=each,
    )


def _axes(directions: Tensor, labels: Tensor, classes: int) -> Tensor:
    """A ridge regression's weights, of length 1, where every class counts alike."""
    weighted = directions.T / labels.bincount(minlength=classes)[labels] / classes
    gram = weighted @ directions + _AXES_RIDGE * torch.eye(directions.shape[1])
    targets = torch.eye(classes)[labels] - 1 / classes
    return F.normalize(torch.linalg.solve(gram, weighted @ targets).T, dim=1)


def _clearest(axis: Tensor, directions: Tensor, count: int) -> list[int]:
    """The rows that lie nearest to both their own mean and the axis."""
    return (directions @ (axis + F.normalize(directions.mean(0), dim=0))).topk(count)[1].tolist()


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

"""A source's training split, cut into what a method sees and what is held out from it."""

import hashlib
from dataclasses import dataclass

import torch
from torch import Tensor

from dctoolkit.data.copies import first_copies
from dctoolkit.data.split import Split
from dctoolkit.images.store import Images, digest, measure
from dctoolkit.utils.seeding import generator


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    real: Images
    validation: Images
    fingerprint: str


def cut(split: Split, holdout: float) -> TrainingData:
    """Hold out a share of each class. The choice depends on no seed, so all runs share it."""
    rows, channels = torch.arange(len(split.labels)), split.pixels.shape[1]
    held = torch.zeros(len(rows), dtype=torch.bool)
    if holdout:
        held = _choose(split.labels, _originals(split), holdout)
    everything = Images(
        pixels=split.pixels,
        rows=rows,
        labels=split.labels,
        num_classes=len(split.classes),
        space=measure(
            split.pixels, rows[~held], *split.range or ([0.0] * channels, [1.0] * channels)
        ),
        size=(split.pixels.shape[2], split.pixels.shape[3]),
    )
    return TrainingData(
        real=everything.subset(rows[~held]),
        validation=everything.subset(rows[held]),
        fingerprint=fingerprint(split),
    )


def divide(images: Images, share: float) -> tuple[Images, Images]:
    """The images to keep, and a share of each class held out from them as `cut` holds it out."""
    held = _choose(images.labels, first_copies((images.pixels.cpu(), images.rows)), share)
    return images.subset((~held).nonzero()[:, 0]), images.subset(held.nonzero()[:, 0])


def _originals(split: Split) -> Tensor:
    rows = torch.arange(len(split.labels))
    if split.rules.version == 1:  # it drew copies like any other images
        return rows
    if split.copies is None:
        return first_copies((split.pixels, rows))
    return torch.tensor([split.copies.get(row, row) for row in rows.tolist()])


def _choose(labels: Tensor, original: Tensor, holdout: float) -> Tensor:
    """Draw among the different images; each copy then goes where its `original` went."""
    held, stream = torch.zeros(len(labels), dtype=torch.bool), generator("holdout")
    classes = labels.argsort(stable=True).split(labels.bincount().tolist())
    for members in classes:
        different = members[original[members] == members]
        count = max(0, min(round(holdout * len(different)), len(different) - 1))
        held[different[torch.randperm(len(different), generator=stream)[:count]]] = True
    for members in classes:
        if len(members) and held[original[members]].all():  # all are copies of another class's
            held[original[members[0]]] = False
    return held[original]


def fingerprint(split: Split) -> str:
    """A hash of the pixels and labels, wherever and in whatever format they were kept."""
    parts = (tuple(split.pixels.shape), split.digest or digest(split.pixels), digest(split.labels))
    return hashlib.sha256(repr(parts).encode()).hexdigest()

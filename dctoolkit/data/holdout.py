"""A source's training split, cut into what a method sees and what is held out from it."""

import hashlib
from dataclasses import dataclass

import torch

from dctoolkit.data.split import Split
from dctoolkit.errors import DataError
from dctoolkit.images.store import Images, digest, measure
from dctoolkit.utils.seeding import generator


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    real: Images
    validation: Images
    fingerprint: str


def cut(split: Split, holdout: float, min_classes: int = 2) -> TrainingData:
    """Hold out a share of each class. The choice depends on no seed, so all runs share it."""
    if len(split.classes) < min_classes:
        raise DataError(f"the data has only one class, {split.classes[0]!r}; it needs two or more")
    held = torch.zeros(len(split.labels), dtype=torch.bool)
    if holdout:
        stream = generator("holdout")
        for members in split.labels.argsort(stable=True).split(split.labels.bincount().tolist()):
            count = min(round(holdout * len(members)), len(members) - 1)
            held[members[torch.randperm(len(members), generator=stream)[:count]]] = True
    rows, channels = torch.arange(len(held)), split.pixels.shape[1]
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


def fingerprint(split: Split) -> str:
    """A hash of the pixels and labels, wherever and in whatever format they were kept."""
    parts = (tuple(split.pixels.shape), split.digest or digest(split.pixels), digest(split.labels))
    return hashlib.sha256(repr(parts).encode()).hexdigest()

"""The result of compressing: a small torch `Dataset` that knows how it was made."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dctoolkit.codecs import sizing
from dctoolkit.codecs.lossy import Coded
from dctoolkit.images.store import Images, digest
from dctoolkit.labels.base import Labels
from dctoolkit.labels.hard import HardLabels
from dctoolkit.labels.teacher import Teacher, as_teacher
from dctoolkit.sets import budget, file
from dctoolkit.sets.crops import Crops, draw_crops
from dctoolkit.sets.dataset import ImageDataset
from dctoolkit.sets.metadata import Metadata
from dctoolkit.sets.transforms import Transform
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.checks import require_positive
from dctoolkit.utils.units import Shape, parse_bytes


@dataclass(eq=False, repr=False)
class CondensedSet(ImageDataset):
    """Items are (image, label): a float32 C×H×W image and a label, both as the source had them.

    Packed images are unpacked, so the length is `len(images) × factor²`.
    """

    images: Tensor
    """The stored uint8 images; decoded, where the file codes them."""
    labels: Tensor
    """The class number of each stored image."""
    metadata: Metadata
    labeller: Labels = field(default_factory=HardLabels)
    """What a student learns from: hard labels, a teacher, or cached or learned soft labels."""
    origin: Any = field(default=None, kw_only=True)
    """The Python data set that it was made from, for `evaluate`'s control. It is never saved."""
    _coded: tuple[Coded, str] | None = field(default=None, kw_only=True)
    """The coded images, and the digest of those that they decode to."""

    @classmethod
    def from_contents(cls, contents: file.Contents) -> Self:
        images, labels, metadata, labeller, coded = contents
        return cls(images, labels, metadata, labeller, _coded=coded and (coded, digest(images)))

    def __repr__(self) -> str:
        method, classes = self.metadata.method, len(self.classes)
        return f"<CondensedSet by {method}: {len(self)} images of {self.shape}, {classes} classes>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, like a file, leaves the real data behind."""
        return vars(self) | {"origin": None}

    @property
    def classes(self) -> tuple[str, ...]:
        return self.metadata.classes

    @property
    def shape(self) -> Shape:
        _, channels, height, width = self.images.shape
        return channels, height, width

    @property
    def nbytes(self) -> dict[str, int]:
        """The bytes of everything that a student learns from."""
        soft = sum(tensor.nbytes for tensor in self.labeller.tensors().values())
        teacher = soft if self.teacher else 0
        images, labels = self.images.nbytes, self.labels.nbytes
        if coded := self.contents.coded:
            images, labels = len(coded.data), 0 if self.labels.diff().ge(0).all() else labels
        return {"images": images, "labels": labels + soft - teacher, "teacher": teacher}

    @property
    def file_size(self) -> int:
        """The bytes that `save` writes."""
        return len(file.serialised(self.contents))

    @property
    def contents(self) -> file.Contents:
        """What `save` writes. Coded images that have since been edited are written raw."""
        coded = self._coded[0] if self._coded and self._coded[1] == digest(self.images) else None
        return file.Contents(self.images, self.labels, self.metadata, self.labeller, coded)

    @property
    def soft(self) -> bool:
        """Whether the labels say more than each image's class."""
        return self.labeller.soft

    @property
    def teacher(self) -> Teacher | None:
        """The network that labels each crop, if the set carries one."""
        return as_teacher(self.labeller)

    @property
    def student(self) -> Recipe:
        """The training that the set was made for."""
        return (self.labeller.student or Recipe()).with_default(self.metadata.augmentation)

    @cached_property
    def training_images(self) -> Images:
        """The unpacked images, served as normalised batches."""
        tiles = self.metadata.codec.read({"images": self.images})
        return Images(
            pixels=tiles,
            rows=torch.arange(len(tiles)),
            labels=self.labels.repeat_interleave(self.metadata.codec.tiles),
            num_classes=len(self.classes),
            space=self.metadata.normalisation,
            size=self.shape[1:],
        )

    def crops(self, epochs: int | None = None, *, seed: int = 0) -> Crops:
        """Every augmented crop of a training run with its label, for one pass of a `DataLoader`.

        `epochs` defaults to those stored, or else to the student recipe's. Stored crops repeat if
        more are asked for, and take no seed.
        """
        require_positive(epochs=epochs)
        epochs = epochs or self.labeller.epochs or max(1, round(self.student.epochs))
        table = draw_crops(
            min(epochs, self.labeller.epochs or epochs), len(self), self.student, seed
        )
        return Crops(data=self.training_images, epochs=epochs, table=table, labeller=self.labeller)

    def with_hard_labels(self) -> "CondensedSet":
        """The same images, without their teacher or stored labels."""
        return replace(self, labeller=HardLabels())

    def within(self, bytes: int | str) -> "CondensedSet":
        """The same images, coded so that the whole file takes at most `bytes`.

        A set that already fits stays as it is. Packed images are unpacked first. `compress` does
        better with the same budget, because it optimises the images through their codec.

        Example:
            >>> small.within("50kB").save("smaller.safetensors")
        """
        limit, data = parse_bytes(bytes), self.training_images
        if self.file_size <= limit:
            return self
        metadata = replace(self.metadata, factor=1, ipc=max(data.counts))
        blank = self.images[:1].expand(len(data), -1, -1, -1)
        contents = budget.trimmed(file.Contents(blank, data.labels, metadata, self.labeller), limit)
        codec = sizing.best_codec(data, limit / len(data))
        made = self.from_contents(budget.fitted(contents, codec, codec.tiles_of(data), limit))
        made.origin, made.transform = self.origin, self.transform
        made.target_transform = self.target_transform
        return made

    def normalise(self, images: Tensor) -> Tensor:
        """Standardise items, or real images like them, as the augmentation and teacher expect."""
        return self.metadata.normalisation.from_source(images)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file. An existing file is replaced whole or not at all."""
        file.write(Path(path).expanduser(), self.contents)


def load(
    path: str | os.PathLike[str],
    *,
    transform: Transform | None = None,
    target_transform: Callable[[Any], Any] | None = None,
) -> CondensedSet:
    """Open a file that `CondensedSet.save` or `dctoolkit compress` wrote.

    Args:
        path: The file.
        transform: Applied to each item's image, as in a torchvision data set.
        target_transform: Applied to each item's label.

    Example:
        >>> loader = DataLoader(dctoolkit.load("photos.safetensors"), batch_size=64, shuffle=True)
    """
    loaded = CondensedSet.from_contents(file.read(Path(path).expanduser()))
    loaded.transform, loaded.target_transform = transform, target_transform
    return loaded

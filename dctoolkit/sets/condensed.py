"""The result of compressing: a small torch `Dataset` that knows how it was made."""

import html
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from dctoolkit.data.split import Label
from dctoolkit.images import pictures
from dctoolkit.images.resample import enlarge
from dctoolkit.images.store import Images
from dctoolkit.labels.base import Labels
from dctoolkit.labels.crop_table import CropTable
from dctoolkit.labels.hard import HardLabels
from dctoolkit.labels.teacher import Teacher, as_teacher
from dctoolkit.sets import file
from dctoolkit.sets.crops import Crops
from dctoolkit.sets.metadata import Metadata
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.checks import require_positive
from dctoolkit.utils.progress import printable
from dctoolkit.utils.units import Shape

_GRID_CLASSES, _GRID_IMAGES, _GRID_HEIGHT = 20, 12, 56


@dataclass(eq=False, repr=False)
class CondensedSet(Dataset[tuple[Tensor, Label]]):
    """Items are (image, label): a float32 C×H×W image and a label, both as the source had them.

    Packed images are unpacked, so the length is `len(images) × factor²`.
    """

    images: Tensor
    """The stored uint8 images."""
    labels: Tensor
    """The class number of each stored image."""
    metadata: Metadata
    labeller: Labels = field(default_factory=HardLabels)
    """What a student learns from: hard labels, a teacher, or cached or learned soft labels."""
    origin: Any = field(default=None, kw_only=True)
    """The Python data set that it was made from, for `evaluate`'s control. It is never saved."""

    def __len__(self) -> int:
        return len(self.training_images)

    def __getitem__(self, index: int) -> tuple[Tensor, Label]:
        tiles = self.training_images
        pixels = enlarge(tiles.pixels[index][None].float(), tiles.size)[0]
        number, values = int(tiles.labels[index]), self.metadata.label_values
        return tiles.space.to_source(pixels), values[number] if values else number

    def __repr__(self) -> str:
        method, classes = self.metadata.method, len(self.classes)
        return f"<CondensedSet by {method}: {len(self)} images of {self.shape}, {classes} classes>"

    def _repr_html_(self) -> str:
        """The image grid that a notebook shows."""
        members = zip(self.classes[:_GRID_CLASSES], self.training_images.by_class, strict=False)
        rows = [
            f"<tr><th><bdi>{html.escape(printable(name))}</bdi></th><td style='text-align:left'>"
            f"<img alt='' src='{pictures.strip(self.pixels(own[:_GRID_IMAGES]), _GRID_HEIGHT)}'>"
            for name, own in members
            if len(own)
        ]
        return f"<table><caption>{html.escape(repr(self))}</caption>{''.join(rows)}</table>"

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
        labels = self.labels.nbytes + soft - teacher
        return {"images": self.images.nbytes, "labels": labels, "teacher": teacher}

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
        table = CropTable.draw(
            min(epochs, self.labeller.epochs or epochs), len(self), self.student, seed
        )
        return Crops(data=self.training_images, epochs=epochs, table=table, labeller=self.labeller)

    def with_hard_labels(self) -> "CondensedSet":
        """The same images, without their teacher or stored labels."""
        return replace(self, labeller=HardLabels())

    def pixels(self, indices: Tensor) -> Tensor:
        """These items as bytes, on the scale of the real images' bytes."""
        return self.metadata.real_space.quantise(self.training_images.take(indices))

    def normalise(self, images: Tensor) -> Tensor:
        """Standardise items, or real images like them, as the augmentation and teacher expect."""
        return self.metadata.normalisation.from_source(images)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file. An existing file is replaced whole or not at all."""
        contents = (self.images, self.labels, self.metadata, self.labeller)
        file.write(Path(path).expanduser(), contents)


def load(path: str | os.PathLike[str]) -> CondensedSet:
    """Open a file that `CondensedSet.save` or `dctoolkit compress` wrote."""
    return CondensedSet(*file.read(Path(path).expanduser()))

"""The result of compressing: a small torch `Dataset` that knows how it was made."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from dctoolkit import fileformat, packing
from dctoolkit.contract.method import Shape
from dctoolkit.data.images import Images
from dctoolkit.data.split import Label
from dctoolkit.metadata import Metadata
from dctoolkit.teacher import Teacher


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
    teacher: Teacher | None = None
    origin: Any = field(default=None, kw_only=True)
    """The Python data set that it was made from, for `evaluate`'s control. It is never saved."""

    def __len__(self) -> int:
        return len(self.training_images)

    def __getitem__(self, index: int) -> tuple[Tensor, Label]:
        tiles = self.training_images
        pixels = packing.enlarge(tiles.pixels[index][None].float(), tiles.size)[0]
        number, values = int(tiles.labels[index]), self.metadata.label_values
        return tiles.space.to_source(pixels), values[number] if values else number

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
        weights = self.teacher.weights().values() if self.teacher else ()
        teacher = sum(weight.nbytes for weight in weights)
        return {"images": self.images.nbytes, "labels": self.labels.nbytes, "teacher": teacher}

    @cached_property
    def training_images(self) -> Images:
        """The unpacked images, served as normalised batches."""
        tiles = packing.unpack(self.images, self.metadata.factor)
        return Images(
            pixels=tiles,
            rows=torch.arange(len(tiles)),
            labels=self.labels.repeat_interleave(self.metadata.factor**2),
            classes=len(self.classes),
            space=self.metadata.normalisation,
            size=self.shape[1:],
        )

    def normalise(self, images: Tensor) -> Tensor:
        """Standardise items, or real images like them, as the augmentation and teacher expect."""
        return self.metadata.normalisation.from_source(images)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file. An existing file is replaced whole or not at all."""
        contents = (self.images, self.labels, self.metadata, self.teacher)
        fileformat.write(Path(path).expanduser(), contents)


def load(path: str | os.PathLike[str]) -> CondensedSet:
    """Open a file that `CondensedSet.save` or `dctoolkit compress` wrote."""
    return CondensedSet(*fileformat.read(Path(path).expanduser()))

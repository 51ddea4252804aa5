"""A set as a torchvision data set, and as a notebook shows it."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from dctoolkit.data.split import Label
from dctoolkit.images import pictures
from dctoolkit.images.resample import enlarge
from dctoolkit.images.store import Images
from dctoolkit.sets.metadata import Metadata
from dctoolkit.sets.transforms import Transform, takes_pictures, without_to_tensor
from dctoolkit.utils.progress import printable

_GRID_CLASSES, _GRID_IMAGES, _GRID_HEIGHT = 20, 12, 56


class _Described:
    """What a subclass supplies. They are declared apart so as not to be fields of the base."""

    metadata: Metadata

    @cached_property
    def training_images(self) -> Images:
        raise NotImplementedError


@dataclass(kw_only=True, eq=False, repr=False)
class ImageDataset(_Described, Dataset[tuple[Any, Any]]):
    """The items of a subclass's `training_images`, which its `metadata` describes."""

    transform: Transform | None = None
    """Applied to each item's image. A pipeline that turns a PIL image into a tensor gets the
    PIL image, as in torchvision. Any other gets the float tensor that the item would have been."""
    target_transform: Callable[[Any], Any] | None = None
    """Applied to each item's label."""

    def __len__(self) -> int:
        return len(self.training_images)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        label = self._labels[int(self.training_images.labels[index])]
        transform = self.transform
        image = self._image(index) if transform is None else self._transformed(index, transform)
        return image, label if self.target_transform is None else self.target_transform(label)

    @property
    def targets(self) -> list[Label]:
        """Each item's label, before `target_transform`."""
        labels = self._labels
        return [labels[number] for number in self.training_images.labels.tolist()]

    @property
    def class_to_idx(self) -> dict[str, int]:
        """Each class's label; or its position, where the source's labels were text."""
        pairs = enumerate(zip(self.metadata.classes, self._labels, strict=True))
        return {name: label if isinstance(label, int) else n for n, (name, label) in pairs}

    def pixels(self, indices: Tensor) -> Tensor:
        """These items as bytes, on the scale of the real images' bytes."""
        return self.metadata.real_space.quantise(self.training_images.take(indices))

    @property
    def _labels(self) -> tuple[Label, ...] | range:
        return self.metadata.label_values or range(len(self.metadata.classes))

    def _image(self, index: int) -> Tensor:
        data = self.training_images
        pixels = data.pixels[data.rows[index]]
        return data.space.to_source(enlarge(pixels[None].float(), data.size)[0])

    def _picture(self, index: int) -> Any:
        return pictures.to_pil(self.pixels(torch.tensor([index]))[0])

    def _transformed(self, index: int, transform: Transform) -> Any:
        if self.training_images.shape[0] not in (1, 3):  # PIL would take a fourth for transparency
            return without_to_tensor(transform)(self._image(index))
        if vars(self).get("_tried", (None,))[0] is not transform:
            self._tried = transform, takes_pictures(transform, self._picture(0), self._image(0))
        return transform(self._picture(index) if self._tried[1] else self._image(index))

    def _repr_html_(self) -> str:
        names = self.metadata.classes[:_GRID_CLASSES]
        rows = [
            f"<tr><th><bdi>{html.escape(printable(name))}</bdi></th><td style='text-align:left'>"
            f"<img alt='' src='{pictures.strip(self.pixels(own[:_GRID_IMAGES]), _GRID_HEIGHT)}'>"
            for name, own in zip(names, self.training_images.by_class, strict=False)
            if len(own)
        ]
        return f"<table><caption>{html.escape(repr(self))}</caption>{''.join(rows)}</table>"

"""The random numbers of every crop of a training run, from which any one can be made again."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from dctoolkit.images.augment import FAMILIES, Augmentation
from dctoolkit.images.mixing import mix
from dctoolkit.images.store import Images
from dctoolkit.labels.base import View
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.hardware import send
from dctoolkit.utils.seeding import derive_seed

_MIXING, _FAMILY, _FIRST_DRAW = slice(0, 3), 3, 4


@dataclass(frozen=True, kw_only=True, eq=False)
class CropTable:
    """A row for each epoch and image. No crop depends on the batch that it is asked for in."""

    draws: Tensor
    """uint8: the mixing weight and the box's centre; the family; four numbers for each family."""
    partners: Tensor
    """int32: the image that it is mixed with, cropped as that one is in the same epoch."""
    recipe: Recipe

    SMALLEST_ROW: ClassVar[int] = 12
    """Bytes, over both tensors."""

    @staticmethod
    def width(augmentation: Augmentation) -> int:
        """The bytes in a row of `draws`."""
        return _FIRST_DRAW + 4 * (len(augmentation.families) if augmentation.chained else 1)

    @classmethod
    def draw(cls, epochs: int, images: int, recipe: Recipe, seed: int) -> Self:
        """`recipe` must name its augmentation."""
        assert recipe.augmentation is not None
        random = np.random.default_rng(derive_seed("crops", seed))
        draws = random.integers(
            256, size=(epochs, images, cls.width(recipe.augmentation)), dtype="u1"
        )
        alpha = recipe.mixing_alpha
        draws[..., 0] = random.beta(alpha, alpha, size=(epochs, images)) * 255.999
        partners = random.integers(images, size=(epochs, images), dtype="i4")
        return cls(
            draws=torch.from_numpy(draws), partners=torch.from_numpy(partners), recipe=recipe
        )

    @property
    def epochs(self) -> int:
        return len(self.draws)

    def view(self, data: Images, epochs: Tensor, indices: Tensor) -> View:
        """The crop of each of `indices`, in the epoch beside it. Later epochs repeat the table."""
        epochs = epochs % self.epochs
        crops = self._augmented(data, epochs, indices)
        if self.recipe.mixing == "none":
            return View(crops)
        partners, draws = (
            self.partners[epochs, indices].long(),
            self.draws[epochs, indices, _MIXING],
        )
        others = self._augmented(data, epochs, partners)
        crops, own = mix(self.recipe.mixing, crops, others, _uniform(draws))
        return View(crops, partners, own)

    def _augmented(self, data: Images, epochs: Tensor, indices: Tensor) -> Tensor:
        augmentation = self.recipe.augmentation
        assert augmentation is not None
        images, rows = data.take(indices), self.draws[epochs, indices]
        numbers = send(_uniform(rows[:, _FIRST_DRAW:]), images.device).split(4, 1)
        chosen = rows[:, _FAMILY].long() * len(augmentation.families) // 256
        for position, name in enumerate(augmentation.families):
            if augmentation.chained:
                images = FAMILIES[name](images, numbers[position])
            elif len(own := send((chosen == position).nonzero()[:, 0], images.device)):
                images[own] = FAMILIES[name](images[own], numbers[0][own])
        return images


def _uniform(draws: Tensor) -> Tensor:
    return (draws + 0.5) / 256

"""A whole training run as one torch `Dataset`, whatever form the set's labels take."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import Dataset

from dctoolkit.images.store import Images
from dctoolkit.labels.base import Labels, View
from dctoolkit.labels.crop_table import CropTable
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.seeding import generator

_LARGEST_TABLE, _POOL = 2**22, 2**16  # rows


@dataclass(frozen=True, eq=False)
class PooledCrops:
    """The crops of a run that is too long for a table with a row for each epoch and image.

    Each epoch and each image has a random key. Together they pick a row of a pool, and a partner.
    """

    pool: CropTable
    epoch_keys: Tensor
    image_keys: Tensor

    def view(self, data: Images, epochs: Tensor, indices: Tensor) -> View:
        partners = (self.epoch_keys[epochs] ^ self.image_keys[indices]) // _POOL % len(data)
        both, own = torch.cat([indices, partners]), torch.arange(len(indices))
        rows = (self.epoch_keys[epochs].repeat(2) ^ self.image_keys[both]) % _POOL
        paired = (own + len(own))[None]
        table = CropTable(draws=self.pool.draws[:, rows], partners=paired, recipe=self.pool.recipe)
        view = table.view(data.subset(both), torch.zeros_like(own), own)
        return view if view.partners is None else view._replace(partners=partners)


def draw_crops(epochs: int, images: int, recipe: Recipe, seed: int) -> CropTable | PooledCrops:
    """The random numbers of a run, in memory that does not grow with epochs × images."""
    if epochs * images <= _LARGEST_TABLE:
        return CropTable.draw(epochs, images, recipe, seed)
    keys = torch.randint(2**62, (epochs + images,), generator=generator("crop keys", seed))
    return PooledCrops(CropTable.draw(1, _POOL, recipe, seed), keys[:epochs], keys[epochs:])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Crops(Dataset[tuple[Tensor, Tensor]]):
    """Items are (crop, target): a normalised, augmented image, and a probability for each class.

    There is one for each image and epoch. An item is the same in any batch, order or worker.
    """

    data: Images
    epochs: int
    table: CropTable | PooledCrops
    labeller: Labels

    def __len__(self) -> int:
        return self.epochs * len(self.data)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, items: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        """A `DataLoader` asks for a whole batch here, so the teacher labels it in one pass."""
        rows = torch.tensor([range(len(self))[item] for item in items])
        epochs, indices = rows // len(self.data), rows % len(self.data)
        crops, targets = self.labeller.batch(self.data, epochs, indices, self.table.view)
        return list(zip(crops, targets, strict=True))

    @property
    def temperature(self) -> float:
        return self.labeller.temperature

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The student's loss. With hard labels it is the cross-entropy."""
        return self.labeller.loss(logits, targets)

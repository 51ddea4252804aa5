"""A whole training run as one torch `Dataset`, whatever form the set's labels take."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import Dataset

from dctoolkit.images.store import Images
from dctoolkit.labels.base import Labels
from dctoolkit.labels.crop_table import CropTable


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Crops(Dataset[tuple[Tensor, Tensor]]):
    """Items are (crop, target): a normalised, augmented image, and a probability for each class.

    There is one for each image and epoch. An item is the same in any batch, order or worker.
    """

    data: Images
    epochs: int
    table: CropTable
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

"""Loaders for one-shot strategies, such as DARTS."""

from dataclasses import dataclass

import torch
from nni.nas.evaluator.pytorch import DataLoader
from torch import Tensor
from torch.utils.data import Dataset

from dctoolkit import CondensedSet, Images, Recipe
from dctoolkit_nni.proxy import Location, Proxy

Item = tuple[Tensor, Tensor]


def one_shot_loaders(
    file: Location, validation: Location | None = None, *, batch: int = 64
) -> tuple[DataLoader, DataLoader]:
    """Augmented condensed images for the weights, and real validation images for the choices.

    Both are normalised and shuffled. The first repeats the set to about the second's length, since
    DARTS takes a batch of each in turn. Soft labels come as class probabilities.
    """
    proxy = Proxy.open(file, validation)
    repeats = max(1, round(len(proxy.validation) / len(proxy.condensed)))
    sets = _Condensed(proxy.condensed, repeats), _Real(proxy.validation)
    training, choosing = (DataLoader(data, batch_size=batch, shuffle=True) for data in sets)
    return training, choosing


@dataclass(frozen=True, eq=False)
class _Condensed(Dataset[Item]):
    condensed: CondensedSet
    repeats: int

    def __len__(self) -> int:
        return self.repeats * len(self.condensed)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, items: list[int]) -> list[Item]:
        made, indices = self.condensed, torch.tensor(items) % len(self.condensed)
        labels, epochs = made.labeller, torch.randint_like(indices, made.labeller.epochs or 1)
        recipe = Recipe(augmentation=made.metadata.augmentation)
        crops, targets = labels.batch(made.training_images, epochs, indices, recipe)
        # NNI's loss has no temperature, so the softening is undone.
        targets = (
            (targets.log() * labels.temperature).softmax(1) if labels.soft else targets.argmax(1)
        )
        return list(zip(crops, targets, strict=True))


@dataclass(frozen=True, eq=False)
class _Real(Dataset[Item]):
    images: Images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Item:
        return self.images.take(torch.tensor([index]))[0], self.images.labels[index]

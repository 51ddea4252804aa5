"""One trial: train a candidate, on the condensed set or on the real data, and score it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import nn

import dctoolkit
from dctoolkit import Augmentation, CondensedSet, DataError, Images, Recipe

Location = str | os.PathLike[str]

CONDENSED, EARLY_STOPPING = "condensed", "early stopping"
"""The two cheap stand-ins for training on the real data."""

FAILED = -1.0
"""The score of a candidate that crashes or diverges. NNI would rank a NaN first."""

REAL_RECIPE = Recipe(
    epochs=5,
    batch=64,
    optimiser="adamw",
    lr=0.003,
    weight_decay=0.01,
    schedule="triangle",
    augmentation=Augmentation(()),
)
"""Training on the real data, unless the caller gives their own."""

_STEPS, _BATCH, _LR = 300, 25, 0.001


def proxy_recipe(condensed: CondensedSet, steps: int = _STEPS) -> Recipe:
    """The real recipe in small batches, under the set's own augmentation.

    Adam, because one rate has to suit every candidate, with or without norm layers. At the real
    recipe's rate, those with a large last layer would not settle in so few steps, and rank too low.
    """
    recipe = replace(REAL_RECIPE, batch=_BATCH, lr=_LR, augmentation=None)
    return replace(recipe, epochs=steps / recipe.batches(len(condensed)))


def stopped_early(recipe: Recipe, condensed: int, real: int, real_recipe: Recipe) -> Recipe:
    """A proxy's whole short schedule, for as many images, on real ones that seldom repeat.

    That ranks better than the real recipe cut off, whose rate would still be rising.
    """
    batch = round(condensed / recipe.batches(condensed))  # a small set cannot fill its batches
    short = replace(recipe, batch=batch, augmentation=real_recipe.augmentation)
    epochs = recipe.steps(condensed) / short.batches(real)
    return replace(short, epochs=epochs, warmup=recipe.warmup * epochs / recipe.epochs)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A candidate that is built here has the same weights, whichever were built before it."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True, kw_only=True, eq=False)
class Proxy:
    condensed: CondensedSet
    validation: Images
    real: Images | None

    @classmethod
    def open(
        cls, file: Location, validation: Location | None, train: Location | None = None
    ) -> Self:
        for data in (file, validation, train):
            if not isinstance(data, str | os.PathLike | None):
                raise DataError(
                    f"data travels by path here, so save the {type(data).__name__} first"
                )
        condensed = dctoolkit.load(file)
        found = dctoolkit.held_out(condensed, validation, train=train)
        return cls(condensed=condensed, validation=found.validation, real=found.real)

    def real_images(self) -> Images:
        if self.real is None:
            name = self.condensed.metadata.source.name
            raise DataError(f"training on real data needs {name!r}; pass its path as train")
        return self.real

    def score(
        self,
        network: nn.Module,
        data: CondensedSet | Images,
        recipe: Recipe,
        seed: int,
        device: str | None,
    ) -> float:
        """Validation accuracy in percent, after training on `data`."""
        dctoolkit.fit(network, data, recipe, seed=seed, device=device)
        if not all(weight.isfinite().all() for weight in network.state_dict().values()):
            raise dctoolkit.DivergenceError("the weights reached NaN or infinity")
        return dctoolkit.accuracy(network, self.validation)

    def digest(self, file: Location) -> str:
        """Of the set and the validation images, which together decide every score."""
        images = self.validation
        total = hashlib.sha256(Path(file).expanduser().read_bytes())
        for rows in images.rows.split(1024):
            total.update(images.pixels[rows].numpy().tobytes())
        total.update(images.labels.numpy().tobytes())
        return total.hexdigest()

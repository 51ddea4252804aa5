"""The contract that every kind of label keeps, so that no caller asks which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dctoolkit.images.mixing import mix
from dctoolkit.images.store import Images
from dctoolkit.training.recipe import Recipe


class View(NamedTuple):
    """A batch of normalised, augmented images."""

    images: Tensor
    partners: Tensor | None = None
    """The index of the image that each was mixed with."""
    own: Tensor | None = None
    """(1 or batch, 1): how much of each is its own image."""

    def mixed(self, targets_of: Callable[[Tensor], Tensor], indices: Tensor) -> Tensor:
        """Targets that belong to whole images, mixed as the images were."""
        if self.partners is None or self.own is None:
            return targets_of(indices)
        return targets_of(self.partners).lerp(targets_of(indices), self.own)


Draw = Callable[[Images, Tensor, Tensor], View]
"""Augments the images at some indices, given each one's epoch and then the indices."""


class Labels(ABC):
    """What a student learns from. `CondensedSet.labeller` is one of these."""

    soft: ClassVar[bool] = True
    """Whether the targets say more than each image's class."""
    per_image: ClassVar[bool] = False
    """Whether each image has one soft label of its own, whatever its augmentation."""
    temperature: float
    student: Recipe | None
    """The training that the labels were made for, if they ask for any."""

    def batch(
        self, data: Images, epochs: Tensor, indices: Tensor, draw: Draw | Recipe
    ) -> tuple[Tensor, Tensor]:
        """Augment, then label.

        Args:
            data: The set's `training_images`, on any device.
            epochs: (batch,) The epoch that each image is asked for in.
            indices: (batch,) Positions in `data`.
            draw: A recipe that names its augmentation, which is then drawn from torch's global
                stream; or a function that augments.

        Returns:
            Normalised images, and (batch, classes) probabilities softened by `temperature`.
        """
        view = (
            _at_random(draw, data, indices)
            if isinstance(draw, Recipe)
            else draw(data, epochs, indices)
        )
        return view.images, self.targets(data, epochs, indices, view)

    @abstractmethod
    def targets(self, data: Images, epochs: Tensor, indices: Tensor, view: View) -> Tensor:
        """The class probabilities of a view of these images."""

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A student's loss on the targets of `batch`."""
        return soft_loss(logits, targets, self.temperature)

    @abstractmethod
    def for_control(self) -> "Labels | None":
        """The labels that random real images get in a fair comparison; None if there are none."""

    @abstractmethod
    def describe(self) -> str:
        """A few words for a summary."""

    def record(self) -> dict[str, Any]:
        """The entries that a file's header holds for these labels."""
        return {"student": self.student}

    def tensors(self) -> dict[str, Tensor]:
        """The tensors that a file holds for these labels, under their names there."""
        return {}

    def to(self, device: torch.device) -> "Labels":
        """The same labels, made on a device. These stay where they are."""
        return self

    @property
    def epochs(self) -> int | None:
        """How many epochs of crops there are, where that is fixed."""
        return None


def soft_loss(logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
    """KL divergence from softened targets, both (batch, classes).

    T² keeps the gradient's size at any temperature. For one-hot targets at temperature 1, this is
    the cross-entropy.
    """
    student = (logits / temperature).log_softmax(1)
    return F.kl_div(student, targets, reduction="batchmean") * temperature**2


def _at_random(recipe: Recipe, data: Images, indices: Tensor) -> View:
    """As the papers train: one augmentation family and one mixing weight for the whole batch."""
    assert recipe.augmentation is not None
    images = recipe.augmentation(data.take(indices))
    if recipe.mixing == "none":
        return View(images)
    weight = torch.distributions.Beta(recipe.mixing_alpha, recipe.mixing_alpha).sample((1,))
    draws = torch.cat([weight, torch.rand(2)])[None]
    images, own = mix(recipe.mixing, images, images.roll(1, 0), draws)
    return View(images, indices.roll(1, 0), own)

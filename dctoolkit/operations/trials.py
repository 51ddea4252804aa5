"""Train and score a network of the caller's own, as `evaluate` does with its networks."""

from dataclasses import replace

import torch
from torch import nn

from dctoolkit.augment import Augmentation
from dctoolkit.condensed import CondensedSet
from dctoolkit.data.images import Images
from dctoolkit.execution import training
from dctoolkit.execution.steps import Loops
from dctoolkit.hardware import choose_device
from dctoolkit.operations.judge import soft_on
from dctoolkit.operations.protocols import protocol_for
from dctoolkit.recipe import Recipe
from dctoolkit.seeding import private_state, reseed


def fit(
    network: nn.Module,
    data: CondensedSet | Images,
    recipe: Recipe | None = None,
    *,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> None:
    """Train in place on a set, under its own labels and augmentation, or on real images.

    A set's default recipe is the `quick` protocol's. Real images need a recipe, and are augmented
    only as it says. The network is left on the device, in eval mode.
    """
    target = choose_device(device)
    if isinstance(data, CondensedSet):
        recipe, soft = recipe or protocol_for("quick", data).recipe, soft_on(data, target)
        images, augmentation = data.training_images, data.metadata.augmentation
    elif recipe is None:
        raise TypeError("training on real images needs a recipe")
    else:
        images, augmentation, soft = data, Augmentation(()), None
    with private_state(target):
        reseed(target, "fit", seed)
        steps = Loops(seed=seed, name="fit", device=target)
        training.train(network.to(target), images.to(target), recipe, augmentation, steps, soft)


def accuracy(network: nn.Module, images: Images) -> float:
    """The percentage that a network gets right, on the device where it is."""
    images = replace(images, device=next(network.parameters()).device)
    return 100 * int(training.correct_by_class(network.eval(), images).sum()) / len(images)

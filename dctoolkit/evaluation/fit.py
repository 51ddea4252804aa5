"""Train and score a network of the caller's own, as `evaluate` does with its networks."""

from dataclasses import replace

import torch
from torch import nn

from dctoolkit.evaluation.protocols import protocol_for
from dctoolkit.images.augment import Augmentation
from dctoolkit.images.store import Images
from dctoolkit.labels.hard import HardLabels
from dctoolkit.runtime.steps import Loops
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.training import trainer
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.seeding import private_state, reseed


def fit(
    network: nn.Module,
    data: CondensedSet | Images,
    recipe: Recipe | None = None,
    *,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> None:
    """Train in place on a set, under its own labels and augmentation, or on real images.

    Args:
        network: Maps normalised (batch, channels, height, width) images to logits. It is left on
            the device, in eval mode.
        data: A set, or real `Images` such as `held_out` gives.
        recipe: For a set, the default is the `quick` protocol's. Real images need one, and are
            augmented only as it says.
        seed: For the batch order and the augmentation.
        device: `"cpu"`, `"cuda"` or `"mps"`; by default the fastest present.

    Example:
        >>> network = dctoolkit.build_network("resnet18", small.shape, len(small.classes))
        >>> dctoolkit.fit(network, small, dctoolkit.Recipe(epochs=100, batch=32))
    """
    target = choose_device(device)
    if isinstance(data, CondensedSet):
        recipe, labels = recipe or protocol_for("quick", data).recipe, data.labeller.to(target)
        images, augmentation = data.training_images, data.metadata.augmentation
    elif recipe is None:
        raise TypeError("training on real images needs a recipe")
    else:
        images, augmentation, labels = data, Augmentation(()), HardLabels()
    with private_state(target):
        reseed(target, "fit", seed)
        steps = Loops(seed=seed, name="fit", device=target)
        trainer.train(
            network.to(target), images.to(target), recipe.with_default(augmentation), labels, steps
        )


def accuracy(network: nn.Module, images: Images) -> float:
    """The percentage that a network gets right.

    Args:
        network: It is put in eval mode, and runs on the device where it is.
        images: Real images, such as `held_out` gives.

    Example:
        >>> dctoolkit.accuracy(network, dctoolkit.held_out(small, validation_dataset).validation)
    """
    images = replace(images, device=next(network.parameters()).device)
    return 100 * int(trainer.correct_by_class(network.eval(), images).sum()) / len(images)

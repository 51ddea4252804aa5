"""Find out from the images whether a mirror image or a colour change alters their class.

A kernel classifier on random convolutional features is fitted to half of a sample and tested on the
other half. A family is left out if adding its copies to the training half costs accuracy, as when
left and right arrows, or pale and dark stains, are different classes. Flipping is also left out if
mirrored images are mostly misread, as digits and text are.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dctoolkit.images.augment import PUBLISHED, Augmentation, colour
from dctoolkit.images.store import Images
from dctoolkit.networks.factory import build_network
from dctoolkit.networks.passes import embed
from dctoolkit.utils.seeding import reseed

_SAMPLE, _MOST_CLASSES, _SIDE = 1200, 20, 32
_RIDGE = 0.03
_SURE = 2.5  # standard errors of a paired difference
_LEAST_LOSS = 0.02
_MISREAD = 0.45  # of the accuracy above chance; digits lose about 0.6, shoes among clothes 0.3


@torch.no_grad()
def suitable_augmentation(real: Images) -> Augmentation:
    """The published families, less any that alters the classes. The seed plays no part."""
    if real.num_classes < 2 or not len(real):
        return Augmentation()
    reseed(real.device, "suitability")
    classes = torch.randperm(real.num_classes)[:_MOST_CLASSES].tolist()
    chosen = [real.choose(label, _SAMPLE // len(classes)) for label in classes]
    labels = torch.cat([torch.full_like(indices, n) for n, indices in enumerate(chosen)])
    size = [min(side, _SIDE) for side in real.size]
    images = torch.cat([_small(real, part, size) for part in torch.cat(chosen).split(32)])

    # No norm layers: they would hide brightness and contrast.
    channels, classes_seen = real.shape[0], len(classes)
    network = build_network("convnet:width=32,norm=none", (channels, size[0], size[1]), 2)
    plain, mirrored, tinted = (
        embed(network, x)
        for x in (images, images.flip(3), colour(images, torch.rand(len(images), 4)))
    )
    fit, check = slice(0, None, 2), slice(1, None, 2)

    def right(training: list[Tensor], *tested: Tensor) -> Tensor:
        features = torch.cat([view[fit] for view in training])
        targets = F.one_hot(labels[fit].repeat(len(training)), classes_seen) - 1 / classes_seen
        guesses = _kernel_ridge(features, targets, torch.cat([view[check] for view in tested]))
        return guesses.argmax(1).view(len(tested), -1) == labels[check]

    (before, in_mirror), unsuitable = right([plain], plain, mirrored), set()
    for name, changed in (("flip", mirrored), ("colour", tinted)):
        if _clearly_worse(before, right([plain, changed], plain)[0], _LEAST_LOSS):
            unsuitable.add(name)
    above_chance = float(before.float().mean()) - 1 / classes_seen
    if _clearly_worse(before, in_mirror, _MISREAD * above_chance):
        unsuitable.add("flip")
    return Augmentation(tuple(name for name in PUBLISHED if name not in unsuitable))


def _small(real: Images, indices: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(real.take(indices).cpu(), size, mode="area")


def _kernel_ridge(features: Tensor, targets: Tensor, queries: Tensor) -> Tensor:
    distances = torch.cdist(features, features).square()
    scale = distances.mean().clamp(min=1e-12)
    kernel = (-distances / scale).exp() + _RIDGE * torch.eye(len(features))
    weights = torch.linalg.solve(kernel, targets)
    return (-torch.cdist(queries, features).square() / scale).exp() @ weights


def _clearly_worse(before: Tensor, after: Tensor, margin: float) -> bool:
    """McNemar's test on two sets of right and wrong answers, with a least loss that matters."""
    lost, gained = int((before & ~after).sum()), int((after & ~before).sum())
    return lost - gained > max(_SURE * (lost + gained) ** 0.5, margin * len(before))

"""The one classifier trainer, for teachers, evaluation and architecture search."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dctoolkit.images.augment import Augmentation, cutmix, mixup
from dctoolkit.images.store import Images
from dctoolkit.labels.cached import StoredLabels
from dctoolkit.labels.teacher import Teacher, soft_loss
from dctoolkit.networks.passes import in_chunks, predict
from dctoolkit.runtime.steps import Step
from dctoolkit.runtime.workers import Workers
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.hardware import mixed_precision, send
from dctoolkit.utils.seeding import generator

_SCORING_VALUES = 2**22


def train(
    network: nn.Module,
    data: Images,
    recipe: Recipe,
    augmentation: Augmentation,
    steps: Callable[..., Iterator[Step]],
    soft: Teacher | StoredLabels | None = None,
    workers: Workers | None = None,
) -> None:
    """Train in place, and leave the network in eval mode. `soft` labels each augmented crop.

    With a `workers`, even of one, each batch is cut into shards that its workers share.
    """
    optimiser = _optimiser(network, recipe)
    augment = recipe.augmentation or augmentation
    criterion = partial(soft_loss, temperature=soft.temperature) if soft else F.cross_entropy
    seed = int(torch.randint(2**62, ()))

    @lru_cache(maxsize=1)
    def epoch(number: int) -> tuple[Tensor, ...]:
        """Batches of near equal size, so that no step rests on a handful of images."""
        order = torch.randperm(len(data), generator=generator(seed, number))
        return order.tensor_split(recipe.batches(len(data)))

    network.train()
    shared = DistributedDataParallel(network) if workers and workers.size > 1 else network
    for step in steps(recipe.steps(len(data)), network=network, optimiser=optimiser):
        number, position = divmod(step.index, recipe.batches(len(data)))
        indices = epoch(number)[position]
        if isinstance(soft, StoredLabels):
            images, targets = soft.take(data, torch.full_like(indices, number), indices)
        else:
            labels = send(data.labels[indices], data.device)
            images, targets = _mix(augment(data.take(indices)), labels, data.num_classes, recipe)
            targets = soft.label(images) if soft else targets
        if workers:
            loss = _backward_in_shards(shared, images, targets, workers)
        else:
            loss = _backward_in_chunks(network, images, targets, criterion)
        step.descend(optimiser, loss, recipe.lr_at(step.fraction))
    for buffer in network.eval().buffers():
        (workers or Workers()).broadcast_(buffer)


def _backward_in_chunks(
    network: nn.Module, images: Tensor, targets: Tensor, criterion: Callable[..., Tensor]
) -> Tensor:
    """Accumulate the batch's gradient, a piece at a time so that activations stay in the cache."""

    def backward(rows: slice) -> Tensor:
        if rows.start == 0:  # also after an attempt that ran out of memory
            network.zero_grad()
        x = images[rows]
        with mixed_precision(x.device):
            logits = network(x).float()
        loss = criterion(logits, targets[rows]) * (len(x) / len(images))
        loss.backward()
        return loss.detach()

    return torch.stack(in_chunks(backward, network, images)).sum()


def _backward_in_shards(
    network: nn.Module, images: Tensor, targets: Tensor, workers: Workers
) -> Tensor:
    """Accumulate the gradient of this worker's shards of the batch.

    A lone worker also cuts the batch in two, and keeps BatchNorm's running statistics from the
    first half alone. That is just what two workers do, so both train the very same network.
    """
    count = max(2, workers.size)
    if len(images) < count:
        images, targets = (torch.cat([x] * count)[:count] for x in (images, targets))
    shards = list(zip(images.tensor_split(count), targets.tensor_split(count), strict=True))
    total = images.new_zeros(())
    kept: list[Tensor] = []
    for x, y in workers.mine(shards):
        with mixed_precision(x.device):
            loss = F.cross_entropy(network(x).float(), y) * (len(x) / len(images))
        (loss * workers.size).backward()  # DistributedDataParallel averages over the workers
        total += loss.detach()
        kept = kept or [buffer.clone() for buffer in network.buffers()]
    for buffer, first in zip(network.buffers(), kept, strict=True):
        buffer.copy_(first)
    return workers.sum_(total)


@torch.no_grad()
def correct_by_class(network: nn.Module, data: Images) -> Tensor:
    """How many images of each class the network gets right."""
    channels, height, width = data.shape
    batches = torch.arange(len(data)).split(max(1, _SCORING_VALUES // (channels * height * width)))
    guesses = torch.cat([predict(network, data.take(batch)).argmax(1) for batch in batches]).cpu()
    return data.labels[guesses == data.labels].bincount(minlength=data.num_classes)


def _optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    weights, decay = network.parameters(), recipe.weight_decay
    if recipe.optimiser == "adamw":
        return torch.optim.AdamW(weights, recipe.lr, weight_decay=decay, foreach=True)
    return torch.optim.SGD(weights, recipe.lr, momentum=0.9, weight_decay=decay, foreach=True)


def _mix(images: Tensor, labels: Tensor, classes: int, recipe: Recipe) -> tuple[Tensor, Tensor]:
    if recipe.mixing == "none":
        return images, labels
    weight = float(torch.distributions.Beta(recipe.mixing_alpha, recipe.mixing_alpha).sample())
    images, own = (mixup if recipe.mixing == "mixup" else cutmix)(images, weight)
    targets = F.one_hot(labels, classes).float()
    return images, targets.roll(1, 0).lerp(targets, own)

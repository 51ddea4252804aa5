"""The one classifier trainer, for teachers, evaluation and architecture search."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor, nn

from dctoolkit.images.store import Images
from dctoolkit.networks.passes import in_chunks, predict
from dctoolkit.runtime.steps import Step
from dctoolkit.runtime.workers import Workers
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.hardware import mixed_precision
from dctoolkit.utils.seeding import generator

_SCORING_VALUES = 2**22
_CPU_SHARDS = 2

Loss = Callable[[Tensor, Tensor], Tensor]


class Supervision(Protocol):
    """What the trainer asks of `Labels`."""

    def batch(
        self, data: Images, epochs: Tensor, indices: Tensor, draw: Recipe
    ) -> tuple[Tensor, Tensor]: ...

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor: ...


def train(
    network: nn.Module,
    data: Images,
    recipe: Recipe,
    labels: Supervision,
    steps: Callable[..., Iterator[Step]],
    workers: Workers | None = None,
) -> None:
    """Train in place by a recipe that names its augmentation, and leave the network in eval mode.

    With `workers`, even one, each batch is cut into shards that they share.
    """
    optimiser = _optimiser(network, recipe)
    seed = int(torch.randint(2**62, ()))

    @lru_cache(maxsize=1)
    def epoch(number: int) -> tuple[Tensor, ...]:
        """Batches of near equal size, so that no step rests on a handful of images."""
        order = torch.randperm(len(data), generator=generator(seed, number))
        return order.tensor_split(recipe.batches(len(data)))

    network.train()
    for step in steps(recipe.steps(len(data)), network=network, optimiser=optimiser):
        number, position = divmod(step.index, recipe.batches(len(data)))
        indices = epoch(number)[position]
        images, targets = labels.batch(data, torch.full_like(indices, number), indices, recipe)
        if workers:
            loss = _backward_in_shards(network, images, targets, labels.loss, step, workers)
        else:
            loss = _backward_in_chunks(network, images, targets, labels.loss, len(images))
        step.descend(optimiser, loss, recipe.lr_at(step.fraction))
    for buffer in network.eval().buffers():
        (workers or Workers()).broadcast_(buffer)


def _backward_in_chunks(
    network: nn.Module, images: Tensor, targets: Tensor, criterion: Loss, batch: int
) -> Tensor:
    """Set the gradient for these images of a batch, in pieces whose activations stay in cache."""

    def backward(rows: slice) -> Tensor:
        if rows.start == 0:  # also after an attempt that ran out of memory
            network.zero_grad()
        x = images[rows]
        with mixed_precision(x.device):
            logits = network(x).float()
        loss = criterion(logits, targets[rows]) * (len(x) / batch)
        loss.backward()
        return loss.detach()

    return torch.stack(in_chunks(backward, network, images)).sum()


def _backward_in_shards(
    network: nn.Module,
    images: Tensor,
    targets: Tensor,
    criterion: Loss,
    step: Step,
    workers: Workers,
) -> Tensor:
    """Set the whole batch's gradient, of which this worker computes its own shards.

    On a CPU there are always two shards, and BatchNorm's running statistics come from the first.
    So any number of workers trains the very same network.
    """
    count = _CPU_SHARDS if images.device.type == "cpu" else workers.size
    if count == 1:
        return _backward_in_chunks(network, images, targets, criterion, len(images))
    if len(images) < count:
        images, targets = (torch.cat([x] * count)[:count] for x in (images, targets))
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    total = images.new_zeros(1 + sum(weight.numel() for weight in weights))
    total_loss, *sums = total.split([1, *(weight.numel() for weight in weights)])
    kept: list[Tensor] = []
    for x, y in step.share(
        zip(images.tensor_split(count), targets.tensor_split(count), strict=True)
    ):
        total_loss += _backward_in_chunks(network, x, y, criterion, len(images))
        for weight, flat in zip(weights, sums, strict=True):
            if weight.grad is not None:
                flat.view_as(weight).add_(weight.grad)
        kept = kept or [buffer.clone() for buffer in network.buffers()]
    for buffer, first in zip(network.buffers(), kept, strict=False):
        buffer.copy_(first)
    step.total(total)
    for weight, flat in zip(weights, sums, strict=True):
        weight.grad = torch.empty_like(weight).copy_(flat.view_as(weight))
    return total_loss[0].clone()


@torch.no_grad()
def predictions(network: nn.Module, data: Images) -> Tensor:
    """The class that the network gives each image, on the CPU."""
    channels, height, width = data.shape
    batches = torch.arange(len(data)).split(max(1, _SCORING_VALUES // (channels * height * width)))
    return torch.cat([predict(network, data.take(batch)).argmax(1) for batch in batches]).cpu()


def correct_by_class(network: nn.Module, data: Images) -> Tensor:
    """How many images of each class the network gets right."""
    return data.labels[predictions(network, data) == data.labels].bincount(
        minlength=data.num_classes
    )


def _optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    weights, decay = network.parameters(), recipe.weight_decay
    if recipe.optimiser == "adamw":
        return torch.optim.AdamW(weights, recipe.lr, weight_decay=decay, foreach=True)
    return torch.optim.SGD(weights, recipe.lr, recipe.momentum, weight_decay=decay, foreach=True)

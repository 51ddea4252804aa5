"""Classes that go through a network together: one on a CPU, and on an accelerator all that fit.

A group's images are (n, classes, channels, height, width), and its embeddings (n, classes, values).
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from dctoolkit import Run, Step, embed, within_memory


@dataclass(frozen=True)
class Group:
    classes: tuple[int, ...]
    labels: Tensor
    """The classes, on the device."""
    tiles: Tensor
    """(n, classes): where each class's tiles lie in the part."""


def groups_of(run: Run, real_batch: int) -> list[Group]:
    """Classes with equally many tiles, in groups that leave some for every worker."""
    alike = defaultdict(list)
    for label, count in run.counts.items():
        alike[count].append(label)
    groups = []
    for count, labels in alike.items():
        most = max(1, run.real.batch_limit // (real_batch + count))
        number = min(len(labels), max(run.loops.workers.size, math.ceil(len(labels) / most)))
        groups += [group_of(run, labels[first::number]) for first in range(number)]
    return groups


def group_of(run: Run, classes: Sequence[int]) -> Group:
    """A class with fewer tiles than the others repeats them."""
    starts, counts = torch.tensor([(run.classes[c].start, run.counts[c]) for c in classes]).T
    tiles = starts + torch.arange(int(counts.max()))[:, None] % counts
    return Group(tuple(classes), torch.tensor(classes, device=run.device), tiles.to(run.device))


def backward_by_group(
    run: Run,
    step: Step,
    groups: Sequence[Group],
    tiles: Tensor,
    loss_of: Callable[[Group, Tensor], Tensor],
) -> Tensor:
    """Set `tiles.grad` for the sum of each group's loss on its enlarged tiles, and return that sum.

    Workers share the groups out, and only one group's activations are held at a time.
    """

    def differentiate(group: Group) -> tuple[Tensor, Tensor]:
        own = tiles.detach().index_select(0, group.tiles.flatten()).requires_grad_()
        loss = loss_of(group, run.enlarge(own).unflatten(0, group.tiles.shape))
        return loss.detach(), torch.autograd.grad(loss, own)[0]

    sums = tiles.new_zeros(1 + tiles.numel())  # one tensor, so that workers meet once
    total, gradient = sums[0], sums[1:].view_as(tiles)
    for group in step.share(groups):
        loss, own = within_memory(partial(differentiate, group), run.device)
        total += loss
        gradient.index_add_(0, group.tiles.flatten(), own)
    step.total(sums)
    tiles.grad = gradient
    return total.clone()


def embed_group(network: nn.Module, images: Tensor) -> Tensor:
    return embed(network, images.flatten(0, 1)).unflatten(0, images.shape[:2])

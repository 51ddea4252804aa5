"""Choose real images that stand for their class: medoids to start from, and balanced batches."""

import time
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor, nn

from dctoolkit.images.store import Images
from dctoolkit.networks.factory import build_network
from dctoolkit.networks.passes import embed
from dctoolkit.runtime.steps import Step

_NETWORK = "convnet:width=32,side=64"  # untrained; it tells which real images are alike
_CHUNK = 128
_MEDOID_POOL = 1500
_FEWEST_PER_CLUSTER = 3
_MOST_CLUSTERS = 400  # k-means costs the square of this; a random choice that large covers well
_ITERATIONS = 20
_BALANCE_POOL = 5000  # grouping costs the square of this
_FEWEST_BATCHES = 16  # with fewer, an image would keep the same company too often

Batches = Callable[[int | tuple[int, ...], Step], Tensor]


@torch.no_grad()
def embed_within(
    real: Images, pool: Tensor, network: nn.Module, seconds: float, least: int = 1
) -> Tensor:
    """The embeddings, on the CPU, of a pool of indices into `real`.

    Once `seconds` have passed, it stops with those of the pool's first images, `least` or more.
    """
    deadline, chunks = time.monotonic() + seconds, []
    for indices in pool.split(_CHUNK):
        chunks.append(embed(network, real.take(indices)).cpu())
        if time.monotonic() > deadline and len(chunks) * _CHUNK >= least:
            break
    return torch.cat(chunks)


class Sampler:
    """Compares real images in one random network, and remembers the last that it embedded."""

    def __init__(self, real: Images) -> None:
        self.real = real
        self._known, self._features = torch.empty(0, dtype=torch.long), torch.empty(0)

    @cached_property
    def _network(self) -> nn.Module:
        return build_network(_NETWORK, self.real.shape, 1).to(self.real.device)

    def _embed(self, pool: Tensor, seconds: float) -> tuple[Tensor, Tensor]:
        """Those of a pool that there is time for, and their embeddings."""
        reused, new = torch.isin(self._known, pool), pool[~torch.isin(pool, self._known)]
        features = embed_within(self.real, new, self._network, seconds) if len(new) else None
        self._known, self._features = self._known[reused], self._features[reused]
        if features is not None:
            self._features = torch.cat([self._features, features]) if reused.any() else features
            self._known = torch.cat([self._known, new[: len(features)]])
        return self._known, self._features

    def medoids(self, pool: Tensor, count: int, seconds: float) -> Tensor:
        """The `count` of a shuffled pool that lie nearest to its k-means centres.

        Fewer are compared if `seconds` run out.
        """
        enough = _FEWEST_PER_CLUSTER * count
        if count > _MOST_CLUSTERS or seconds <= 0 or len(pool) < enough:
            return pool[:count]
        seen, features = self._embed(pool[: max(_MEDOID_POOL, 8 * count)], seconds)
        return seen[nearest_to_centres(features, count)] if len(seen) >= enough else pool[:count]

    def balanced(self, label: int, size: int, seconds: float) -> Tensor | None:
        """Rows of `size` indices; None if the class, or what `seconds` allow of it, is too small.

        The mean of such a batch strays less from the class's mean than a random batch's does, also
        in other networks than this one. So a small batch does the work of a larger one.
        """
        enough = _FEWEST_BATCHES * size
        if min(self.real.counts[label], _BALANCE_POOL) < enough or seconds <= 0:
            return None
        pool = self.real.choose(label, _BALANCE_POOL)
        seen, features = self._embed(pool, seconds / 2)  # the other half is for grouping
        return seen[balanced_groups(features, size)] if len(seen) >= enough else None

    def batches(self, labels: Sequence[int], size: int, seconds: float) -> Batches:
        """A function of a class, or a tuple of them, and a step. `seconds` go to balancing."""
        real = self.real
        rows = {label: self.balanced(label, size, seconds / len(labels)) for label in labels}

        @cache
        def source(classes: tuple[int, ...]) -> Callable[[int], Tensor]:
            tables = [table for label in classes if (table := rows[label]) is not None]
            if len(tables) == len(classes):
                turns = torch.arange(max(map(len, tables)))
                return real.cycler(torch.stack([table[turns % len(table)] for table in tables], 2))
            draw = real.sampler(classes, size)
            return lambda _: draw()

        def batch(label: int | tuple[int, ...], step: Step) -> Tensor:
            if isinstance(label, tuple):
                return source(label)(step.index)
            return source((label,))(step.index)[:, 0]

        return batch


def nearest_to_centres(features: Tensor, count: int) -> Tensor:
    """A different row number for each centre that k-means finds, from a greedy k-means++ start."""
    points = features - features.mean(0)
    lengths = points.square().sum(1)

    def distances(centres: Tensor) -> Tensor:
        squares = centres.square().sum(1, keepdim=True) + lengths
        return squares.addmm_(centres, points.T, alpha=-2).clamp_(min=1e-12)

    chosen = [int(torch.randint(len(points), ()))]
    gaps = distances(points[chosen])[0]
    while len(chosen) < count:
        tried = gaps.multinomial(2 + int(np.log(count)), replacement=True)
        after = distances(points[tried]).minimum(gaps)
        best = after.sum(1).argmin()
        chosen, gaps = [*chosen, int(tried[best])], after[best]
    centres = points[chosen]
    for _ in range(_ITERATIONS):
        owners = distances(centres).min(0).indices
        sizes = owners.bincount(minlength=count)[:, None]
        means = torch.zeros_like(centres).index_add_(0, owners, points) / sizes
        centres, before = means.where(sizes > 0, centres), centres
        if centres.equal(before):
            break
    nearest: list[int] = []
    for row in distances(centres):
        row[nearest] = torch.inf
        nearest.append(int(row.argmin()))
    return torch.tensor(nearest)


def balanced_groups(features: Tensor, size: int) -> Tensor:
    """Split row numbers into groups of `size` whose means lie near the mean of all.

    In each round every group takes one more row, by the assignment that best cancels the groups'
    errors so far.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    groups = len(features) // size
    features = features[: groups * size] - features.mean(0)
    rounds, left = [torch.arange(groups)], torch.arange(groups, len(features))
    products = features @ features.T
    errors = products[:groups].clone()  # each group's summed error, times each row
    for _ in range(size - 1):
        _, taken = linear_sum_assignment(errors[:, left].numpy())
        rounds.append(left[taken])
        errors += products[rounds[-1]]
        left = left[torch.isin(left, rounds[-1], invert=True)]
    return torch.stack(rounds, 1)

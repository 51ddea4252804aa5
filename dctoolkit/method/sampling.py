"""Choose real images that stand for their class: medoids to start from, and balanced batches."""

import time
import warnings

import torch
from torch import Tensor, nn

from dctoolkit.images.store import Images
from dctoolkit.networks.passes import embed

_CHUNK = 128
_MEDOID_POOL = 1500
_FEWEST_PER_CLUSTER = 3
_MOST_CLUSTERS = 400  # k-means costs the square of this; a random choice that large covers well
_BALANCE_POOL = 5000  # grouping costs the square of this
_FEWEST_BATCHES = 16  # with fewer, an image would keep the same company too often


@torch.no_grad()
def embed_within(real: Images, pool: Tensor, network: nn.Module, seconds: float) -> Tensor:
    """The embeddings, on the CPU, of a pool of indices; only of its first if `seconds` run out."""
    deadline, chunks = time.monotonic() + seconds, []
    for indices in pool.split(_CHUNK):
        chunks.append(embed(network, real.take(indices)).cpu())
        if time.monotonic() > deadline:
            break
    return torch.cat(chunks)


def medoids(real: Images, pool: Tensor, count: int, network: nn.Module, seconds: float) -> Tensor:
    """The `count` of a shuffled pool that lie nearest to its k-means centres.

    Fewer are compared if `seconds` run out.
    """
    # These take a second to import, and not every method needs them.
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    pool = pool[: max(_MEDOID_POOL, 8 * count)]
    if count > _MOST_CLUSTERS or seconds <= 0:
        return pool[:count]
    features = embed_within(real, pool, network, seconds)
    if len(features) < _FEWEST_PER_CLUSTER * count:
        return pool[:count]
    search = KMeans(count, n_init=1, max_iter=20, random_state=int(torch.randint(2**31, ())))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # copies of images
        centres = torch.from_numpy(search.fit(features.numpy()).cluster_centers_)
    _, nearest = linear_sum_assignment(torch.cdist(centres, features).numpy())
    return pool[nearest]


def balanced_batches(
    real: Images, label: int, size: int, network: nn.Module, seconds: float
) -> Tensor | None:
    """Rows of `size` indices; None if the class, or what `seconds` allow of it, is too small.

    The mean of such a batch strays less from the class's mean than a random batch's does, also in
    other networks than this one. So a small batch does the work of a larger one.
    """
    pool = real.choose(label, _BALANCE_POOL)
    if len(pool) < _FEWEST_BATCHES * size or seconds <= 0:
        return None
    features = embed_within(real, pool, network, seconds / 2)  # the other half is for grouping
    return (
        pool[balanced_groups(features, size)] if len(features) >= _FEWEST_BATCHES * size else None
    )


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

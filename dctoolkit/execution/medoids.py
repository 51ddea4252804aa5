"""Choose real images that cover a class: the ones nearest to k-means centres."""

import warnings

import torch
from torch import Tensor, nn

from dctoolkit.data.images import Images
from dctoolkit.execution.survey import survey

_POOL = 1500
_FEWEST_PER_CLUSTER = 3
_MOST_CLUSTERS = 400  # k-means costs the square of this; a random choice that large covers well


def medoids(real: Images, pool: Tensor, count: int, network: nn.Module, seconds: float) -> Tensor:
    """Choose `count` of a shuffled pool of indices. Fewer are compared if `seconds` run out."""
    # These take a second to import, and not every method needs them.
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    pool = pool[: max(_POOL, 8 * count)]
    if count > _MOST_CLUSTERS or seconds <= 0:
        return pool[:count]
    features = survey(real, pool, network, seconds)
    if len(features) < _FEWEST_PER_CLUSTER * count:
        return pool[:count]
    search = KMeans(count, n_init=1, max_iter=20, random_state=int(torch.randint(2**31, ())))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # copies of images
        centres = torch.from_numpy(search.fit(features.numpy()).cluster_centers_)
    _, nearest = linear_sum_assignment(torch.cdist(centres, features).numpy())
    return pool[nearest]

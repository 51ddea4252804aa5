"""Deal a class's images into batches that each resemble the whole class.

The mean of such a batch strays less from the class's mean than a random batch's does, also in
other networks than the one that dealt it. So a small batch does the work of a larger one.
"""

import torch
from torch import Tensor, nn

from dctoolkit.data.images import Images
from dctoolkit.execution.survey import survey

_POOL = 5000  # dealing costs the square of this
_FEWEST_BATCHES = 16  # with fewer, an image would keep the same company too often


def balanced_batches(
    real: Images, label: int, size: int, network: nn.Module, seconds: float
) -> Tensor | None:
    """Rows of `size` indices; None if the class, or what `seconds` allow of it, is too small."""
    pool = real.choose(label, _POOL)
    if len(pool) < _FEWEST_BATCHES * size or seconds <= 0:
        return None
    features = survey(real, pool, network, seconds / 2)  # the other half is for dealing
    return pool[deal(features, size)] if len(features) >= _FEWEST_BATCHES * size else None


def deal(features: Tensor, size: int) -> Tensor:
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

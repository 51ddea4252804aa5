"""Which size to try next, in a search that can afford only a few."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CLOSE = 1.25  # a size this near to one that failed is not worth another trial
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 16
_MARGIN, _LAST_MARGIN = 1.2, 2.0


class Point(NamedTuple):
    """The share of the whole data's accuracy that one size keeps."""

    size: int
    kept: float
    sure: float
    """That share, less an allowance for noise."""


def next_size(
    tried: Sequence[Point], random: Sequence[Point], share: float, largest: int, last: bool
) -> int | None:
    """None once the smallest size that keeps `share` is known well enough, or there is none.

    `random` is what random images keep, by their number. With the `last` trial still to find a size
    that is enough, it errs on the large side.
    """
    enough = min((point for point in tried if point.sure >= share), default=None)
    short = max((p for p in tried if p.sure < share and (not enough or p < enough)), default=None)
    if not short:
        return None
    if enough:
        if enough.size <= max(short.size + 1, _CLOSE * short.size):
            return None
        # Accuracy is near linear in the logarithm of the size.
        along = np.clip((share - short.sure) / (enough.sure - short.sure), 0.3, 0.7)
        size = round(short.size * (enough.size / short.size) ** along)
        return int(np.clip(size, short.size + 1, enough.size - 1))
    if short.size >= largest:
        return None
    # A set is worth some number of random images, and must grow as they would have to.
    needed, worth = _random_size(random, share), _random_size(random, short.sure)
    predicted = needed / worth * (_LAST_MARGIN if last else _MARGIN)
    # A method's curve may be much flatter than theirs, so each miss makes the next step bolder.
    growth = min(max(predicted, _LEAST_GROWTH ** len(tried)), _MOST_GROWTH)
    return min(largest, math.ceil(short.size * growth))


def near_miss(tried: Sequence[Point], share: float) -> int | None:
    """A size that is within noise of `share`, if none is enough and a larger one did no better.

    Time is then what the sets lack, and not images.
    """
    best = max(tried, key=lambda point: (point.sure, -point.size))
    close = best.sure < share <= best.kept + (best.kept - best.sure)
    return best.size if close and best.size < max(tried).size else None


def _random_size(random: Sequence[Point], share: float) -> float:
    points = sorted(random)
    rising = np.maximum.accumulate([point.sure for point in points])
    return float(np.exp(np.interp(share, rising, np.log([point.size for point in points]))))

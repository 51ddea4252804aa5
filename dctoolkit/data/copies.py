"""Find identical images."""

import hashlib
from collections import Counter

import torch
from torch import Tensor

from dctoolkit.images.store import Images


def first_copies(*groups: tuple[Tensor, Tensor]) -> Tensor:
    """For each image of some (pixels, rows), the position of the first one that equals it."""
    arrays = [(pixels.numpy(), rows.tolist()) for pixels, rows in groups]
    # One line tells most images apart, so the pixels of a large data set stay on disk.
    lines = [hash(a[row, 0, a.shape[2] // 2].tobytes()) for a, rows in arrays for row in rows]
    shared, seen, first = Counter(lines), dict[bytes, int](), list(range(len(lines)))
    for position, (array, row) in enumerate((a, row) for a, rows in arrays for row in rows):
        if shared[lines[position]] > 1:
            digest = hashlib.sha256(array[row].tobytes()).digest()
            first[position] = seen.setdefault(digest, position)
    return torch.tensor(first, dtype=torch.int64)


def found_in(images: Images, others: Images) -> Tensor:
    """Whether each of `images` is also among `others`."""
    first = first_copies((others.pixels, others.rows), (images.pixels, images.rows))
    return first[len(others) :] < len(others)

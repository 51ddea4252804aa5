"""Each of a set's images beside the real one that looks most like it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dctoolkit.images.store import Images

_SIDE = 32
_NEAR = 0.5  # of the usual distance from a real image to its own nearest
_REAL_QUERIES, _CHUNK_VALUES = 32, 2**23


@dataclass(frozen=True)
class Neighbours:
    nearest: Tensor
    """For each of the set's images, the index of a real one of its class."""
    closeness: Tensor
    """Their distance, where 1 is how far real images of that class usually lie from each other."""

    @property
    def near_copies(self) -> Tensor:
        return self.closeness < _NEAR


def find_neighbours(ours: Images, real: Images) -> Neighbours:
    """By thumbnails, no finer than the set's own pixels, apart from brightness and contrast."""
    size = [min(side, _SIDE) for side in ours.pixels.shape[2:]]
    nearest, closeness = torch.zeros(len(ours), dtype=torch.int64), torch.zeros(len(ours))
    for own, members in zip(ours.by_class, real.by_class, strict=True):
        if not len(own):
            continue
        theirs = _thumbnails(real, members, size)
        pairs = [torch.cdist(x, theirs).min(1) for x in _thumbnails(ours, own, size).split(512)]
        apart = torch.cdist(theirs[:: -(-len(theirs) // _REAL_QUERIES)], theirs)
        # An image is no neighbour of itself or of its copies. Unrelated ones lie about 1 apart.
        usual = apart.masked_fill(apart < 0.01, 1).amin(1).median()
        nearest[own] = members[torch.cat([pair.indices for pair in pairs])]
        closeness[own] = torch.cat([pair.values for pair in pairs]) / usual
    return Neighbours(nearest, closeness)


def _thumbnails(images: Images, indices: Tensor, size: list[int]) -> Tensor:
    chunks = images.rows[indices].split(max(1, _CHUNK_VALUES // images.pixels[0].numel()))
    small = [F.interpolate(images.pixels[rows].float(), size, mode="area") for rows in chunks]
    values = torch.cat(small).flatten(1)
    return F.normalize(values - values.mean(1, keepdim=True))

"""The description of the job that a method is given."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

from dctoolkit.codecs.base import Codec
from dctoolkit.codecs.tiles import Tiles
from dctoolkit.utils.units import Shape


@dataclass(frozen=True, kw_only=True)
class Task:
    """What is to be made. Stored images are numbered class by class, and a part lists numbers."""

    shape: Shape
    ipc: int
    real_counts: tuple[int, ...]
    """All are 0 in a run with no data."""
    names: tuple[str, ...] = ()
    codec: Codec = field(default_factory=Tiles)
    """How the images are stored."""
    device: str = "cpu"
    """The kind of device that the method runs on: `cpu`, `cuda` or `mps`."""
    seconds: float | None = None
    """The time budget that the user gave, if any."""
    bytes: int | None = None
    """The budget for the whole file, if any."""
    source_bytes: int | None = None
    """What was read: the real images' pixels, or their files if those are smaller."""

    @property
    def factor(self) -> int:
        """The tiles along each side of a stored image."""
        return math.isqrt(self.codec.tiles)

    @property
    def tile_size(self) -> tuple[int, int]:
        return self.codec.tile_size(self.shape[1:])

    @property
    def num_classes(self) -> int:
        return len(self.real_counts)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """Stored images for each class: `ipc`, unless the class has too few real ones."""
        if not any(self.real_counts):
            return (self.ipc,) * self.num_classes
        return tuple(min(self.ipc, real // self.codec.tiles) for real in self.real_counts)

    @cached_property
    def labels(self) -> tuple[int, ...]:
        """The class of each stored image."""
        return tuple(label for label, count in enumerate(self.counts) for _ in range(count))

    def whole(self) -> list[list[int]]:
        """One part that holds every image."""
        return [list(range(len(self.labels)))]

    def by_class(self, most: int | None = None) -> list[list[int]]:
        """One part for each class, or several where a class has more than `most` images."""
        classes = [list(range(*ends)) for ends in pairwise(accumulate(self.counts, initial=0))]
        return [part for images in classes for part in _cut(images, most or len(images))]

    def mixed(self, size: int, together: int = 1) -> list[list[int]]:
        """Near-equal parts of at most `size` images, taking `together` from each class in turn."""
        classes, starts = self.by_class(), range(0, max(self.counts), together)
        order = [i for start in starts for c in classes for i in c[start : start + together]]
        return _cut(order, size)


def _cut(images: list[int], most: int) -> list[list[int]]:
    parts = -(-len(images) // most)
    cuts = [len(images) * part // parts for part in range(parts + 1)]
    return [sorted(images[start:end]) for start, end in pairwise(cuts)]

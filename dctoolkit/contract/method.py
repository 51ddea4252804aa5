"""The method protocol, and the description of the job that a method is given."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from dctoolkit.execution.run import Run

Shape = tuple[int, int, int]
"""Channels, height and width."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """What is to be made. Stored images are numbered class by class, and a part lists numbers."""

    shape: Shape
    ipc: int
    factor: int
    real_counts: tuple[int, ...]
    """All are 0 in a run with no data."""
    names: tuple[str, ...] = ()

    @property
    def classes(self) -> int:
        return len(self.real_counts)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """Stored images for each class: `ipc`, unless the class has too few real ones."""
        if not any(self.real_counts):
            return (self.ipc,) * self.classes
        return tuple(min(self.ipc, real // self.factor**2) for real in self.real_counts)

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


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What stands in for the data in a run that has none. Pixels run from 0 to 1."""

    names: tuple[str, ...]
    size: tuple[int, int]
    """Used unless the user names one."""
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Method(Protocol):
    """A frozen, keyword-only dataclass whose fields are its options.

    Only `condense` is required. The core also looks for:

    - `split(task) -> list[list[int]]`: independent parts. The default is `task.whole()`.
    - `prepare(run) -> object`: shared work, done first. Every part sees the result as
      `run.prepared`. A `Teacher` returned here travels in the file and labels the images.
    - `choose_factor(task) -> int`: the packing when the user names none. The default is 1.
    - `outline() -> Outline | None`: for a method that, with these options, needs no data.
    - `presets`: a class-level mapping from preset name to option values. The fields' defaults are
      the `fast` preset.
    """

    def condense(self, run: "Run") -> "Tensor":
        """Return the part's normalised images, one for each of `run.labels`."""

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

    @property
    def classes(self) -> int:
        return len(self.real_counts)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """Stored images for each class: `ipc`, unless the class has too few real ones."""
        return tuple(min(self.ipc, real // self.factor**2) for real in self.real_counts)

    @cached_property
    def labels(self) -> tuple[int, ...]:
        """The class of each stored image."""
        return tuple(label for label, count in enumerate(self.counts) for _ in range(count))

    def whole(self) -> list[list[int]]:
        """One part that holds every image."""
        return [list(range(len(self.labels)))]

    def by_class(self) -> list[list[int]]:
        """One part for each class."""
        return [list(range(*ends)) for ends in pairwise(accumulate(self.counts, initial=0))]

    def mixed(self, size: int) -> list[list[int]]:
        """Near-equal parts of at most `size` images, each from as many classes as it can."""
        classes = self.by_class()
        order = [c[slot] for slot in range(max(self.counts)) for c in classes if slot < len(c)]
        parts = -(-len(order) // size)
        cuts = [len(order) * part // parts for part in range(parts + 1)]
        return [sorted(order[start:end]) for start, end in pairwise(cuts)]


class Method(Protocol):
    """A frozen, keyword-only dataclass whose fields are its options.

    Only `condense` is required. The core also looks for:

    - `split(task) -> list[list[int]]`: independent parts. The default is `task.whole()`.
    - `prepare(run) -> object`: shared work, done first. Every part sees the result as
      `run.prepared`. A `Teacher` returned here travels in the file and labels the images.
    - `choose_factor(task) -> int`: the packing when the user names none. The default is 1.
    - `presets`: a class-level mapping from preset name to option values. The fields' defaults are
      the `fast` preset.
    """

    def condense(self, run: "Run") -> "Tensor":
        """Return the part's normalised images, one for each of `run.labels`."""

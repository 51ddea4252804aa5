"""What a method is."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from dctoolkit.method.run import Run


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

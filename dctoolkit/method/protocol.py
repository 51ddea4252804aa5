"""What a method is, and what it is told and may return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from dctoolkit.method.run import Run
    from dctoolkit.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What stands in for the data in a run that has none. Pixels run from 0 to 1."""

    names: tuple[str, ...]
    size: tuple[int, int]
    """Used unless the user names one."""
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Preview:
    """What is known of a job before its images are decoded."""

    size: tuple[int, int]
    """The height and width that the user asked for, or else the images' own."""
    bytes: int | None = None
    """The budget for the file, if there is one."""
    factor: int | None = None
    """The packing, if the user named one."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """What `condense` returns when it has more to say than its images."""

    images: "Tensor"
    """One normalised image for each of `run.labels`."""
    soft_labels: "Tensor | None" = None
    """(images, classes): learned class probabilities."""
    student: "Recipe | None" = None
    """How to train on the set, such as a learned rate. Of several parts, the first decides."""
    backbone: str | None = None
    """The name of the pretrained network that the set is for. It is then judged by a probe."""
    chosen: "Tensor | None" = None
    """For a selection: the index in `run.real` of each image, so that the file can name them."""


class Method(Protocol):
    """A frozen, keyword-only dataclass whose fields are its options.

    Only `condense` is required. The core also looks for these, and calls them in this order:

    - `presets`: a class-level mapping from preset name to option values. The fields' defaults are
      the `fast` preset.
    - `claim(preview) -> str | None`: for a candidate for the default, why it suits this job.
    - `outline() -> Outline | None`: for a method that, with these options, needs no data.
    - `choose_size(native) -> (height, width) | None`: the image size when the user names none.
    - `choose_factor(task) -> int`: the packing when the user names none. The default is 1.
    - `label_bytes(task) -> int`: under a budget in bytes, what a teacher or soft labels will take.
    - `image_bytes(task, class_bytes) -> float`: the bytes wanted for each image, and so the count.
    - `tries_avif`: if true, small images get AVIF where it codes them clearly better than the DCT.
    - `resolve(task) -> Method`: this method with its unset options settled, or another method.
      What it returns is run, and recorded in the file.
    - `default_time(task) -> float | None`: the seconds to take when the user gives no budget.
    - `split(task) -> list[list[int]]`: independent parts. The default is `task.whole()`.
    - `prepare(run) -> object`: shared work, done first. Every part sees the result as
      `run.prepared`. A `Teacher` returned here travels in the file and labels the images.
    """

    def condense(self, run: "Run") -> "Tensor | Result":
        """Return the part's normalised images, one for each of `run.labels`."""

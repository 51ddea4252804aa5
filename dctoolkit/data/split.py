"""What every reader is asked for, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from dctoolkit.utils.progress import Progress

Label = int | str
Range = tuple[tuple[float, ...], tuple[float, ...]]
"""Each channel's value for byte 0, and for byte 255."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """Anything left as None follows from the data. Test data is asked to match the set."""

    size: tuple[int, int] | None = None
    range: Range | None = None
    skip_unreadable: bool = False
    ipc: int = 1
    """Only for refusing a job past the limits before its images are decoded."""
    progress: Progress = field(default_factory=lambda: Progress(shown=False))


@dataclass(frozen=True, kw_only=True)
class Split:
    """Decoded images: uint8, (count, channels, height, width)."""

    pixels: Tensor
    labels: Tensor
    classes: tuple[str, ...]
    values: tuple[Label, ...] | None = None
    """The source's own label for each class. Files have none: their labels are class numbers."""
    named: bool = True
    """False where the source has only numbers for labels, so that `classes` are just those."""
    range: Range | None = None
    """None is 0 to 1."""
    digest: str | None = None
    """Of the pixels, where a cache already knows it."""
    skipped: tuple[str, ...] = ()


Reader = Callable[[Request], Split]


@dataclass(frozen=True, kw_only=True)
class Source:
    """A data set whose splits are read only when they are needed."""

    name: str
    train: Reader
    test: Reader | None = None
    location: str | None = None
    """What opens it again: an absolute path or a built-in name. None for a Python object."""

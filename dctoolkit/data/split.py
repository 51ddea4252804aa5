"""What every reader is asked for, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from dctoolkit.data.options import ReadOptions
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
    min_classes: int = 2
    """Data with fewer is refused. A replay memory, which may meet one class alone, passes 1."""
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
    keys: tuple[str, ...] | None = None


Reader = Callable[[Request], Split]


@dataclass(frozen=True, kw_only=True)
class Source:
    """A data set whose splits are read only when they are needed."""

    name: str
    train: Reader
    test: Reader | None = None
    location: str | None = None
    """What opens it again: an absolute path or a built-in name. None for a Python object."""
    options: ReadOptions = field(default_factory=ReadOptions)
    sizes: Callable[[], tuple[tuple[int, int], bool]] = lambda: ((32, 32), True)

    def native_size(self) -> tuple[int, int]:
        """The training images' typical height and width, from a sample's headers."""
        return self.sizes()[0]

    @property
    def keeps_size(self) -> bool:
        """Whether the images are arrays of one size, which someone prepared for a network."""
        return self.sizes()[1]

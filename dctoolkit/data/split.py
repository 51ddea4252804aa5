"""What every reader is asked for, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from dctoolkit.data.options import ReadOptions
from dctoolkit.data.scale import PixelRules
from dctoolkit.errors import DataError
from dctoolkit.utils import limits
from dctoolkit.utils.progress import Progress

Label = int | str
Size = tuple[int, int]
"""Height and width."""
Range = tuple[tuple[float, ...], tuple[float, ...]]
"""Each channel's value for byte 0, and for byte 255."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """Anything left as None follows from the data. Test data is asked to match the set."""

    size: Size | None = None
    range: Range | None = None
    rules: PixelRules | None = None
    skip_unreadable: bool = False
    """From `ReadOptions`, or from a set's record."""
    ipc: int = 1
    """Only for refusing a job past the limits before its images are decoded."""
    min_classes: int = 2
    """Data with fewer is refused. A replay memory, which may meet one class alone, passes 1."""
    progress: Progress = field(default_factory=lambda: Progress(shown=False))

    def check_classes(self, classes: Sequence[str], image_bytes: int) -> None:
        if len(classes) < self.min_classes:
            raise DataError(f"the data has only one class, {classes[0]!r}; it needs two or more")
        limits.check_set(len(classes), self.ipc, image_bytes)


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
    rules: PixelRules = field(default_factory=PixelRules)
    digest: str | None = None
    """Of the pixels, where a cache already knows it."""
    copies: Mapping[int, int] | None = None
    """Likewise: the first row that equals each repeated one. It saves touching every image."""
    skipped: tuple[str, ...] = ()
    keys: Sequence[str] | None = None
    """Each image's file name within the source. With None, its position names it."""
    disk_bytes: int | None = None

    def names(self, rows: Sequence[int]) -> list[str]:
        return [self.keys[row] if self.keys else str(row) for row in rows]


@dataclass(frozen=True)
class Reader:
    """One split of a source. Calling it decodes the images."""

    read: Callable[[Request], Split]
    measure: Callable[[], tuple[Size, bool]]
    """Finds the images' typical size, and whether they are arrays that all have it."""
    name: str = ""
    """Where the split lies within its source."""

    def __call__(self, request: Request) -> Split:
        return self.read(request)

    @cached_property
    def measured(self) -> tuple[Size, bool]:
        return self.measure()


@dataclass(frozen=True, kw_only=True)
class Source:
    """A data set whose splits are read only when they are needed."""

    train: Reader
    test: Reader | None = None
    notes: tuple[str, ...] = ()
    """Sentences for the summary: what was chosen, and what was passed over."""
    name: str = ""
    location: str | None = None
    """What opens it again: an absolute path or a built-in name. None for a Python object."""
    options: ReadOptions = field(default_factory=ReadOptions)

    def native_size(self) -> Size:
        """The training images' typical height and width, from the headers of a sample."""
        return self.train.measured[0]

    @property
    def keeps_size(self) -> bool:
        """Whether the images are arrays of one size, which someone prepared for a network."""
        return self.train.measured[1]

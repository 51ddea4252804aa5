"""What a set's file says about the real data that it was made from."""

import math
import re
from dataclasses import dataclass, replace

from dctoolkit.data.options import ReadOptions
from dctoolkit.data.scale import PixelRules


@dataclass(frozen=True, kw_only=True)
class SourceRecord:
    """The real data that a set was made from. The defaults are those of release 0.2."""

    name: str
    built_in: bool
    """Whether `name` is one of the sets known by name, and not a file's or a class's."""
    fingerprint: str
    images: int
    """How many the method could see. With 0, the set stands for no one source."""
    has_test: bool
    """Whether it came with a held-out split of its own."""
    holdout: float
    named_classes: bool
    skipped: tuple[str, ...]
    reading: int = 1
    """The version of the rules by which images were listed, decoded and held out."""
    size: tuple[int, ...] = ()
    """The height and width that they were read at. Empty for the set's own."""
    disk_bytes: int | None = None
    """Of the files of the images that the method could see."""
    levels: tuple[float, ...] = ()
    brightest: int = 255
    background: int = 255
    """These three are the `PixelRules`."""
    label_column: str | None = None
    image_column: str | None = None
    split_column: str | None = None
    """Where the user named them."""

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.fingerprint) or not 0 <= self.holdout < 1:
            raise ValueError("the source's fingerprint or holdout is malformed")
        low, high = self.levels or (0, 1)
        if not (-math.inf < low < high < math.inf and 0 < self.brightest < 256):
            raise ValueError("the source's scale is malformed")
        if len(self.size) not in (0, 2) or not 0 <= self.background < 256:
            raise ValueError("the source's size or background is malformed")

    @property
    def rules(self) -> PixelRules:
        return PixelRules(
            version=self.reading,
            levels=self.levels,
            brightest=self.brightest,
            background=self.background,
        )

    def options(self, given: ReadOptions) -> ReadOptions:
        """What reads the source again as it was read for the set."""
        return replace(
            given,
            label_column=self.label_column,
            image_column=self.image_column,
            split_column=self.split_column,
        )

"""One mapping from a data set's values to bytes, chosen from all of its images together."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dctoolkit.errors import DataError

VERSION = 2
FAINT = 16
"""Bytes that never pass this are masks or counts, and would look black."""
_SAMPLE = 64


@dataclass(frozen=True, kw_only=True)
class PixelRules:
    """How images become bytes. A set records them, so that its test images are treated alike."""

    version: int = VERSION
    """1 is release 0.2: it scaled nothing to the data, and cropped even the longest images."""
    levels: tuple[float, ...] = ()
    """What bytes 0 and 255 stand for in images of more than 8 bits. Empty until one is met."""
    brightest: int = 255
    """What byte 255 stands for in 8-bit images."""
    background: int = 255
    """The grey that transparency is laid over."""


@dataclass
class Survey:
    """What reading has learnt about the values. Surveys of parts add up to that of the whole."""

    deep: set[float] = field(default_factory=set)
    """A sample of the values in images of more than 8 bits, with their extremes."""
    whole_numbers: bool = True
    brightest: int = 0
    patterned: bool = False
    """Whether any faint 8-bit image is more than one flat colour."""
    cutouts: set[int] = field(default_factory=set)
    """The backgrounds, 0 or 255, on which some transparent image would vanish."""

    def see_deep(self, values: NDArray[Any]) -> None:
        """Note one image, or one batch of them."""
        self.whole_numbers &= values.dtype.kind != "f"
        flat = values.ravel()
        distinct = np.unique(flat[:: 1 + flat.size // 2**13 * 2])
        sample = distinct[:: 1 + len(distinct) // _SAMPLE].tolist()
        self._add({*sample, float(flat.min()), float(flat.max())})

    def see_bytes(self, pixels: NDArray[Any]) -> None:
        """Note 8-bit images, whose last two axes are height and width."""
        self.brightest = max(self.brightest, int(pixels.max()))
        self.patterned = self.patterned or bool(np.ptp(pixels, axis=(-2, -1)).any())

    def update(self, other: Self) -> None:
        self._add(other.deep)
        self.whole_numbers &= other.whole_numbers
        self.brightest = max(self.brightest, other.brightest)
        self.patterned |= other.patterned
        self.cutouts |= other.cutouts

    def _add(self, values: set[float]) -> None:
        self.deep |= values
        if len(self.deep) > 2**18:
            ordered = sorted(self.deep)
            self.deep = {*ordered[::4], ordered[-1]}

    def rules(self, given: PixelRules | None) -> PixelRules:
        """Rules that suit the values; or a set's own, once the values are seen to suit them."""
        if given is None:
            return PixelRules(
                levels=self._levels(),
                brightest=self.brightest if self.patterned and self.brightest <= FAINT else 255,
                background=128 if len(self.cutouts) == 2 else 0 if 255 in self.cutouts else 255,
            )
        if given.version == 1 or not self.deep:
            return given
        if not given.levels:
            return replace(given, levels=self._levels())
        (start, end), (low, high) = given.levels, self._bulk()
        if low < 2 * start - end or high > 2 * end - start or 0 < high - low < (end - start) / 15:
            raise other_scale(low, high, start, end)
        return given

    def _levels(self) -> tuple[float, ...]:
        """The range of the fewest bits that hold the values if they fill it, or else their own."""
        if not self.deep:
            return ()
        self.refuse_outliers()
        low, high = min(self.deep), max(self.deep)
        top = 2 ** max(1, int(high).bit_length()) - 1 if self.whole_numbers else 1
        if low >= 0 and high <= top and (high - low >= top / 2 or high == low):
            return 0.0, float(top)
        return float(low), float(high if high > low else low + 1)

    def refuse_outliers(self) -> None:
        """Refuse values of which a few, such as a no-data marker, would take all of the scale."""
        least, most, (low, high) = min(self.deep), max(self.deep), self._bulk()
        if high - low < (most - least) / 16:
            outlier = least if low - least > most - high else most
            raise DataError(
                f"the images would come out blank: nearly all values lie from {low:.4g} to "
                f"{high:.4g}, but some are {outlier:g}; replace or clip those"
            )

    def _bulk(self) -> tuple[float, float]:
        """The range without its rarest ends. A marker counts once, however many pixels hold it."""
        ordered = sorted(self.deep)
        trim = 1 + len(ordered) // 500 if len(ordered) >= 8 else 0
        return ordered[trim], ordered[-1 - trim]


def other_scale(low: float, high: float, start: float, end: float) -> DataError:
    return DataError(
        f"these images run from {low:.4g} to {high:.4g} but the set's run from "
        f"{start:.4g} to {end:.4g}; give both the same transform"
    )


def to_bytes(values: NDArray[Any], low: Any, high: Any) -> NDArray[np.uint8]:
    return ((values - low) / (high - low) * 255).round().clip(0, 255).astype(np.uint8)

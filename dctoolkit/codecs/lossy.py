"""What the codecs that meet a number of bytes share: their record, and the search for a size."""

import math
import struct
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from dctoolkit.codecs.base import Codec, Size
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.images.store import Images
from dctoolkit.utils import limits

PIECE_VALUES = 2**24
"""Images are coded in pieces of at most this many values, which bounds the memory that it takes."""
MOST_RATIO = 2048
"""Past the first piece, a file must hold a byte for every so many values that it decodes to."""
_TRIES = 24


@dataclass(frozen=True, kw_only=True)
class Coding:
    """What a file's header says of its coded images."""

    codec: str
    shape: tuple[int, ...]
    """The count, channels, height and width of the decoded images."""
    tile: tuple[int, ...]
    """The height and width that they are coded at."""
    step: float
    """What the coded values are multiplied by."""

    def __post_init__(self) -> None:
        if len(self.shape) != 4 or len(self.tile) != 2 or min(self.shape + self.tile) < 1:
            raise ValueError("its coded images need a count, channels, a height and a width")
        limits.check_size((self.shape[2], self.shape[3]), self.shape[0])
        enlarged = all(a <= b for a, b in zip(self.tile, self.shape[2:], strict=True))
        if self.shape[1] > limits.MAX_CHANNELS or not enlarged or not 0 < self.step < 1e9:
            raise ValueError("the channels, tile or step of its coded images are out of range")

    @property
    def piece(self) -> int:
        """The images in each piece but the last."""
        return PIECE_VALUES // math.prod(self.shape[1:])

    @property
    def least_bytes(self) -> int:
        return (math.prod(self.shape) - PIECE_VALUES) // MOST_RATIO


class Coded(NamedTuple):
    """Images as a file holds them."""

    coding: Coding
    data: bytes

    @classmethod
    def joined(cls, coding: Coding, pieces: Iterable[bytes]) -> Self:
        data = b"".join(struct.pack("<I", len(piece)) + piece for piece in pieces)
        return cls(coding, data.ljust(coding.least_bytes, b"\0"))

    def pieces(self) -> Iterator[tuple[bytes, int]]:
        """Each piece, and the images in it. Raises ValueError if one is cut short."""
        total, most, start = self.coding.shape[0], self.coding.piece, 0
        for first in range(0, total, most):
            end = start + 4 + int.from_bytes(self.data[start : start + 4], "little")
            if end > len(self.data):
                raise ValueError("its coded images are cut short")
            yield self.data[start + 4 : end], min(most, total - first)
            start = end


@dataclass(frozen=True, kw_only=True)
class Lossy(Codec):
    """A codec whose `decode` shows a method the loss that its images will suffer."""

    name: ClassVar[str]
    least_bytes: ClassVar[int]
    """For each image, below which little of it is left."""

    space: ValueSpace
    image_bytes: float
    """What a tile may take, on average."""

    def tiles_of(self, images: Images) -> Tensor:
        """These images as uint8 tiles, on the CPU."""
        chunks = torch.arange(len(images)).split(PIECE_VALUES // math.prod(images.shape))
        return torch.cat([self.space.quantise(self.encode(images.take(c))).cpu() for c in chunks])

    @abstractmethod
    def calibrated(self, pixels: Tensor) -> Self:
        """This codec, with the quantiser that brings uint8 tiles like these to `image_bytes`."""

    @abstractmethod
    def write(self, pixels: Tensor, size: Size, budget: int) -> Coded:
        """uint8 tiles, in all or nearly all of `budget` bytes, for training images of `size`.

        It is far less only at the finest quantiser, and more only if the coarsest does not fit.
        """

    @classmethod
    @abstractmethod
    def read(cls, piece: bytes, count: int, coding: Coding) -> Tensor:
        """The uint8 images in one piece. Raises ValueError if it does not hold just those."""

    @abstractmethod
    def seconds(self, values: int) -> float:
        """About how long one core takes to `write` and `read` tiles of so many values."""


def search(
    code: Callable[[float], Coded],
    budget: float,
    start: float,
    limits: tuple[float, float],
    enough: float,
) -> Coded:
    """The largest result of `code` within the budget, or the first to fill the share `enough`.

    Its argument lies within `limits`, and adding 1 to that should about double the size.
    """
    target, (low, high) = math.log2(budget * (1 + enough) / 2), limits
    knob, tried = min(max(start, low), high), list[tuple[float, Coded]]()
    for _ in range(_TRIES):
        tried.append((knob, coded := code(knob)))
        size = len(coded.data)
        if enough * budget <= size <= budget or knob == limits[size <= budget]:
            break
        low, high = (knob, high) if size <= budget else (low, knob)
        slope = 1.0
        if len(tried) > 1 and knob != tried[-2][0]:
            slope = math.log2(size / len(tried[-2][1].data)) / (knob - tried[-2][0])
        knob = min(max(knob + (target - math.log2(size)) / max(slope, 0.2), low), high)
        if any(knob == other for other, _ in tried):
            knob = (low + high) / 2
    results = sorted((coded for _, coded in tried), key=lambda coded: len(coded.data))
    return next((c for c in reversed(results) if len(c.data) <= budget), results[0])

"""Coded images that can be dropped from a set, and added to it, with no further loss."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dctoolkit.codecs import dct, sizing
from dctoolkit.codecs.dct import Dct
from dctoolkit.codecs.decoders import decoded
from dctoolkit.codecs.lossy import Coded, Coding
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.labels.hard import HardLabels
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.file import Contents
from dctoolkit.sets.metadata import Metadata
from dctoolkit.utils.units import Shape

_SAMPLE_VALUES = 2**20


@dataclass(frozen=True)
class Quantiser:
    """The DCT codec at one fixed step, for a set that changes over time, such as a replay memory.

    Images are rounded to int16 *codes* of their own shape once. Storing codes loses nothing more.

    Example:
        >>> quantiser = Quantiser.for_budget(images, small.metadata.normalisation, 30_000)
        >>> coded = quantiser.write(quantiser.encode(images), labels, small.metadata)
        >>> half = quantiser.write(quantiser.read(coded)[::2], labels[::2], small.metadata)
    """

    space: ValueSpace
    step: float

    @staticmethod
    def suits(shape: Shape) -> bool:
        """Whether `compress` can code images of this shape in the same way."""
        return not sizing.is_photograph(shape)

    @classmethod
    def for_budget(
        cls, images: Tensor, space: ValueSpace, class_bytes: float, available: float = torch.inf
    ) -> Self:
        """The step that makes the most of `class_bytes`, for `available` images like these."""
        _, channels, height, width = images.shape
        each = sizing.image_bytes((channels, height, width), class_bytes)
        sample = images[:: images.numel() // _SAMPLE_VALUES + 1]
        # A few images are repeated, or the coder's tables would pass for their cost.
        sample = sample.repeat(-(-_SAMPLE_VALUES // 4 // sample.numel()), 1, 1, 1)
        codec = Dct(space=space, image_bytes=max(each, class_bytes / available))
        return cls(space, codec.calibrated(space.quantise(space.from_source(sample))).step)

    def encode(self, images: Tensor) -> Tensor:
        """From (count, channels, height, width) images in the source's values to codes."""
        return dct.quantised(self.space.quantise(self.space.from_source(images)), self.step)

    def decode(self, codes: Tensor) -> Tensor:
        """The images that a set of these codes holds, in the source's values."""
        return self.space.to_source(dct.dequantised(codes, self.step))

    def write(self, codes: Tensor, labels: Tensor, metadata: Metadata) -> CondensedSet:
        """An ordinary coded set. `metadata` must have this quantiser's normalisation."""
        shape = tuple(codes.shape)
        coding = Coding(codec=Dct.name, shape=shape, tile=shape[2:], step=self.step)
        coded = Coded.joined(coding, map(dct.packed, codes.split(coding.piece)))
        contents = Contents(decoded(coded), labels, metadata, HardLabels(), coded)
        return CondensedSet.from_contents(contents)

    def read(self, made: CondensedSet) -> Tensor:
        """The codes of a set's stored images: for one that `write` made, those that it was given.

        A set that was coded at a step near this one keeps its own, apart from the largest.
        """
        coded, space = made.contents.coded, made.metadata.normalisation
        alike = (space.low, space.high) == (self.space.low, self.space.high)
        if not (coded and coded.coding.codec == Dct.name and alike):
            return self.encode(space.to_source(made.images))
        codes = torch.cat([dct.unpacked(*piece, coded.coding) for piece in coded.pieces()])
        return (codes * (coded.coding.step / self.step)).round().short()

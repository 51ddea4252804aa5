"""Coded images that can be dropped from a set, and added to it, with no further loss."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dctoolkit.codecs import entropy, sizing
from dctoolkit.codecs.dct import Dct, transform
from dctoolkit.codecs.decoders import decoded
from dctoolkit.codecs.lossy import Coded, Coding
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.labels.hard import HardLabels
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.file import Contents
from dctoolkit.sets.metadata import Metadata

_GREY, _ROUND_UP = 128, 0.4  # as in `Dct`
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
        levels = self.space.quantise(self.space.from_source(images)).float()
        values = transform(levels - _GREY) / self.step
        return (values + _ROUND_UP * values.sign()).trunc().short()

    def decode(self, codes: Tensor) -> Tensor:
        """The images that a set of these codes holds, in the source's values."""
        levels = transform(codes.float(), inverse=True) * self.step + _GREY
        return self.space.to_source(levels.round().clamp(0, 255))

    def write(self, codes: Tensor, labels: Tensor, metadata: Metadata) -> CondensedSet:
        """An ordinary coded set. `metadata` must have this quantiser's normalisation."""
        shape = tuple(codes.shape)
        coding = Coding(codec=Dct.name, shape=shape, tile=shape[2:], step=self.step)
        pieces = (piece.permute(1, 2, 3, 0).contiguous() for piece in codes.split(coding.piece))
        coded = Coded.joined(coding, (entropy.pack(piece.numpy()) for piece in pieces))
        contents = Contents(decoded(coded), labels, metadata, HardLabels(), coded)
        return CondensedSet.from_contents(contents)

    def read(self, made: CondensedSet) -> Tensor:
        """The codes that `write` was given."""
        coded = made.contents.coded
        if coded is None or (coded.coding.codec, coded.coding.step) != (Dct.name, self.step):
            raise ValueError("this set was not written by this quantiser")
        pieces, start = [], 0
        for images in made.images.split(coded.coding.piece):
            end = start + 4 + int.from_bytes(coded.data[start : start + 4], "little")
            values = entropy.unpack(coded.data[start + 4 : end], (*made.shape, len(images)))
            pieces.append(torch.from_numpy(values).permute(3, 0, 1, 2))
            start = end
        return torch.cat(pieces)

"""Coded images that can be decoded one at a time."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_RAW = -15  # a deflate stream with no header or checksum


@dataclass(frozen=True)
class Deflated:
    """Each image's int16 codes, deflated on their own."""

    shape: tuple[int, ...]
    images: list[bytes]

    @classmethod
    def of(cls, codes: Tensor) -> Self:
        images = [zlib.compress(own.tobytes(), wbits=_RAW) for own in codes.numpy()]
        return cls(tuple(codes.shape[1:]), images)

    def take(self, indices: Iterable[int]) -> Tensor:
        data = bytearray().join(zlib.decompress(self.images[index], _RAW) for index in indices)
        return torch.frombuffer(data, dtype=torch.int16).view(-1, *self.shape)

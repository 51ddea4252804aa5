"""The codec for small images: a DCT of each whole image, colours too, with one quantiser step.

It codes about as well as AVIF, and is plain enough to sit inside every step of an optimisation.
"""

import math
import struct
import zlib
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean
from typing import ClassVar, Self

import torch
from torch import Tensor

from dctoolkit.codecs import entropy
from dctoolkit.codecs.base import Size
from dctoolkit.codecs.lossy import Coded, Coding, Lossy, search
from dctoolkit.images.normalisation import ValueSpace

_GREY = 128
_ROUND_UP = 0.3  # less than a half: with a wider band of zeros, less noise costs bits
_COARSEST = 2.0**21  # no coefficient reaches this
_PROBE, _MOST_SHRINKING = 0.02, 0.25  # in steps


@dataclass(frozen=True, kw_only=True)
class Dct(Lossy):
    name: ClassVar[str] = "dct"
    least_bytes: ClassVar[int] = 16

    step: float = 64.0
    """In levels of a byte."""
    rate: float = 3.5
    """The bits that are written for each unit of log₂(1 + |value|)."""

    @property
    def quantum(self) -> float:
        ranges = zip(self.space.low, self.space.high, self.space.std, strict=True)
        return self.step * fmean((high - low) / 255 / std for low, high, std in ranges)

    def transform(self, tiles: Tensor, inverse: bool = False) -> Tensor:
        return transform(tiles, inverse)

    def calibrated(self, pixels: Tensor) -> Self:
        size = pixels.shape[2], pixels.shape[3]
        coded = self.write(pixels, size, round(self.image_bytes * len(pixels)))
        units = _units(transform(pixels.float() - _GREY) / coded.coding.step)
        return replace(self, step=coded.coding.step, rate=8 * len(coded.data) / (float(units) + 1))

    def decode(self, tiles: Tensor, size: Size) -> Tensor:
        """Quantised, with the gradient passed straight through."""
        stored = self._tiles(_rounded(self._values(tiles)))
        return tiles + (self.space.clamp_(stored) - tiles.detach())

    def project_(self, tiles: Tensor, space: ValueSpace) -> Tensor:
        """Where the tiles have outgrown their bytes, draw every coefficient towards zero."""
        values, allowed = self._values(tiles), 8 * self.image_bytes * len(tiles) / self.rate
        now, lower = _units(values), _units(_shrunk(values, _PROBE))
        amount = (_PROBE * (now - allowed) / (now - lower + 1)).clamp(0, _MOST_SHRINKING)
        return space.clamp_(tiles.copy_(self._tiles(_shrunk(values, amount))))

    def bits(self, tiles: Tensor) -> float:
        return self.rate * float(_units(self._values(tiles)))

    def write(self, pixels: Tensor, size: Size, budget: int) -> Coded:
        finest = max(1 / 16, _GREY * math.sqrt(pixels[0].numel()) / (entropy.LARGEST - 1))

        def code(knob: float) -> Coded:
            step = round(2**-knob, 4)
            coding = Coding(codec=self.name, shape=tuple(pixels.shape), tile=size, step=step)
            pieces = (quantised(piece, step) for piece in pixels.split(coding.piece))
            return Coded.joined(coding, map(packed, pieces))

        limits = -math.log2(_COARSEST), -math.log2(finest)
        return search(code, budget, -math.log2(self.step), limits, enough=0.985)

    @classmethod
    def read(cls, piece: bytes, count: int, coding: Coding) -> Tensor:
        return dequantised(unpacked(piece, count, coding), coding.step)

    def seconds(self, values: int) -> float:
        return 0.3 + values * 3.5e-7

    def _values(self, tiles: Tensor) -> Tensor:
        """Each coefficient, in steps."""
        ends = torch.arange(0, 2 * _GREY, _GREY, device=tiles.device).view(2, 1, 1, 1)
        black, grey = self.space.normalise(ends.expand(2, tiles.shape[1], 1, 1))
        return transform((tiles.detach() - grey) * (_GREY / self.step / (grey - black)))

    def _tiles(self, values: Tensor) -> Tensor:
        return self.space.normalise(transform(values * self.step, inverse=True) + _GREY)


def quantised(pixels: Tensor, step: float) -> Tensor:
    """The *codes* of uint8 images: their coefficients in whole steps, as int16."""
    return _rounded(transform(pixels.float() - _GREY) / step).short()


def dequantised(codes: Tensor, step: float) -> Tensor:
    """The uint8 images that these codes stand for."""
    levels = transform(codes.contiguous().float(), inverse=True)
    return levels.mul_(step).add_(_GREY).round_().clamp_(0, 255).byte()


def packed(codes: Tensor) -> bytes:
    return entropy.pack(codes.permute(1, 2, 3, 0).contiguous().numpy())


def unpacked(piece: bytes, count: int, coding: Coding) -> Tensor:
    try:
        values = entropy.unpack(piece, (*coding.shape[1:], count))
    except (struct.error, zlib.error) as error:
        raise ValueError(f"its coded images cannot be read ({error})") from error
    return torch.from_numpy(values).permute(3, 0, 1, 2)


def transform(images: Tensor, inverse: bool = False) -> Tensor:
    """The orthonormal DCT-II of (batch, channels, height, width) along its last three axes."""
    colours, rows, columns = (_basis(n, inverse, images.device) for n in images.shape[1:])
    planes = rows @ (images @ columns.T)
    return (colours @ planes.flatten(2)).view(images.shape)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _basis(length: int, inverse: bool, device: torch.device) -> Tensor:
    steps = torch.arange(length, dtype=torch.float64)
    basis = torch.cos(math.pi / length * steps[:, None] * (steps + 0.5))
    basis /= basis.norm(dim=1, keepdim=True)
    return (basis.T if inverse else basis).float().to(device)


def _rounded(values: Tensor) -> Tensor:
    return values.abs().add_(_ROUND_UP).floor_().copysign_(values)


def _units(values: Tensor) -> Tensor:
    """The coder's bits are nearly in proportion to this, at any step."""
    return values.abs().add_(1 + _ROUND_UP).floor_().log2_().sum()


def _shrunk(values: Tensor, amount: Tensor | float) -> Tensor:
    return values.abs().sub_(amount).relu_().copysign_(values)

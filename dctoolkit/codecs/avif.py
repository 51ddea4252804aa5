"""The codec for photographs: images side by side on AVIF sheets, which spares a header for each."""

import io
import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from dctoolkit.codecs.base import Size
from dctoolkit.codecs.lossy import Coded, Coding, Lossy, search
from dctoolkit.images.resample import enlarge

MODES = {1: "L", 3: "RGB"}
"""By the number of channels."""

_GREY = 128
_DOUBLING = 16  # points of quality that about double the size
_HEADROOM, _LOWEST = 12, -160
_QUICKEST = 10
_SPEEDS = ((2**22, 6, 3e-7), (2**25, 8, 1.2e-7), (math.inf, _QUICKEST, 3e-8))
"""Up to so many values, the encoder's speed, and the seconds that a value then takes."""
_HEADER = 300  # bytes of a sheet


@dataclass(frozen=True, kw_only=True)
class Avif(Lossy):
    name: ClassVar[str] = "avif"
    least_bytes: ClassVar[int] = 100

    tile: Size
    quality: float = 40.0
    """Pillow's, from 0 to 100, with fractions and values below 0 too: see `_code`."""
    best: float = 100.0
    """The quality that `write` does not pass."""

    def tile_size(self, size: Size) -> Size:
        return self.tile

    def encode(self, images: Tensor) -> Tensor:
        if images.shape[2:] == self.tile:
            return images
        tiles = F.interpolate(images.cpu(), self.tile, mode="bicubic", antialias=True)
        return self.space.clamp_(tiles.to(images.device))

    def calibrated(self, pixels: Tensor) -> Self:
        budget, qualities = self.image_bytes * len(pixels) + _HEADER, []

        def code(knob: float) -> Coded:
            qualities.append(knob * _DOUBLING)
            near = replace(self, quality=qualities[-1])
            return near._code(pixels, self.tile, near.quality, _QUICKEST)

        search(code, budget, self.quality / _DOUBLING, self._limits, enough=0.9)
        return replace(self, quality=qualities[-1])

    def decode(self, tiles: Tensor, size: Size) -> Tensor:
        """Through the quickest encoder, with the gradient passed straight through."""
        pixels = self.space.quantise(tiles.detach()).cpu()
        quality = self.quality
        for _ in range(2):  # optimised images outgrow the quality that suited real ones
            coding, data = self._code(pixels, self.tile, quality, _QUICKEST, whole=True)
            excess = math.log2(len(data) / (self.image_bytes * len(tiles) + _HEADER))
            quality = min(max(quality - _DOUBLING * excess, _LOWEST), self.best)
            if abs(excess) < 0.25:
                break
        stored = self.read(data[4:], len(tiles), coding).to(tiles.device)
        return enlarge(tiles + (self.space.normalise(stored) - tiles.detach()), size)

    def bits(self, tiles: Tensor) -> float:
        pixels = self.space.quantise(tiles.detach()).cpu()
        return 8 * len(self._code(pixels, self.tile, self.quality, _QUICKEST).data)

    def write(self, pixels: Tensor, size: Size, budget: int) -> Coded:
        speed = next(speed for most, speed, _ in _SPEEDS if pixels.numel() <= most)
        sample = pixels[:: math.ceil(pixels.numel() / _SPEEDS[0][0])]
        near = replace(self, image_bytes=budget / len(pixels)).calibrated(sample)

        def code(knob: float) -> Coded:
            return near._code(pixels, size, knob * _DOUBLING, speed)

        return search(code, budget, near.quality / _DOUBLING, self._limits, enough=0.97)

    @classmethod
    def read(cls, piece: bytes, count: int, coding: Coding) -> Tensor:
        (height, width), (_, channels, *size) = coding.tile, coding.shape
        rows, columns = _grid(count, height, width)
        try:
            with Image.open(io.BytesIO(piece), formats=["AVIF"]) as sheet:
                if channels not in MODES or sheet.size != (columns * width, rows * height):
                    raise ValueError("a sheet of its images does not have the size that it states")
                levels = torch.from_numpy(np.array(sheet.convert(MODES[channels])))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError("a sheet of its images is not a whole AVIF picture") from error
        grid = levels.view(rows, height, columns, width, channels).permute(0, 2, 4, 1, 3)
        tiles = grid.reshape(-1, channels, height, width)[:count].float()
        tiles = tiles.sub_(_GREY).mul_(coding.step).add_(_GREY).clamp_(0, 255)
        return enlarge(tiles, (size[0], size[1])).round_().byte()

    def seconds(self, values: int) -> float:
        return 0.5 + 4 * values * next(each for most, _, each in _SPEEDS if values <= most)

    @property
    def _limits(self) -> tuple[float, float]:
        return _LOWEST / _DOUBLING, self.best / _DOUBLING

    def _code(
        self, pixels: Tensor, size: Size, quality: float, speed: int, whole: bool = False
    ) -> Coded:
        """The encoder's own qualities lie 5% of the size apart, which is too coarse for a budget.

        So it keeps a higher one, and the contrast is lowered by as much as makes up the difference.
        """
        above = math.ceil(max(1, (quality - self.quality) / _HEADROOM)) * _HEADROOM
        setting = max(0, math.ceil(min(self.best, self.quality + above)))
        step = round(2 ** ((setting - quality) / _DOUBLING), 4)
        shape = (*pixels.shape[:2], *size)
        coding = Coding(codec=self.name, shape=shape, tile=self.tile, step=step)
        pieces = [pixels] if whole else pixels.split(coding.piece)
        faint = ((piece.float() - _GREY).div_(step).add_(_GREY).round_().byte() for piece in pieces)
        return Coded.joined(coding, (_sheet(piece, setting, speed) for piece in faint))


def _grid(count: int, height: int, width: int) -> tuple[int, int]:
    """The rows and columns of a sheet that is nearly square."""
    columns = min(count, math.isqrt(count * height // width) + 1)
    return -(-count // columns), columns


def _sheet(pixels: Tensor, quality: int, speed: int) -> bytes:
    count, channels, height, width = pixels.shape
    rows, columns = _grid(count, height, width)
    cells = F.pad(pixels, (0,) * 7 + (rows * columns - count,), value=_GREY)
    grid = cells.reshape(rows, columns, channels, height, width).permute(0, 3, 1, 4, 2)
    picture = Image.fromarray(grid.reshape(rows * height, -1, channels).squeeze(2).numpy())
    picture.save(
        file := io.BytesIO(),
        "AVIF",
        quality=quality,
        speed=speed,
        subsampling="4:4:4" if channels == 3 else "4:0:0",
        autotiling=False,
        max_threads=2,  # the bytes differ between one thread and several
        advanced={"tune": "psnr"},  # the default spends bits on what only an eye sees
    )
    return file.getvalue()

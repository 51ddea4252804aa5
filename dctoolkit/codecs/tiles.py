"""Raw bytes, where a stored image may be a grid of small tiles that are enlarged for training.

This is the multi-formation of Kim et al., ICML 2022. Where the factor does not divide a side, the
last rows and columns of the stored image are unused.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from dctoolkit.codecs.base import Codec, Size


@dataclass(frozen=True)
class Tiles(Codec):
    """`factor` × `factor` tiles in each stored image. With 1, the tiles are plain images."""

    factor: int = 1

    @property
    def tiles(self) -> int:
        return self.factor**2

    def tile_size(self, size: Size) -> Size:
        return size[0] // self.factor, size[1] // self.factor

    def bits(self, tiles: Tensor) -> float:
        return 8 * tiles.numel()

    def write(self, pixels: Tensor, size: Size) -> dict[str, Tensor]:
        """Lay each run of factor² tiles out as one image, row by row."""
        (_, channels, height, width), factor = pixels.shape, self.factor
        grids = pixels.reshape(-1, factor, factor, channels, height, width).permute(
            0, 3, 1, 4, 2, 5
        )
        images = grids.reshape(-1, channels, factor * height, factor * width)
        return {
            "images": F.pad(images, (0, size[1] - factor * width, 0, size[0] - factor * height))
        }

    def read(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Cut stored images back into their tiles."""
        images, factor = tensors["images"], self.factor
        height, width = self.tile_size((images.shape[2], images.shape[3]))
        grids = images.unfold(2, height, height).unfold(3, width, width)[:, :, :factor, :factor]
        return grids.permute(0, 2, 3, 1, 4, 5).reshape(-1, images.shape[1], height, width)

"""The contract between a method's images and the file's bytes."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor

from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.images.resample import enlarge

Size = tuple[int, int]


class Codec(ABC):
    """A method optimises *tiles*: normalised float images, perhaps below the training size.

    `Tiles` stores them raw, and each `Lossy` codec in a number of bytes that is asked for.
    """

    @property
    def tiles(self) -> int:
        """The training images in each stored image."""
        return 1

    @property
    def quantum(self) -> float | None:
        """The step to which `decode` rounds each value of `transform(tiles)`, if it does."""
        return None

    def transform(self, tiles: Tensor, inverse: bool = False) -> Tensor:
        """Tiles in the orthonormal basis that they are stored in, or back from it."""
        return tiles

    def tile_size(self, size: Size) -> Size:
        """The height and width of a tile, for training images of `size`."""
        return size

    def encode(self, images: Tensor) -> Tensor:
        """From full-size float images to tiles."""
        size = self.tile_size((images.shape[2], images.shape[3]))
        if size == images.shape[2:]:
            return images
        return F.interpolate(images.cpu(), size, mode="area").to(images.device)  # MPS lacks ratios

    def decode(self, tiles: Tensor, size: Size) -> Tensor:
        """The training images that these tiles become once stored. Gradients flow through."""
        return enlarge(tiles, size)

    def project_(self, tiles: Tensor, space: ValueSpace) -> Tensor:
        """Bring tiles, in place, to values that can be stored."""
        return space.clamp_(tiles)

    @abstractmethod
    def bits(self, tiles: Tensor) -> float:
        """An estimate of what these tiles take in the file."""

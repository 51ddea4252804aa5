"""The contract between a method's images and the file's bytes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import Tensor

from dctoolkit.images.normalisation import ValueSpace

Size = tuple[int, int]


class Codec(ABC):
    """A method optimises *tiles*: normalised float images, perhaps below the training size."""

    @property
    def tiles(self) -> int:
        """The training images in each stored image."""
        return 1

    @abstractmethod
    def tile_size(self, size: Size) -> Size:
        """The height and width of a tile, for training images of `size`."""

    @abstractmethod
    def encode(self, images: Tensor) -> Tensor:
        """From full-size float images to tiles."""

    @abstractmethod
    def decode(self, tiles: Tensor, size: Size) -> Tensor:
        """The training images that these tiles become once stored. Gradients flow through."""

    def project_(self, tiles: Tensor, space: ValueSpace) -> Tensor:
        """Bring tiles, in place, to values that can be stored."""
        return space.clamp_(tiles)

    @abstractmethod
    def bits(self, tiles: Tensor) -> float:
        """An estimate of what these tiles take in the file."""

    @abstractmethod
    def write(self, pixels: Tensor, size: Size) -> dict[str, Tensor]:
        """The file's tensors for uint8 tiles."""

    @abstractmethod
    def read(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """The uint8 tiles that those tensors hold."""

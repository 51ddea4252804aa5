"""Batched, differentiable augmentation (Zhao and Bilen, ICML 2021).

Each family is a pure function of normalised images and a (1 or batch, 4) tensor of uniform random
numbers. One row of numbers shared by every image is the Siamese use.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from dctoolkit.errors import OptionError
from dctoolkit.images import resample
from dctoolkit.utils.hardware import CPU, send


def colour(images: Tensor, draws: Tensor) -> Tensor:
    """Brightness ±0.5, then saturation × 0 to 2, then contrast × 0.5 to 1.5."""
    brightness, saturation, contrast, _ = draws.T[:, :, None, None, None]
    saturation, contrast = saturation * 2, contrast + 0.5
    # All three in one sweep, since saturation keeps each pixel's grey and contrast its mean.
    grey = images.sum(1, keepdim=True)
    level = grey.mean((2, 3), keepdim=True) * (1 - contrast) / images.shape[1] + (brightness - 0.5)
    rest = level.addcmul(grey, (1 - saturation) * contrast / images.shape[1])
    return rest.addcmul(images, saturation * contrast)


def crop(images: Tensor, draws: Tensor) -> Tensor:
    """Shift by whole pixels, up to an eighth of each side."""
    reach = (_sides(images) / 8 + 0.5).floor()
    shift = (draws[:, :2] * (2 * reach + 1)).floor() - reach
    return resample.stretch(images, torch.ones_like(shift), shift)


def cutout(images: Tensor, draws: Tensor) -> Tensor:
    """Zero a box of half the height and width, centred anywhere."""
    rows, columns = (
        _span(side, (draw * (side + 1)).floor() - (side + 1) // 4, (side + 1) // 2)
        for side, draw in zip(images.shape[2:], draws.T, strict=False)
    )
    return images * (~(rows[:, None, :, None] & columns[:, None, None, :])).to(images.dtype)


def flip(images: Tensor, draws: Tensor) -> Tensor:
    """Mirror left to right, half the time."""
    return torch.where(draws[:, 0, None, None, None] < 0.5, images.flip(3), images)


def scale(images: Tensor, draws: Tensor) -> Tensor:
    """Scale each axis by 1/1.2 to 1.2."""
    factors = 1 / 1.2 + draws[:, :2] * (1.2 - 1 / 1.2)
    return resample.stretch(images, factors, torch.zeros_like(factors))


def rotate(images: Tensor, draws: Tensor) -> Tensor:
    """Rotate by up to 15° either way."""
    return resample.rotate(images, (draws[:, 0] * 2 - 1) * math.radians(15))


def zoom(images: Tensor, draws: Tensor) -> Tensor:
    """Enlarge a crop of 8 to 100% of the area, with an aspect ratio of 3/4 to 4/3."""
    area, aspect = 0.08 + 0.92 * draws[:, 0], (4 / 3) ** (2 * draws[:, 1] - 1)
    extent = torch.stack([area / aspect, area * aspect], 1).sqrt().clamp(max=1)
    offset = (draws[:, 2:] - 0.5) * (1 - extent) * (_sides(images) - 1)
    return resample.stretch(images, extent, offset)


FAMILIES = {f.__name__: f for f in (colour, crop, cutout, flip, scale, rotate, zoom)}
PUBLISHED = ("colour", "crop", "cutout", "flip", "scale", "rotate")


@dataclass(frozen=True)
class Augmentation:
    """One of `families`, drawn anew on each call; or, when `chained`, all of them in turn."""

    families: tuple[str, ...] = PUBLISHED
    chained: bool = False

    def __post_init__(self) -> None:
        for name in self.families:
            if name not in FAMILIES:
                known = ", ".join(FAMILIES)
                raise OptionError(f"unknown augmentation {name!r}; choose from {known}")

    def __call__(self, images: Tensor) -> Tensor:
        """Augment a batch for training: each image has its own parameters."""
        return self._draw(len(images), images.device)(images)

    def siamese(self) -> Callable[[Tensor], Tensor]:
        """Draw one transform, which treats every image that it is ever given alike."""
        return self._draw(1, CPU)

    def siamese_by_class(self, classes: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Draw one transform for each class, for images of (n, classes, channels, height, width).

        It takes the same operations for any number of classes, all on the device: every family is
        applied, and each class keeps the one that it drew.
        """
        if classes == 1:
            one = self.siamese()
            return lambda images: one(images[:, 0])[:, None]
        count = len(self.families)
        draws = torch.rand(count, classes, 4, device=device)
        drawn = torch.randint(max(1, count), (classes, 1, 1, 1), device=device)

        def transform(images: Tensor) -> Tensor:
            result, repeated = images, draws.to(images.dtype).repeat(1, len(images), 1)
            for number, (name, own) in enumerate(zip(self.families, repeated, strict=True)):
                source = result if self.chained else images
                changed = FAMILIES[name](source.flatten(0, 1), own).view_as(images)
                result = changed if self.chained else changed.where(drawn == number, result)
            return result

        return transform

    def chain(self, *families: str) -> "Augmentation":
        """Apply these families in turn, less a flip or colour change that this one leaves out."""
        unsafe = {"flip", "colour"} - set(self.families)
        return Augmentation(tuple(name for name in families if name not in unsafe), chained=True)

    def _draw(self, rows: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        names = self.families
        if names and not self.chained:
            names = (names[int(torch.randint(len(names), ()))],)
        draws = torch.rand(len(names), rows, 4, device=device)

        def transform(images: Tensor) -> Tensor:
            for name, numbers in zip(
                names, send(draws.to(images.dtype), images.device), strict=True
            ):
                images = FAMILIES[name](images, numbers)
            return images

        return transform


def _sides(images: Tensor) -> Tensor:
    return _constant(images.shape[2:], images.dtype, images.device)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _constant(values: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def _span(length: int, start: Tensor, size: int) -> Tensor:
    offsets = torch.arange(length, device=start.device) - start[:, None]
    return (offsets >= 0) & (offsets < size)

"""The three forms of a pixel: stored bytes, the source's own values, and normalised values."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class ValueSpace:
    """Per channel: the source's values for bytes 0 and 255, and its mean and standard deviation.

    For image files `low` is 0 and `high` is 1, as after torchvision's `ToTensor`. For a source of
    other floats they are its extremes, so that images come back in the space they arrived in.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        rows = list(zip(self.low, self.high, self.mean, self.std, strict=True))
        if not all(all(map(math.isfinite, r)) and r[0] < r[1] and r[3] > 0 for r in rows):
            raise ValueError("each channel needs finite values with low < high and std > 0")

    def to_source(self, pixels: Tensor) -> Tensor:
        """From bytes, or floats on the same 0 to 255 scale, to the source's values."""
        low, high, _, _ = _columns(self, pixels.device)
        return pixels / 255 * (high - low) + low

    def from_source(self, images: Tensor) -> Tensor:
        """From the source's values to normalised ones."""
        _, _, mean, std = _columns(self, images.device)
        return (images - mean) / std

    def normalise(self, pixels: Tensor) -> Tensor:
        """From bytes to normalised values."""
        black, step = _byte_scale(self, pixels.device)
        return pixels.to(torch.float32, copy=True).mul_(step).add_(black)

    def quantise(self, normalised: Tensor) -> Tensor:
        """From normalised values to the nearest bytes."""
        black, step = _byte_scale(self, normalised.device)
        return ((normalised - black) / step).round().clamp(0, 255).to(torch.uint8)

    def clamp_(self, normalised: Tensor) -> Tensor:
        """Bring normalised values into the range that bytes can hold, in place."""
        black, step = _byte_scale(self, normalised.device)
        return normalised.clamp_(black, black + 255 * step)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _columns(space: ValueSpace, device: torch.device) -> tuple[Tensor, ...]:
    rows = torch.tensor([space.low, space.high, space.mean, space.std], dtype=torch.float32)
    return rows[:, :, None, None].to(device).unbind()


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _byte_scale(space: ValueSpace, device: torch.device) -> tuple[Tensor, Tensor]:
    low, high, mean, std = _columns(space, device)
    return (low - mean) / std, (high - low) / 255 / std

"""Labelled images held as bytes, and served as normalised batches."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import torch
from torch import Tensor

from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.images.resample import enlarge
from dctoolkit.utils.hardware import CPU, send
from dctoolkit.utils.units import Shape

_STATISTICS_VALUES = 2**25  # a sample this large fixes the mean and deviation to three places
_BYTES_FOR_A_PIXEL = 2**11


@dataclass(frozen=True, kw_only=True, eq=False)
class Images:
    """A view of some rows of a uint8 array, which may be memory-mapped."""

    pixels: Tensor
    rows: Tensor
    labels: Tensor
    """The class number of each of `rows`."""
    num_classes: int
    space: ValueSpace
    size: tuple[int, int]
    """The size of the images served. Smaller pixels are tiles, and are enlarged to it."""
    device: torch.device = CPU

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> Shape:
        return (self.pixels.shape[1], *self.size)

    @property
    def batch_limit(self) -> int:
        """How many images the device has room to augment at once. A CPU gains nothing from many."""
        if self.device.type == "cpu":
            return 1
        return max(1, memory_of(self.device) // (_BYTES_FOR_A_PIXEL * self.size[0] * self.size[1]))

    @cached_property
    def by_class(self) -> tuple[Tensor, ...]:
        """The indices of each class's images."""
        return self.labels.argsort(stable=True).split(self.counts)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(self.labels.bincount(minlength=self.num_classes).tolist())

    def take(self, indices: Tensor) -> Tensor:
        """These images, normalised, on the device."""
        return self._serve(send(self.rows[indices], self.pixels.device))

    def _serve(self, rows: Tensor) -> Tensor:
        pixels = send(self.pixels.index_select(0, rows), self.device)
        return enlarge(self.space.normalise(pixels), self.size)

    def choose(self, label: int, count: int) -> Tensor:
        """The indices of up to `count` different images of a class, drawn at random."""
        members = self.by_class[label]
        return members[torch.randperm(len(members))[:count]]

    def sample(self, label: int, count: int) -> Tensor:
        """Up to `count` different images of a class, drawn at random."""
        return self.take(self.choose(label, count))

    def sampler(self, labels: Sequence[int], count: int) -> Callable[[], Tensor]:
        """A function that draws images of several classes at once, where the pixels lie.

        Each call gives (n, classes, channels, height, width), with up to `count` different images
        of each class. A class that has fewer than the others repeats its images in random order.
        """
        members = [self.rows[self.by_class[label]] for label in labels]
        sizes = torch.tensor([len(rows) for rows in members])
        table = torch.nn.utils.rnn.pad_sequence(members)
        padding = (torch.arange(len(table))[:, None] >= sizes).float()
        turns = torch.arange(min(count, len(table)))[:, None] % sizes
        table, padding, turns = (x.to(self.pixels.device) for x in (table, padding, turns))

        def draw() -> Tensor:
            order = (torch.rand_like(padding) - 2 * padding).topk(len(turns), 0).indices
            rows = table.gather(0, order.gather(0, turns))
            return self._serve(rows.flatten()).unflatten(0, rows.shape)

        return draw

    def cycler(self, indices: Tensor) -> Callable[[int], Tensor]:
        """A function that gives the images of `indices[number]`, starting again past the last."""
        table = self.rows[indices].to(self.pixels.device)

        def take(number: int) -> Tensor:
            rows = table[number % len(table)]
            return self._serve(rows.flatten()).unflatten(0, rows.shape)

        return take

    def subset(self, indices: Tensor) -> Self:
        return replace(self, rows=self.rows[indices], labels=self.labels[indices])

    def resized(self, size: tuple[int, int]) -> Self:
        """The same images, served at another size."""
        other = replace(self, size=size)
        vars(other).update(by_class=self.by_class, counts=self.counts)  # slow to find again
        return other

    def to(self, device: torch.device) -> Self:
        """Serve batches on a device. The bytes move there too if they leave most of it free."""
        fits = device.type != "cpu" and self.pixels.nbytes < memory_of(device) / 3
        return replace(self, device=device, pixels=self.pixels.to(device) if fits else self.pixels)


@cache
def memory_of(device: torch.device) -> int:
    """The bytes that an accelerator had to spare when first asked."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    # MPS shares its memory with everything else. The meta device has any amount.
    return torch.mps.recommended_max_memory() // 2 if device.type == "mps" else 2**36


def measure(
    pixels: Tensor, rows: Tensor, low: Sequence[float], high: Sequence[float]
) -> ValueSpace:
    """Find each channel's mean and deviation, on a fixed sample where the set is large."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    sample = pixels[rows[order[: max(1, _STATISTICS_VALUES // pixels[0].numel())]]]
    levels = torch.arange(256, dtype=torch.float64)
    means, deviations = [], []
    for channel, start, end in zip(sample.unbind(1), low, high, strict=True):
        # Counting bytes is exact, so the result does not depend on the number of threads.
        shares = channel.flatten().bincount(minlength=256).double() / channel.numel()
        mean = float(shares @ levels)
        deviation = max(1.0, float(shares @ (levels - mean) ** 2) ** 0.5)
        means.append(start + mean / 255 * (end - start))
        deviations.append(deviation / 255 * (end - start))
    return ValueSpace(low=tuple(low), high=tuple(high), mean=tuple(means), std=tuple(deviations))


def digest(pixels: Tensor) -> str:
    return hashlib.sha256(pixels.contiguous().numpy().data).hexdigest()

"""Real images' features in a backbone: computed once, shared among workers, and cached."""

import hashlib
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dctoolkit.images.resample import enlarge
from dctoolkit.images.store import Images
from dctoolkit.networks.backbone import Backbone
from dctoolkit.networks.passes import embed
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.seeding import generator
from dctoolkit.utils.storage import cache_entry, replacing

_CPU_CHUNK, _GPU_CHUNK = 16, 128  # images that are embedded, and cached, together


@dataclass(frozen=True, eq=False)
class Features:
    """One row for each image that was embedded, in the images' order, on the CPU."""

    indices: Tensor
    """Which of the images."""
    labels: Tensor
    values: Tensor
    """(count, width)"""
    num_classes: int

    @cached_property
    def by_class(self) -> tuple[Tensor, ...]:
        """The rows of each class."""
        counts = self.labels.bincount(minlength=self.num_classes)
        return self.labels.argsort(stable=True).split(counts.tolist())

    @cached_property
    def mean(self) -> Tensor:
        return self.values.mean(0)

    @cached_property
    def directions(self) -> Tensor:
        """The values as a probe sees them: less their mean, and scaled to length 1."""
        return torch.nn.functional.normalize(self.values - self.mean, dim=1)

    @cached_property
    def class_means(self) -> Tensor:
        """(classes, width): the mean of each class's directions, or 0 if it has none."""
        sums = torch.stack([self.directions[rows].sum(0) for rows in self.by_class])
        return sums / torch.tensor([[max(1, len(rows))] for rows in self.by_class])


@torch.no_grad()
def real_features(
    backbone: Backbone,
    images: Images,
    *,
    most: int | None = None,
    seconds: float = math.inf,
    workers: Workers | None = None,
    show: Callable[[float], None] = lambda fraction: None,
) -> Features:
    """Embed images, a chunk at a time, unless the cache holds a chunk of the very same pixels.

    Classes take turns, so a run that stops early has a balanced sample.

    Args:
        backbone: On the device that is to do the work.
        images: The images.
        most: Images of each class, at most. The sample is the same in every run.
        seconds: When these are over, it stops after the chunk in hand.
        workers: They divide the chunks, and each gets every row. All must call this.
        show: Told how much is done, from 0 to 1.
    """
    workers, began = workers or Workers(), time.monotonic()
    backbone, device = backbone.reading(None), backbone.device
    chunks = _in_turns(images, most).split(_CPU_CHUNK if device.type == "cpu" else _GPU_CHUNK)
    folder = cache_entry("features", backbone.digest, backbone.side, images.shape, device.type)
    done: dict[int, Tensor] = {}
    for number in workers.mine(range(len(chunks))):
        pixels = images.pixels[images.rows[chunks[number]]]
        path = folder / hashlib.sha256(pixels.cpu().contiguous().numpy().data).hexdigest()[:32]
        if (values := _load(path, (len(pixels), backbone.width))) is None:
            values = embed(backbone, enlarge(pixels.to(device) / 255, images.size)).cpu()
            _save(path, values)
        done[number] = values
        used = (time.monotonic() - began) / max(seconds, 1e-9)
        show(min(1, max(used, number / len(chunks))))
        if used >= 1 or seconds <= 0:
            break
    for theirs in workers.gather(done):
        done |= theirs
    indices, order = torch.cat([chunks[number] for number in done]).sort()
    values = torch.cat(list(done.values()))[order]
    return Features(indices, images.labels[indices], values, images.num_classes)


def _in_turns(images: Images, most: int | None) -> Tensor:
    """The indices of one image of each class, then of a second, and so on."""
    stream = generator("features")
    classes = [own[torch.randperm(len(own), generator=stream)[:most]] for own in images.by_class]
    turns = torch.cat([torch.arange(len(own)) for own in classes])
    return torch.cat(classes)[turns.argsort(stable=True)]


def _load(path: Path, shape: tuple[int, int]) -> Tensor | None:
    with suppress(OSError, ValueError):  # missing, or cut short
        return torch.from_numpy(np.fromfile(path, np.float32).reshape(shape))
    return None


def _save(path: Path, values: Tensor) -> None:
    with suppress(OSError):  # a read-only or full cache costs only the next run's time
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as temporary:
            values.numpy().tofile(temporary)

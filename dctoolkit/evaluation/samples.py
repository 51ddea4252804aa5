"""The images that a network learns from: a set, one of its controls, or the whole data."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from dctoolkit.codecs.control import byte_control
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.hardware import CPU
from dctoolkit.utils.seeding import generator, reseed

_HASHED_BYTES = 2**26


@dataclass(frozen=True)
class Sample:
    key: tuple[object, ...]
    """Identifies the images without making them."""
    load: Callable[[], Images]
    coded: bool = False
    """Whether its pixels are made on loading, so that no features of them are known."""


def content(images: Images, stride: int = 1) -> tuple[object, ...]:
    """What identifies these images, wherever they came from."""
    digest = hashlib.sha256(images.labels.contiguous().numpy().data)
    for rows in images.rows[::stride].split(256):
        digest.update(images.pixels[rows].cpu().contiguous().numpy().data)
    return digest.hexdigest(), tuple(images.pixels.shape[1:]), images.size, images.space


def all_of(images: Images) -> Sample:
    return Sample(content(images), lambda: images)


def source_of(condensed: CondensedSet, real: Images) -> Sample:
    """The source has a fingerprint already, so a large one is not read to the end once more."""
    stride = 1 + len(real) * real.pixels[0].numel() // _HASHED_BYTES
    return Sample((condensed.metadata.source.fingerprint, *content(real, stride)), lambda: real)


def draw_for(condensed: CondensedSet) -> tuple[object, ...]:
    """Seeds a set's controls. Each set has its own, and no method draws from these streams."""
    return condensed.metadata.seed, int(condensed.training_images.pixels.sum())


def subset(source: Sample, counts: tuple[int, ...], draw: object, number: int) -> Sample:
    """Control `number`: as many of each class as `counts`, at random, as the source has them."""
    key = (source.key, "subset", counts, draw, number)
    return Sample(key, partial(_subset, source, counts, draw, number))


def coded(source: Sample, budget: int, pretrained: bool, draw: object, number: int) -> Sample:
    """Control `number` for a budget in bytes: as many random images as a codec fits in it."""

    def load() -> Images:
        reseed(CPU, "control", draw, number)
        return byte_control(source.load(), budget, pretrained=pretrained)

    return Sample((source.key, "coded", budget, pretrained, draw, number), load, coded=True)


def _subset(source: Sample, counts: tuple[int, ...], draw: object, number: int) -> Images:
    """Controls share no image until a class runs out, so a small pool does not make them alike."""
    real, chosen = source.load(), []
    for label, (members, count) in enumerate(zip(real.by_class, counts, strict=True)):
        shuffle, place = divmod(number, max(1, len(members) // max(1, count)))
        order = torch.randperm(len(members), generator=generator("control", draw, label, shuffle))
        positions = torch.arange(place * count, (place + 1) * count)
        chosen.append(members[order[positions % len(members)]])  # a set may outnumber its class
    return real.subset(torch.cat(chosen))

"""The calls to `compress` that a memory makes."""

import random
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import dctoolkit
from dctoolkit import (
    CondensedSet,
    DCToolkitWarning,
    Method,
    OptionError,
    Preview,
    Quantiser,
    Shape,
    Task,
    Tiles,
    TimeBudgetError,
)
from dctoolkit_avalanche.pretrained import OWN_MODEL, as_backbone

ByClass = dict[int, Tensor]
"""Each class's images or tiles, in the data's own values."""

DEFAULT_SECONDS = 60
_FINAL_IPC = 10  # packing is chosen once, and must suit the few images that a class ends with
_LEAST_TILE = 500  # values
_LEAST_SECONDS = 1.0


@dataclass
class Condenser:
    method: str | type[Method] | None
    options: dict[str, Any]
    runs: int = 0
    overran: bool = False
    """Whether the user has been told that `time` is too short."""
    model: nn.Module | None = None
    """The strategy's network, for `backbone="model"`. A checkpoint has it already."""

    def __post_init__(self) -> None:
        self._configured()  # a bad option is refused before any training

    @property
    def seed(self) -> int:
        return self.options.get("seed", 0)

    @property
    def seconds(self) -> float | None:
        """For one experience. None where the work is fixed instead."""
        paper = self.options.get("preset") == "paper"
        seconds = self.options.get("time") or (None if paper else DEFAULT_SECONDS)
        fixed = seconds is None or self.options.get("steps") is not None
        return None if fixed else dctoolkit.parse_duration(seconds or 0)

    def prefer_own_model(self, size: tuple[int, int]) -> None:
        """Match in the strategy's network, if there is a default method for that at this size."""
        options = {"backbone": OWN_MODEL} | self.options
        with suppress(OptionError):
            method = dctoolkit.check_options(None, **options)
            preview = Preview(size=size, factor=self.options.get("factor"))
            if self.method is None and getattr(method, "claim", lambda _: None)(preview):
                self.options = options

    def prefer_coded(self, shape: Shape) -> None:
        """The default for a memory in bytes: `etch`, or `herding` where that is not at home."""
        if self.method is None:
            etches = "backbone" not in self.options and Condenser("etch", {}).wants_bytes(shape)
            if not etches and "backbone" not in self.options:
                self.options = {"network": "convnet:width=32"} | self.options  # needs no download
            self.method = "etch" if etches else "herding"

    def wants_bytes(self, shape: Shape) -> bool:
        """Whether the method is one for a budget in bytes, which works through our codec."""
        claim, size = getattr(self._configured(), "claim", lambda _: None), shape[1:]
        coded = claim(Preview(size=size, bytes=1)) and not claim(Preview(size=size))
        return bool(coded) and Quantiser.suits(shape)

    def packing(self, shape: Shape, ipc: int, counts: tuple[int, ...]) -> Tiles:
        """The method's own, unless its tiles would be very coarse.

        Replayed beside sharp new images, those teach a network that blur means an old class.
        """
        if self.options.get("factor"):
            return Tiles(self.options["factor"])
        task = Task(shape=shape, ipc=min(ipc, _FINAL_IPC), real_counts=counts)
        packed = Tiles(getattr(self._configured(), "choose_factor", lambda _: 1)(task))
        height, width = packed.tile_size(shape[1:])
        return packed if shape[0] * height * width >= _LEAST_TILE else Tiles()

    def describe(self, images: ByClass, augment: str) -> CondensedSet:
        """A few of the images, for the normalisation and the augmentation that all of them need."""
        augment = self.options.get("augment", "auto").replace("auto", augment)
        return _compress(images, "random", ipc=1, steps=1, augment=augment, device="cpu")

    def condense(
        self, images: ByClass, ipc: int, deadline: float, *, insist: bool = True, **more: Any
    ) -> CondensedSet:
        """Make `ipc` stored images of each class. With `insist`, it may pass the deadline."""
        options = self._options() | more | {"ipc": ipc, "seed": self.seed + self.runs}
        self.runs += 1
        if options.get("backbone") == OWN_MODEL:
            options["backbone"] = as_backbone(self.model, self.describe(images, "none"))
        if self.seconds:
            options["time"] = max(_LEAST_SECONDS, deadline - time.monotonic())
        while True:
            try:
                # Named, since the default for large images would download a network.
                made = _compress(images, self._kind(), **options)
            except TimeBudgetError as error:
                if not insist:
                    raise
                options["time"] = max(error.enough, 2 * options.get("time", 0))
                self._report_overrun(options["time"])
                continue
            if made.labeller.epochs:
                raise OptionError(
                    "a memory's images change, so it needs the teacher, not stored labels"
                )
            return made

    def _kind(self) -> type[Method]:
        """The preset plays no part in finding the default, since not every candidate has it."""
        return type(dctoolkit.check_options(self.method, **self.options | {"preset": "fast"}))

    def _options(self) -> dict[str, Any]:
        """A method may have a preset for this use."""
        presets = getattr(self._kind(), "presets", ())
        return ({"preset": "memory"} if "memory" in presets else {}) | self.options

    def _configured(self) -> Method:
        return dctoolkit.check_options(self._kind(), **self._options())

    def _report_overrun(self, needed: float) -> None:
        if self.seconds and needed > self.seconds and not self.overran:
            self.overran = True
            message = f"{self.seconds:g} s is too short to condense an experience on this machine"
            warnings.warn(f"{message}, so it takes {needed:g} s", DCToolkitWarning, stacklevel=1)


def shape_of(images: Mapping[Any, Tensor]) -> Shape:
    _, channels, height, width = next(iter(images.values())).shape
    return channels, height, width


def tiles_of(made: CondensedSet) -> ByClass:
    """By the class numbers that `condense` was given."""
    return dict(zip(map(int, made.metadata.label_values or ()), by_class(made), strict=True))


def by_class(made: CondensedSet) -> list[Tensor]:
    """The tiles, not enlarged."""
    data = made.training_images
    return [data.space.to_source(data.pixels[data.rows[own]]) for own in data.by_class]


def repeated(images: Tensor, count: int) -> Tensor:
    """At least `count` images, going round these as often as that takes."""
    return images if len(images) >= count else images[torch.arange(count) % len(images)]


def _compress(images: ByClass, method: str | type[Method], **options: Any) -> CondensedSet:
    items: Any = [(image, number) for number, own in images.items() for image in own]
    options |= {"size": tuple(items[0][0].shape[1:]), "min_classes": 1}
    options.setdefault("progress", False)
    with _private_random_state():
        made = dctoolkit.compress(items, method, **options)
    made.origin = None
    return made


@contextmanager
def _private_random_state() -> Iterator[None]:
    """`compress` looks after torch's state. A stranger's method may draw from the other two."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)

"""The calls to `compress` that a memory makes."""

import random
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import dctoolkit
from dctoolkit import CondensedSet, Method, OptionError, Task

Items = list[tuple[Tensor, int]]
"""Images, each with the number of its class."""
Tiles = dict[int, Tensor]
"""Each class's tiles, in the data's own values and not enlarged."""

DEFAULT_SECONDS = 60
_FINAL_IPC = 10  # packing is chosen once, and must suit the few images that a class ends with
_LEAST_TILE = 500  # values
_FILLER = -1


@dataclass
class Condenser:
    method: str | type[Method] | None
    options: dict[str, Any]
    runs: int = 0

    def __post_init__(self) -> None:
        """A method may have a preset for this use. A bad option is refused before any training."""
        if "memory" in getattr(dctoolkit.check_options(self.method, **self.options), "presets", ()):
            self.options = {"preset": "memory"} | self.options

    def factor(self, items: Items, ipc: int) -> int:
        """The method's own packing, unless its tiles would be very coarse.

        Replayed beside sharp new images, those teach a network that blur means an old class.
        """
        if self.options.get("factor"):
            return int(self.options["factor"])
        channels, height, width = items[0][0].shape
        counts = tuple(Counter(number for _, number in items).values())
        task = Task(shape=(channels, height, width), ipc=min(ipc, _FINAL_IPC), real_counts=counts)
        method = dctoolkit.check_options(self.method, **self.options)
        factor = int(getattr(method, "choose_factor", lambda _: 1)(task))
        return factor if items[0][0].numel() // factor**2 >= _LEAST_TILE else 1

    def condense(
        self, items: Items, ipc: int, factor: int, started: float, share: float, **more: Any
    ) -> CondensedSet:
        """End when `share` of an experience's time has passed since it `started`."""
        options: dict[str, Any] = {"progress": False, "seed": 0} | self.options
        options |= more | {"factor": factor}
        seconds = options.get("time") or (options.get("preset") != "paper" and DEFAULT_SECONDS)
        if seconds and options.get("steps") is None:
            options["time"] = share * dctoolkit.parse_duration(seconds)
        options["seed"] += self.runs
        self.runs += 1
        lone = len({number for _, number in items}) == 1
        data: Any = items + _filler(items, factor**2 * ipc) if lone else items
        with _private_random_state():
            made = dctoolkit.compress(data, self.method, ipc=ipc, started=started, **options)
        if made.labeller.epochs:
            raise OptionError(
                "a memory's images change, so it needs the teacher, not stored labels"
            )
        return made

    def shrink(self, tiles: Tiles, count: int, families: tuple[str, ...], started: float) -> Tiles:
        """Condense tiles at their own size: enlarging and packing them again would blur them."""
        items = [(tile, number) for number, own in tiles.items() for tile in own]
        augment = ",".join(families) or "none"
        with warnings.catch_warnings():  # a weak teacher, for one, is of no account here
            warnings.simplefilter("ignore", dctoolkit.DCToolkitWarning)
            return tiles_of(self.condense(items, count, 1, started, 1, augment=augment))


def tiles_of(made: CondensedSet) -> Tiles:
    data = made.training_images
    numbered = zip(made.metadata.label_values or (), data.by_class, strict=True)
    return {int(n): data.space.to_source(data.pixels[own]) for n, own in numbered if n != _FILLER}


def _filler(items: Items, count: int) -> Items:
    """A second class, which `compress` needs: the first one's pixels in shuffled order."""
    stream = torch.Generator().manual_seed(0)
    chosen = [items[index % len(items)][0] for index in range(count)]
    orders = [torch.randperm(image[0].numel(), generator=stream) for image in chosen]
    return [(x.flatten(1)[:, o].view_as(x), _FILLER) for x, o in zip(chosen, orders, strict=True)]


@contextmanager
def _private_random_state() -> Iterator[None]:
    """`compress` looks after torch's state. A stranger's method may draw from the other two."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)

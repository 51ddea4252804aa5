"""What a method is handed: the real images, and the means to optimise its part."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dctoolkit.images.augment import Augmentation
from dctoolkit.images.store import Images
from dctoolkit.labels.hard import HardLabels
from dctoolkit.method.features import Features, real_features
from dctoolkit.method.sampling import Batches, Sampler
from dctoolkit.method.task import Task
from dctoolkit.networks.backbone import Backbone
from dctoolkit.networks.factory import NetworkSpec, build_network, is_known
from dctoolkit.networks.zoo import is_pretrained
from dctoolkit.runtime.steps import Loops, Step
from dctoolkit.runtime.trained import TrainedCache
from dctoolkit.training import trainer
from dctoolkit.training.recipe import Recipe
from dctoolkit.training.snapshots import Snapshots

Init = Literal["medoids", "real", "noise"]

_ACCURACY_SAMPLE, _ACCURACY_PIXELS = 500, 2**20
_MEDOID_SHARE, _BALANCE_SHARE = 0.2, 0.15  # of the part's time, at most


@dataclass(frozen=True, kw_only=True)
class Run:
    """One part of a task. Images here are normalised floats on `device`.

    Under packing, a method works on tiles, factor² for each stored image; `enlarge` brings them to
    full size. For plain images the tiles are the images, and `enlarge` and `shrink` do nothing.
    """

    task: Task
    part: list[int]
    """The numbers of this part's stored images."""
    real: Images
    augmentation: Augmentation
    """The families that leave this data's classes as they are."""
    prepared: Any = None
    loops: Loops
    trained: TrainedCache | None = None
    note: Callable[[str], None]
    """Tells the user one line."""
    start: Images | None = None
    """An earlier, smaller or larger set for this data."""

    @property
    def device(self) -> torch.device:
        return self.real.device

    @cached_property
    def labels(self) -> Tensor:
        """The class of each tile to be made, in ascending order."""
        return torch.tensor(self._tile_labels, device=self.device)

    @cached_property
    def classes(self) -> dict[int, slice]:
        """Each class in this part, and where its tiles lie."""
        spans: dict[int, slice] = {}
        for position, label in enumerate(self._tile_labels):
            spans[label] = slice(spans[label].start if label in spans else position, position + 1)
        return spans

    @cached_property
    def counts(self) -> dict[int, int]:
        """Each class in this part, and how many tiles it has."""
        return {label: span.stop - span.start for label, span in self.classes.items()}

    @property
    def _tile_labels(self) -> list[int]:
        return [self.task.labels[i] for i in self.part for _ in range(self.task.codec.tiles)]

    def steps(
        self, count: int, *, share: float | None = None, stage: str | None = None, **state: Any
    ) -> Iterator[Step]:
        """Loop `count` times, or for the user's `steps`, or until the part's time is used.

        Name everything that carries over between steps (tensors, networks, optimisers), and it is
        checkpointed and restored. A tensor named `images` is clamped to valid pixels after each
        step. Each step has its own seed for torch's global stream. `share` is how much of the
        time left the loop may take: by default all of it, or half in `prepare`.
        """
        return self.loops(count, share=share, stage=stage, **state)

    def seconds_left(self) -> float:
        """The time that this part still has; infinite without a time budget."""
        return self.loops.seconds_left()

    def network(self, spec: NetworkSpec, classes: int | None = None) -> nn.Module:
        """A freshly initialised classifier for this data, or with another number of `classes`."""
        build = partial(build_network, spec, self.task.shape, classes or self.task.num_classes)
        if self.device.type != "cpu" and is_known(spec) and not is_pretrained(str(spec)):
            with self.device:  # drawn there, with nothing to copy
                return build()
        return build().to(self.device, non_blocking=self.device.type == "cuda")

    def features(
        self, backbone: Backbone, *, most: int | None = None, share: float = 0.5
    ) -> Features:
        """The real images' features, from the cache if they are there. Call this in `prepare`.

        At most `most` images of each class are embedded, and fewer if `share` of the time left runs
        out. With very little time, a class may have none.
        """
        return real_features(
            backbone,
            self.real,
            most=most,
            seconds=self.seconds_left() * share,
            workers=self.loops.workers,
            show=partial(self.loops.show, "Embedding the real images"),
        )

    def initial(self, init: Init) -> Tensor:
        """Starting tiles that require gradients. Real ones are all different images."""
        if init == "noise":
            tiles = self.shrink(torch.empty(len(self.labels), *self.task.shape)).normal_()
            return self.real.space.clamp_(tiles.to(self.device)).requires_grad_()
        return self.shrink(self.warm_started(self.real.take(self._choose(init)))).requires_grad_()

    def warm_started(self, images: Tensor) -> Tensor:
        """Full-size starting images, with an earlier set's in the place of each class's first."""
        if self.start is None:
            return images
        images, tiles = images.clone(), self.task.codec.tiles
        for label, span in self.classes.items():
            slots = (self._slots(label)[:, None] * tiles + torch.arange(tiles)).flatten()
            earlier = self.start.by_class[label]
            if len(chosen := earlier[slots[slots < len(earlier)]]):
                images[span.start : span.start + len(chosen)] = self.start.take(chosen)
        return images

    def _choose(self, init: Init) -> Tensor:
        pools = [(self.candidates(label), count) for label, count in self.counts.items()]
        if init != "medoids":
            return torch.cat([pool[:count] for pool, count in pools])
        seconds = self.seconds_left() * _MEDOID_SHARE / len(pools)
        return torch.cat([self._sampler.medoids(*pool, seconds) for pool in pools])

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.real)

    def candidates(self, label: int) -> Tensor:
        """A class's images in random order; where parts share the class, this part's own."""
        members, slots = self.real.by_class[label], self.task.counts[label]
        members = members[torch.isin(torch.arange(len(members)) % slots, self._slots(label))]
        return members[torch.randperm(len(members))]

    def _slots(self, label: int) -> Tensor:
        """Which of a class's stored images are in this part, counted within the class."""
        first = bisect_left(self.task.labels, label)
        start, end = (bisect_left(self.part, i) for i in (first, first + self.task.counts[label]))
        return torch.tensor(self.part[start:end]) - first

    def batches(self, size: int, *, balanced: bool) -> Batches:
        """A function that gives a class's real batch for a step. Call this before the loop.

        Balanced batches each resemble their whole class, and take seconds to find. A class with too
        few images for that, or too little time, gets random ones.

        Given a tuple of classes, the function returns (size, classes, channels, height, width).
        """
        seconds = self.seconds_left() * _BALANCE_SHARE if balanced else 0
        return self._sampler.batches(list(self.classes), size, seconds)

    def shrink(self, images: Tensor) -> Tensor:
        """From full-size images to the tiles that a method optimises."""
        return self.task.codec.encode(images)

    def enlarge(self, tiles: Tensor) -> Tensor:
        """The training images that these tiles become once stored. Gradients flow through."""
        return self.task.codec.decode(tiles, self.real.size)

    def train(
        self,
        network: nn.Module,
        recipe: Recipe,
        *,
        share: float | None = None,
        stage: str,
        cache: bool = False,
        snapshots: Snapshots | None = None,
    ) -> float:
        """Train a classifier on the real images, as one checkpointed loop that workers share.

        With `cache`, a later run with the same data, recipe and seed takes these weights instead.
        `snapshots` keeps the weights along the way. Returns the fraction that it gets right in a
        sample of those same images.
        """
        loops, entry, recipe = self.loops, None, recipe.with_default(self.augmentation)
        kept = {"snapshots": snapshots.weights} if snapshots else {}
        if cache and self.trained:
            settings = (recipe, loops.seed, loops.fixed_steps, len(snapshots or ()))
            entry = self.trained.entry(network, *settings, self.device.type)

        def steps(count: int, **state: Any) -> Iterator[Step]:
            loop = loops(count, entry, share=share, stage=stage, **state, **kept)
            return snapshots.during(loop) if snapshots else loop

        trainer.train(network, self.real, recipe, HardLabels(), steps, loops.workers)
        if entry and entry.found:
            self.note(f"{stage}: taken from the cache (--restart trains it again).")
        count = min(_ACCURACY_SAMPLE, _ACCURACY_PIXELS // math.prod(self.real.size) + 16)
        sample = self.real.subset(torch.randperm(len(self.real))[:count])
        return int(trainer.correct_by_class(network, sample).sum()) / len(sample)

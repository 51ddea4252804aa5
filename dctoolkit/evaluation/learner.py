"""A network under a protocol, which turns samples of images into trials."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from dctoolkit.evaluation.samples import Sample, content
from dctoolkit.evaluation.trials import Runner, Trial
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet


@dataclass(kw_only=True)
class Learner(ABC):
    """Serves one set, with its controls and its source."""

    name: str
    condensed: CondensedSet
    test: Images
    source: Sample | None
    """All the real training images, at the size at which this network takes them."""
    runner: Runner
    pretrained: bool

    @abstractmethod
    def repeats(self, seeds: int | None) -> tuple[int, int]:
        """How many trainings the set gets, and how many controls."""

    @abstractmethod
    def steps(self, length: float) -> int | None:
        """The steps of a training that has this share of the protocol's length."""

    @abstractmethod
    def trial(self, labelled: CondensedSet, sample: Sample, seed: int, length: float) -> Trial:
        """Learn from a sample in place of the set's images, with all else the same."""

    @abstractmethod
    def whole(self, in_full: bool, images: int = 0) -> tuple[Trial, str | None]:
        """Learn from all the source. If that is cut short, also say what is trained instead.

        A training that is cut short still sees `images` images, if the protocol's are fewer.
        """

    @abstractmethod
    def random(self, ipc: int) -> Trial:
        """Learn from one random subset with up to `ipc` of each class, as from a set so large."""

    @property
    def pool(self) -> Sample:
        """The real images that random subsets come from."""
        assert self.source
        return self.source

    @cached_property
    def test_key(self) -> tuple[object, ...]:
        return content(self.test)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began

"""What both kinds of memory keep track of: the classes that have come, and the room for them."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dctoolkit import OptionError
from dctoolkit_avalanche.condenser import ByClass
from dctoolkit_avalanche.pretrained import OWN_MODEL


class Group(NamedTuple):
    """One class of one task."""

    task: int
    label: int


@dataclass(frozen=True, kw_only=True)
class Limits:
    images: int | None
    per_class: int | None = None
    bytes: int | None = None

    def fit(self, counts: list[int]) -> bool:
        """Whether classes of so many images fit as they are, bytes aside."""
        if self.per_class:
            return max(counts) <= self.share(len(counts))
        return self.images is None or sum(counts) <= self.images

    def share(self, classes: int) -> int:
        """The stored images that each class may have."""
        if self.images is None:
            return self.per_class or sys.maxsize
        each = self.per_class or max(1, self.images // classes)
        if each * classes > self.images:
            raise OptionError(
                f"a memory of {self.images} images is too small for {classes} classes of {each}; "
                f"max_size must be {each * classes} or more"
            )
        return each


@dataclass(kw_only=True)
class Groups:
    """Groups are numbered as they arrive, and those numbers are the classes of the memory's set."""

    groups: list[Group] = field(default_factory=list)
    seen: list[int] = field(default_factory=list)
    """How many real images each group has had."""
    held: list[int] = field(default_factory=list)
    """Each group's training images. Any more in the set are repeats that fill a packed image."""
    judged: bool = False
    """Whether the augmentation was chosen on a full experience, not on a stream's few images."""

    def number(self, images: Mapping[Group, Tensor]) -> ByClass:
        """Enter an experience's groups."""
        self.groups = list(dict.fromkeys([*self.groups, *sorted(images)]))
        counts = [len(images.get(group, ())) for group in self.groups]
        self.seen = [count + sum(self.seen[n : n + 1]) for n, count in enumerate(counts)]
        return {n: images[group] for n, group in enumerate(self.groups) if group in images}

    def described(self, metadata: Any, counts: list[int]) -> Any:
        """A set's metadata, changed to describe this memory with so many stored images."""
        labels = tuple(group.label for group in self.groups)
        unique = len(set(labels)) == len(labels)
        names = tuple(str(y) if unique else f"task {t} class {y}" for t, y in self.groups)
        return replace(
            metadata,
            classes=names,
            label_values=labels if unique else names,
            ipc=max(counts),
            chosen=None,
            backbone=None if metadata.backbone == OWN_MODEL else metadata.backbone,
            source=replace(metadata.source, name="replay memory", images=0, holdout=0.0),
        )


def joined(first: ByClass, second: ByClass) -> ByClass:
    both = {n: torch.cat([first[n], own]) for n, own in second.items() if n in first}
    return dict(sorted((first | second | both).items()))

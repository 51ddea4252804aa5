"""The images that are remembered, and how they take in each experience."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

import dctoolkit
from dctoolkit import CondensedSet
from dctoolkit_avalanche.condenser import Condenser, Items, Tiles, tiles_of

_NEW_SHARE = 0.75  # of the time, where old classes must shrink too


class Group(NamedTuple):
    """One class of one task."""

    task: int
    label: int


@dataclass
class Memory:
    """Groups are numbered as they arrive, and those numbers are the classes of `condensed`."""

    condenser: Condenser
    groups: list[Group] = field(default_factory=list)
    condensed: CondensedSet | None = None
    taught: bool = False
    """Whether the method makes a teacher."""

    def learn(self, items: Sequence[tuple[Tensor, Group]], ipc: int, started: float) -> None:
        """Condense new images to `ipc` for each group, and bring every other group within that."""
        groups = list(dict.fromkeys([*self.groups, *sorted({group for _, group in items})]))
        numbers = {group: number for number, group in enumerate(groups)}
        new = [(image, numbers[group]) for image, group in items]
        arrived, tiles = {number for _, number in new}, self._tiles()
        factor = (
            self.condensed.metadata.factor if self.condensed else self.condenser.factor(new, ipc)
        )
        crowded = {number for number in tiles if len(tiles[number]) > ipc * factor**2}
        if self.taught:  # one teacher labels the whole memory, so it has to see the old classes too
            new += self._repeated(set(tiles) - arrived, len(new) // len(arrived))
        again = (arrived & set(tiles)) or (crowded and not self.taught)

        fresh = self.condenser.condense(new, ipc, factor, started, _NEW_SHARE if again else 1)
        for number, made in tiles_of(fresh).items():
            if number in arrived:  # the old and the new images of a returning class count alike
                tiles[number] = torch.cat([tiles[number], made]) if number in tiles else made
            elif number in crowded:
                tiles[number] = made
        knows_all = fresh.metadata.label_values == tuple(range(len(groups)))
        self._keep(tiles, groups, fresh if knows_all else fresh.with_hard_labels(), ipc, started)
        self.taught = fresh.teacher is not None

    def shrink(self, ipc: int) -> None:
        if self.condensed:
            self._keep(self._tiles(), self.groups, self.condensed, ipc, time.monotonic())

    def _tiles(self) -> Tiles:
        if self.condensed is None:
            return {}
        data = self.condensed.training_images
        return {n: data.space.to_source(data.pixels[own]) for n, own in enumerate(data.by_class)}

    def _repeated(self, numbers: set[int], count: int) -> Items:
        """These groups' images, each group about `count` long so that no teacher neglects it."""
        assert self.condensed
        labels = self.condensed.training_images.labels.tolist()
        old = [(self.condensed[index][0], n) for index, n in enumerate(labels) if n in numbers]
        sizes = Counter(labels)
        return [item for item in old for _ in range(max(1, count // sizes[item[1]]))]

    def _keep(
        self, tiles: Tiles, groups: list[Group], latest: CondensedSet, ipc: int, started: float
    ) -> None:
        """Shrink what exceeds `ipc`, and store it all as one ordinary set."""
        now, before = latest.metadata, (self.condensed or latest).metadata
        # What suits the whole memory is what has suited every experience.
        families = tuple(f for f in now.augmentation.families if f in before.augmentation.families)
        space = replace(
            now.normalisation,
            low=tuple(map(min, now.normalisation.low, before.normalisation.low)),
            high=tuple(map(max, now.normalisation.high, before.normalisation.high)),
        )
        each = now.codec.tiles
        if crowded := {number: own for number, own in tiles.items() if len(own) > ipc * each}:
            tiles |= self.condenser.shrink(crowded, ipc * each, families, started)

        labels = tuple(group.label for group in groups)
        unique = len(set(labels)) == len(labels)
        names = tuple(str(g.label) if unique else f"task {g.task} class {g.label}" for g in groups)
        metadata = replace(
            now,
            classes=names,
            label_values=labels if unique else names,
            normalisation=space,
            augmentation=dctoolkit.Augmentation(families),
            ipc=ipc,
            source=replace(now.source, name="replay memory", images=0, holdout=0.0),
        )
        ordered = [tiles[number] for number in range(len(groups))]
        pixels = space.quantise(space.from_source(torch.cat(ordered)))
        images = now.codec.write(pixels, latest.shape[1:])["images"]
        numbers = torch.repeat_interleave(torch.tensor([len(own) // each for own in ordered]))
        self.groups, self.condensed = (
            groups,
            CondensedSet(images, numbers, metadata, latest.labeller),
        )

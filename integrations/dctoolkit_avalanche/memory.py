"""The images that are remembered, and how they take in each experience."""

import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from dctoolkit import Augmentation, CondensedSet, DCToolkitWarning, Tiles, TimeBudgetError
from dctoolkit_avalanche.condenser import ByClass, Condenser, by_class, repeated, tiles_of

_NEW_SHARE = 0.75  # of the time, where old classes must shrink too
_WORTH_CONDENSING = 1.0  # seconds
_ENDLESS = 10**6  # the real images that a class of a stream is taken to have


class Group(NamedTuple):
    """One class of one task."""

    task: int
    label: int


@dataclass(kw_only=True)
class Memory:
    """Groups are numbered as they arrive, and those numbers are the classes of `condensed`."""

    groups: list[Group] = field(default_factory=list)
    condensed: CondensedSet | None = None
    seen: list[int] = field(default_factory=list)
    """How many real images each group has had."""
    held: list[int] = field(default_factory=list)
    """Each group's tiles. Any more in `condensed` are repeats that fill its last stored image."""
    whole: bool = True
    """Whether every image so far is held as it came."""
    judged: bool = False
    """Whether the augmentation was chosen on a full experience, not on a stream's few images."""
    soft: bool = False
    """Whether the method makes soft labels."""

    def number(self, images: Mapping[Group, Tensor]) -> ByClass:
        """Enter an experience's groups."""
        self.groups = list(dict.fromkeys([*self.groups, *sorted(images)]))
        counts = [len(images.get(group, ())) for group in self.groups]
        self.seen = [count + sum(self.seen[n : n + 1]) for n, count in enumerate(counts)]
        return {n: images[group] for n, group in enumerate(self.groups) if group in images}

    def keep_all(self, new: ByClass, condenser: Condenser, *, streamed: bool) -> None:
        """Add images as they are, to a memory that is still whole."""
        images, like = _joined(self._tiles(), new), self.condensed
        if like is None or not streamed:
            like = condenser.describe(images, "none" if streamed else "auto")
        self.judged |= not streamed
        self._store(images, like, Tiles())

    def learn(self, new: ByClass, ipc: int, condenser: Condenser, deadline: float) -> None:
        """Condense new images to `ipc` for each group, and bring every other group within that."""
        tiles = self._tiles()
        if self.whole:
            tiles, new, self.judged = {}, _joined(tiles, new), False
        codec = self._codec(new, ipc, tuple(map(len, new.values())), condenser)
        most, size = ipc * codec.tiles, _size(new)
        real = dict(new)
        if self.soft:  # one set of labels covers the whole memory, so the old classes take part
            mean = sum(map(len, new.values())) // len(new)
            old = {n: repeated(codec.decode(own, size), mean) for n, own in tiles.items()}
            real = _joined(old, new)
        shrinks = any(n in new or (len(own) > most and not self.soft) for n, own in tiles.items())
        left = deadline - time.monotonic()
        fresh = condenser.condense(
            {number: repeated(own, most) for number, own in real.items()},
            ipc,
            deadline - (1 - _NEW_SHARE) * left * shrinks,
            factor=codec.factor,
        )
        made, self.soft = tiles_of(fresh), fresh.soft
        if len(made) < len(self.groups):
            fresh = fresh.with_hard_labels()
        if fresh.labeller.per_image:
            tiles = made
        else:
            tiles |= {n: made[n] for n, own in tiles.items() if len(own) > most and n in made}
            # The old and the new images of a returning class count alike.
            fitted = {
                n: made[n] if len(own) > most else codec.encode(own) for n, own in new.items()
            }
            tiles = _joined(tiles, fitted)
        families = fresh.metadata.augmentation.families
        if self.condensed and self.judged:  # what suits the memory has suited every experience
            families = tuple(f for f in families if f in self._families)
        tiles |= _shrunk(tiles, most, families, condenser, deadline)
        self.whole, self.judged = False, True
        self._store(tiles, fresh, codec, families)

    def sample(self, new: ByClass, ipc: int, condenser: Condenser, deadline: float) -> None:
        """Take in a few images of a stream, so that each class holds a fair sample of all it had.

        Condensing a handful more than there is room for would gain nothing. So the method runs only
        when classes must shrink, which is when new ones appear, and only if it meets the deadline.
        """
        like = self.condensed or condenser.describe(new, "none")
        codec, tiles = self._codec(new, ipc, (_ENDLESS,), condenser), self._tiles()
        most = ipc * codec.tiles
        if self.whole:
            tiles = {number: codec.encode(own) for number, own in tiles.items()}
        if not condenser.seconds or deadline - time.monotonic() >= _WORTH_CONDENSING:
            with suppress(TimeBudgetError):
                families = like.metadata.augmentation.families
                tiles |= _shrunk(tiles, most, families, condenser, deadline, insist=False)
        stream = torch.Generator().manual_seed(condenser.options.get("seed", 0) + sum(self.seen))
        for number, own in tiles.items():
            if len(own) > most:
                tiles[number] = own[torch.randperm(len(own), generator=stream)[:most]]
        for number, own in new.items():
            kept = list(tiles.get(number, ()))
            for count, tile in enumerate(codec.encode(own), self.seen[number] - len(own) + 1):
                if len(kept) < most:
                    kept.append(tile)
                elif (slot := int(torch.randint(count, (), generator=stream))) < most:
                    kept[slot] = tile
            tiles[number] = torch.stack(kept)
        if like.labeller.per_image or len(like.classes) < len(self.groups):
            like = like.with_hard_labels()
        self.whole = False
        self._store(tiles, like, codec)

    def shrink(self, ipc: int, condenser: Condenser, deadline: float) -> None:
        assert self.condensed
        like, tiles = self.condensed, self._tiles()
        codec = Tiles(like.metadata.factor)
        most = ipc * codec.tiles
        if max(self.held) <= most:
            return
        if like.labeller.per_image:
            real = {n: codec.decode(own, like.shape[1:]) for n, own in tiles.items()}
            like = condenser.condense(real, ipc, deadline, factor=codec.factor)
            tiles = tiles_of(like)
        tiles |= _shrunk(tiles, most, self._families, condenser, deadline)
        self.whole = False
        self._store(tiles, like, codec, self._families)

    @property
    def _families(self) -> tuple[str, ...]:
        return self.condensed.metadata.augmentation.families if self.condensed else ()

    def _codec(
        self, new: ByClass, ipc: int, counts: tuple[int, ...], condenser: Condenser
    ) -> Tiles:
        """Packing is chosen when the memory first overflows."""
        if self.condensed and not self.whole:
            return Tiles(self.condensed.metadata.factor)
        return condenser.packing((next(iter(new.values())).shape[1], *_size(new)), ipc, counts)

    def _tiles(self) -> ByClass:
        stored = by_class(self.condensed) if self.condensed else []
        return {
            n: own[:count] for n, (own, count) in enumerate(zip(stored, self.held, strict=True))
        }

    def _store(
        self,
        tiles: ByClass,
        like: CondensedSet,
        codec: Tiles,
        families: tuple[str, ...] | None = None,
    ) -> None:
        """Make one ordinary set of the tiles, with the normalisation and the labels of `like`."""
        self.held = [len(tiles[number]) for number in range(len(self.groups))]
        counts = [-(-held // codec.tiles) for held in self.held]
        filled = torch.cat([repeated(tiles[n], c * codec.tiles) for n, c in enumerate(counts)])
        metadata = like.metadata
        # The range only ever widens, and seldom, so old images are not rounded over and over.
        spaces = [metadata.normalisation, (self.condensed or like).metadata.normalisation]
        lows = [space.low for space in spaces] + [filled.amin((0, 2, 3)).add(1e-5).tolist()]
        highs = [space.high for space in spaces] + [filled.amax((0, 2, 3)).sub(1e-5).tolist()]
        space = replace(spaces[0], low=tuple(map(min, *lows)), high=tuple(map(max, *highs)))
        augmentation = metadata.augmentation if families is None else Augmentation(families)
        metadata = replace(
            metadata, normalisation=space, factor=codec.factor, augmentation=augmentation
        )
        images = codec.write(space.quantise(space.from_source(filled)), like.shape[1:])["images"]
        numbers = torch.repeat_interleave(torch.tensor(counts))
        self.condensed = self.named(CondensedSet(images, numbers, metadata, like.labeller))

    def named(self, made: CondensedSet) -> CondensedSet:
        """A set with a class for each group, described as this memory."""
        labels = tuple(group.label for group in self.groups)
        unique = len(set(labels)) == len(labels)
        names = tuple(str(y) if unique else f"task {t} class {y}" for t, y in self.groups)
        metadata = replace(
            made.metadata,
            classes=names,
            label_values=labels if unique else names,
            ipc=int(made.labels.bincount().max()),
            chosen=None,
            source=replace(made.metadata.source, name="replay memory", images=0, holdout=0.0),
        )
        return replace(made, metadata=metadata)


def _shrunk(
    tiles: ByClass,
    most: int,
    families: tuple[str, ...],
    condenser: Condenser,
    deadline: float,
    insist: bool = True,
) -> ByClass:
    """Condense crowded classes at their tiles' size: to enlarge and pack again would blur them."""
    if not (crowded := {number: own for number, own in tiles.items() if len(own) > most}):
        return {}
    augment = ",".join(families) or "none"
    with warnings.catch_warnings():  # a weak teacher, for one, is of no account here
        warnings.simplefilter("ignore", DCToolkitWarning)
        return tiles_of(
            condenser.condense(crowded, most, deadline, insist=insist, factor=1, augment=augment)
        )


def _joined(first: ByClass, second: ByClass) -> ByClass:
    both = {n: torch.cat([first[n], own]) for n, own in second.items() if n in first}
    return dict(sorted((first | second | both).items()))


def _size(images: ByClass) -> tuple[int, int]:
    *_, height, width = next(iter(images.values())).shape
    return height, width

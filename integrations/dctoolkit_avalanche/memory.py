"""The images that are remembered, and how they take in each experience."""

import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dctoolkit import Augmentation, CondensedSet, DCToolkitWarning, Tiles, TimeBudgetError
from dctoolkit_avalanche.condenser import ByClass, Condenser, by_class, repeated, shape_of, tiles_of
from dctoolkit_avalanche.groups import Groups, Limits, joined

_NEW_SHARE = 0.75  # of the time, where old classes must shrink too
_WORTH_CONDENSING = 1.0  # seconds
_ENDLESS = 10**6  # the real images that a class of a stream is taken to have


@dataclass(kw_only=True)
class Memory(Groups):
    """A number of raw images, perhaps packed."""

    condensed: CondensedSet | None = None
    whole: bool = True
    """Whether every image so far is held as it came."""
    soft: bool = False
    """Whether the method makes soft labels."""

    def take(
        self, new: ByClass, limits: Limits, condenser: Condenser, deadline: float, streamed: bool
    ) -> None:
        """Take in an experience's images, whose groups have been numbered."""
        if self.whole and limits.fit(self.seen):
            self._keep_all(new, condenser, streamed)
        else:
            update = self._sample if streamed else self._learn
            update(new, limits.share(len(self.groups)), condenser, deadline)

    def _keep_all(self, new: ByClass, condenser: Condenser, streamed: bool) -> None:
        """Add images as they are, to a memory that is still whole."""
        images, like = joined(self._tiles(), new), self.condensed
        if like is None or not streamed:
            like = condenser.describe(images, "none" if streamed else "auto")
        self.judged |= not streamed
        self._store(images, like, Tiles())

    def _learn(self, new: ByClass, ipc: int, condenser: Condenser, deadline: float) -> None:
        """Condense new images to `ipc` for each group, and bring every other group within that."""
        tiles = self._tiles()
        if self.whole:
            tiles, new, self.judged = {}, joined(tiles, new), False
        codec = self._codec(new, ipc, tuple(map(len, new.values())), condenser)
        most, size = ipc * codec.tiles, shape_of(new)[1:]
        real = dict(new)
        if self.soft:  # one set of labels covers the whole memory, so the old classes take part
            mean = sum(map(len, new.values())) // len(new)
            old = {n: repeated(codec.decode(own, size), mean) for n, own in tiles.items()}
            real = joined(old, new)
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
            tiles = joined(tiles, fitted)
        families = fresh.metadata.augmentation.families
        if self.condensed and self.judged:  # what suits the memory has suited every experience
            families = tuple(f for f in families if f in self._families)
        tiles |= _shrunk(tiles, most, families, condenser, deadline)
        self.whole, self.judged = False, True
        self._store(tiles, fresh, codec, families)

    def _sample(self, new: ByClass, ipc: int, condenser: Condenser, deadline: float) -> None:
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
        stream = torch.Generator().manual_seed(condenser.seed + sum(self.seen))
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

    @property
    def exact(self) -> bool:
        """Whether storing an image leaves it as it was."""
        return self.condensed is None or self.condensed.metadata.codec.tiles == 1

    @property
    def counts(self) -> list[int]:
        """Each group's items."""
        return list(self.condensed.training_images.counts) if self.condensed else []

    @property
    def metadata(self) -> Any:
        return self.condensed and self.condensed.metadata

    def image(self, index: int) -> Tensor:
        """Not the set's own item, which a user's `transform` would change."""
        assert self.condensed
        data, codec = self.condensed.training_images, self.metadata.codec
        pixels = codec.decode(data.pixels[data.rows[index]][None].float(), data.size)
        return data.space.to_source(pixels[0])

    def degraded(self, images: Tensor) -> Tensor:
        """(count, channels, height, width) images, as coarse as the memory's own."""
        assert self.condensed
        codec = self.condensed.metadata.codec
        return codec.decode(codec.encode(images), (images.shape[2], images.shape[3]))

    def shrink(self, limits: Limits, condenser: Condenser, deadline: float) -> None:
        assert self.condensed
        like, tiles, ipc = self.condensed, self._tiles(), limits.share(len(self.groups))
        codec = Tiles(like.metadata.factor)
        most = ipc * codec.tiles
        if max(self.held) <= most or (self.whole and limits.fit(self.held)):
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
        return condenser.packing(shape_of(new), ipc, counts)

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
        self.condensed = CondensedSet(
            images, numbers, self.described(metadata, counts), like.labeller
        )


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

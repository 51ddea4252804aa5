"""A memory measured in bytes. Its images are coded once, and only ever dropped after that."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dctoolkit import Augmentation, CondensedSet, Method, OptionError, Quantiser
from dctoolkit_avalanche import files
from dctoolkit_avalanche.condenser import ByClass, Condenser, repeated, tiles_of
from dctoolkit_avalanche.groups import Groups, Limits

_FINAL_CLASSES = 10  # the step is chosen once, and must suit the share that a class ends with
_SPARE = 1.1  # more images are made than seem to fit, since their size is only estimated
_SAMPLE = 256  # images of each class
_HEADER, _CLASS_HEADER = 3000, 20  # bytes of a file beside its images, at most
_FINEST_STEP = 4.0
_CLIPPED = 0.1  # of the range of values; new images that pass it by more widen it


def coded_condenser(method: str | type[Method] | None, options: dict[str, Any]) -> Condenser:
    """Herding is the default: its first images are the best few, so a class can lose its last."""
    if options.get("factor", 1) != 1:
        raise OptionError("factor packs raw images and max_bytes codes them; give one or the other")
    if method is None and "backbone" not in options:
        options = {"network": "convnet:width=32"} | options  # which needs no download
    return Condenser(method or "herding", options)


@dataclass(kw_only=True)
class CodedMemory(Groups):
    """Each class's images are in the order in which they are kept."""

    file: bytes = b""
    step: float = 0.0

    exact = False

    @cached_property
    def condensed(self) -> CondensedSet | None:
        return files.from_bytes(self.file) if self.file else None

    @property
    def counts(self) -> list[int]:
        return self.held

    def rest(self) -> None:
        """Free the decoded images."""
        vars(self).pop("condensed", None)

    def degraded(self, images: Tensor) -> Tensor:
        """(count, channels, height, width) images, with the artefacts of the memory's own."""
        return self._quantiser.decode(self._quantiser.encode(images))

    def take(
        self, new: ByClass, limits: Limits, condenser: Condenser, deadline: float, streamed: bool
    ) -> None:
        assert limits.bytes
        like, codes = self.condensed, self._codes()
        judged = (
            like if like and streamed else condenser.describe(new, "none" if streamed else "auto")
        )
        families = judged.metadata.augmentation.families
        if like and self.judged:  # what suits the memory has suited every experience
            families = tuple(f for f in families if f in like.metadata.augmentation.families)
        self.judged |= not streamed
        metadata = (like or judged).metadata

        if like:
            quantiser, codes = _widened(self._quantiser, codes, new)
            each = like.nbytes["images"] / len(like)
        else:
            quantiser, each = self._first_quantiser(new, metadata, limits, streamed)
        fitting = int(_SPARE * limits.bytes / each / len(self.groups))
        most = min(limits.share(len(self.groups)), max(1, fitting))
        if not streamed and max(map(len, new.values())) > most:
            new, metadata = _condensed(new, most, each, condenser, deadline)
        stream = torch.Generator().manual_seed(condenser.seed + sum(self.seen))
        for number, own in new.items():
            fresh_codes = quantiser.encode(own)
            old = codes.get(number, fresh_codes[:0])
            if streamed:
                codes[number] = _sampled(old, fresh_codes, self.seen[number], stream)
            else:  # the old and the new images of a returning class count alike
                turns = torch.cat([torch.arange(len(old)), torch.arange(len(own))])
                codes[number] = torch.cat([old, fresh_codes])[turns.argsort(stable=True)]
        augmentation = Augmentation(families)
        metadata = replace(metadata, normalisation=quantiser.space, augmentation=augmentation)
        self._store(codes, quantiser, metadata, limits, most)

    def shrink(self, limits: Limits, condenser: Condenser, deadline: float) -> None:
        assert self.condensed
        most = limits.share(len(self.groups))
        self._store(self._codes(), self._quantiser, self.condensed.metadata, limits, most)

    @property
    def _quantiser(self) -> Quantiser:
        assert self.condensed
        return Quantiser(self.condensed.metadata.normalisation, self.step)

    def _first_quantiser(
        self, new: ByClass, metadata: Any, limits: Limits, streamed: bool
    ) -> tuple[Quantiser, float]:
        """The quantiser for the whole run, and the bytes that an image takes under it."""
        assert limits.bytes
        images = torch.cat([own[:: len(own) // _SAMPLE + 1] for own in new.values()])
        share = limits.bytes / max(_FINAL_CLASSES, len(self.groups))
        available = min(limits.share(len(self.groups)), math.inf if streamed else max(self.seen))
        quantiser = Quantiser.for_budget(images, metadata.normalisation, share, available)
        labels = torch.zeros(len(images), dtype=torch.int64)
        sample = quantiser.write(quantiser.encode(images), labels, metadata)
        return quantiser, sample.nbytes["images"] / len(sample)

    def _codes(self) -> ByClass:
        if self.condensed is None:
            return {}
        return dict(enumerate(self._quantiser.read(self.condensed).split(self.held)))

    def _store(
        self, codes: ByClass, quantiser: Quantiser, metadata: Any, limits: Limits, most: int
    ) -> None:
        """Keep the first `most` of each class, or as many as fit."""
        assert limits.bytes
        while True:
            kept = [codes[number][:most] for number in range(len(self.groups))]
            held = [len(own) for own in kept]
            about = replace(self.described(metadata, held), bytes=limits.bytes, losses=())
            labels = torch.repeat_interleave(torch.tensor(held))
            made = quantiser.write(torch.cat(kept), labels, about)
            if (excess := made.file_size - limits.bytes) <= 0:
                break
            if max(held) == 1:
                raise OptionError(
                    f"{limits.bytes:,} bytes are too few for {len(held):,} classes; "
                    f"max_bytes must be {made.file_size:,} or more"
                )
            room, most = len(made) * (1 - excess / made.nbytes["images"]), max(held) - 1
            while most > 1 and sum(min(count, most) for count in held) > room:
                most -= 1
        self.held, self.step, self.file = held, quantiser.step, files.to_bytes(made)
        self.rest()


def _condensed(
    new: ByClass, most: int, each: float, condenser: Condenser, deadline: float
) -> tuple[ByClass, Any]:
    """At most so many images of each class, for about `each` bytes; and how they were made."""
    *_, height, width = next(iter(new.values())).shape
    budget = _HEADER + len(new) * (_CLASS_HEADER + most * math.ceil(each))
    storage: dict[str, Any] = (
        {"bytes": budget} if condenser.wants_bytes((height, width)) else {"factor": 1}
    )
    padded = {number: repeated(own, most) for number, own in new.items()}
    fresh = condenser.condense(padded, most, deadline, **storage)
    if fresh.soft:
        raise OptionError("a memory in bytes holds hard labels; choose another method")
    made = tiles_of(fresh)
    return {n: made[n] if len(own) > most else own for n, own in new.items()}, fresh.metadata


def _sampled(old: Tensor, new: Tensor, seen: int, stream: torch.Generator) -> Tensor:
    """The start of a random order of all `seen` images, of which `old` was the start before."""
    order = list(range(len(old)))
    for number in range(len(new)):
        place = int(torch.randint(seen - len(new) + number + 1, (), generator=stream))
        if place <= len(order):
            order.insert(place, len(old) + number)
    return torch.cat([old, new])[order]


def _widened(quantiser: Quantiser, codes: ByClass, new: ByClass) -> tuple[Quantiser, ByClass]:
    """Old images are coded a second time only if new ones would otherwise be badly clipped."""
    space = quantiser.space
    low, high = torch.tensor(space.low), torch.tensor(space.high)
    least = torch.stack([own.amin((0, 2, 3)) for own in new.values()]).amin(0).minimum(low)
    greatest = torch.stack([own.amax((0, 2, 3)) for own in new.values()]).amax(0).maximum(high)
    if (greatest - least <= (1 + _CLIPPED) * (high - low)).all():
        return quantiser, codes
    space = replace(space, low=tuple(least.tolist()), high=tuple(greatest.tolist()))
    # The step is in levels of a byte, each of which now stands for more.
    finer = quantiser.step * float(((high - low) / (greatest - least)).min())
    wider = Quantiser(space, round(max(finer, min(quantiser.step, _FINEST_STEP)), 4))
    return wider, {number: wider.encode(quantiser.decode(own)) for number, own in codes.items()}

"""A memory measured in bytes. Its images are coded once, and only ever dropped after that."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from dctoolkit import Augmentation, CondensedSet, OptionError, Quantiser
from dctoolkit_avalanche import files
from dctoolkit_avalanche.condenser import ByClass, Condenser, repeated, shape_of
from dctoolkit_avalanche.deflated import Deflated
from dctoolkit_avalanche.groups import Groups, Limits

_FINAL_CLASSES = 10  # the step is chosen once, and must suit the share that a class ends with
_SPARE = 1.1  # more images are made than seem to fit, since their size is only estimated
_SAMPLE = 256  # images of each class
_HEADER, _MOST_HEADER, _CLASS_HEADER = 2000, 3000, 20  # bytes of a file beside its images
_LEAST_IMAGE = 24  # bytes; `compress` refuses fewer
_FINEST_STEP = 4.0
_CLIPPED = 0.1  # of the range of values; new images that pass it by more widen it


@dataclass(kw_only=True)
class CodedMemory(Groups):
    """Each class's images are in the order in which they are kept."""

    file: bytes = b""
    step: float = 0.0
    metadata: Any = field(init=False, default=None)
    """The file's."""
    codes: Deflated = field(init=False)
    """The file's too, which can be read only from start to end."""

    exact = soft = False

    def __post_init__(self) -> None:
        if made := self.condensed:
            self.metadata = made.metadata
            self.codes = Deflated.of(self._quantiser.read(made))

    @property
    def condensed(self) -> CondensedSet | None:
        return files.from_bytes(self.file) if self.file else None

    @property
    def counts(self) -> list[int]:
        return self.held

    def image(self, index: int) -> Tensor:
        return self._quantiser.decode(self.codes.take([index]))[0]

    def degraded(self, images: Tensor) -> Tensor:
        """(count, channels, height, width) images, with the artefacts of the memory's own."""
        return self._quantiser.decode(self._quantiser.encode(images))

    def take(
        self, new: ByClass, limits: Limits, condenser: Condenser, deadline: float, streamed: bool
    ) -> None:
        assert limits.bytes
        metadata, codes = self.metadata, self._by_class()
        judged = metadata
        if not (metadata and streamed):
            judged = condenser.describe(new, "none" if streamed else "auto").metadata
        families = judged.augmentation.families
        if metadata and self.judged:  # what suits the memory has suited every experience
            families = tuple(f for f in families if f in metadata.augmentation.families)
        self.judged |= not streamed

        if metadata:
            quantiser, codes = _widened(self._quantiser, codes, new)
        else:
            metadata = judged
            most = min(limits.share(len(self.groups)), math.inf if streamed else max(self.seen))
            space, class_bytes = judged.normalisation, self._lasting_bytes(limits)
            quantiser = Quantiser.for_budget(_sample(new), space, class_bytes, most)
        stream = torch.Generator().manual_seed(condenser.seed + sum(self.seen))
        if streamed:
            fresh = {number: quantiser.encode(own) for number, own in new.items()}
        else:
            fresh, metadata = self._best(new, quantiser, metadata, limits, condenser, deadline)
        for number, own in fresh.items():
            old = codes.get(number, own[:0])
            if streamed:
                codes[number] = _sampled(old, own, self.seen[number], stream)
            else:  # the old and the new images of a returning class count alike
                turns = torch.cat([torch.arange(len(old)), torch.arange(len(own))])
                codes[number] = torch.cat([old, own])[turns.argsort(stable=True)]
        augmentation = Augmentation(families)
        metadata = replace(metadata, normalisation=quantiser.space, augmentation=augmentation)
        self._store(codes, quantiser, metadata, limits)

    def shrink(self, limits: Limits, condenser: Condenser, deadline: float) -> None:
        self._store(self._by_class(), self._quantiser, self.metadata, limits)

    @property
    def _quantiser(self) -> Quantiser:
        return Quantiser(self.metadata.normalisation, self.step)

    def _lasting_bytes(self, limits: Limits) -> float:
        """The share that a class is likely to end with."""
        assert limits.bytes
        return limits.bytes / max(_FINAL_CLASSES, len(self.groups))

    def _best(
        self,
        new: ByClass,
        quantiser: Quantiser,
        metadata: Any,
        limits: Limits,
        condenser: Condenser,
        deadline: float,
    ) -> tuple[ByClass, Any]:
        """The codes of as many images as may fit, the best first; and how they were made.

        A method that works through the codec makes only those that later classes will leave room
        for. Random real images fill the rest.
        """
        assert limits.bytes
        each, classes = _image_bytes(quantiser, _sample(new), metadata), len(self.groups)
        count = most = min(limits.share(classes), math.ceil(_SPARE * limits.bytes / each / classes))
        storage = {"factor": 1}
        if condenser.wants_bytes(shape_of(new)):
            count = min(most, math.ceil(self._lasting_bytes(limits) / each))
            images = count * len(new)  # at `each`, it is coded at about the memory's own step
            least = _MOST_HEADER + images * _LEAST_IMAGE
            storage = {"bytes": max(_HEADER + int(images * each), least) + _CLASS_HEADER * len(new)}
        codes = {n: quantiser.encode(own) for n, own in new.items() if len(own) <= count}
        if len(codes) == len(new):
            return codes, metadata
        padded = {number: repeated(own, count) for number, own in new.items()}
        made = condenser.condense(padded, count, deadline, insist=True, **storage)
        if made.soft:
            raise OptionError("a memory in bytes holds hard labels; choose another method")
        stream = torch.Generator().manual_seed(condenser.seed + condenser.runs)
        numbers = map(int, made.metadata.label_values or ())
        for number, best in zip(numbers, quantiser.read(made).split(count), strict=True):
            if number not in codes:
                order = torch.randperm(len(new[number]), generator=stream)
                others = new[number][order[: min(most, len(order)) - count]]
                codes[number] = torch.cat([best, quantiser.encode(others)])
        return codes, made.metadata

    def _by_class(self) -> ByClass:
        if not self.file:
            return {}
        return dict(enumerate(self.codes.take(range(sum(self.held))).split(self.held)))

    def _store(self, codes: ByClass, quantiser: Quantiser, metadata: Any, limits: Limits) -> None:
        """Keep as many of each class's first images as fit."""
        assert limits.bytes
        most = limits.share(len(self.groups))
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
        self.metadata, self.codes = about, Deflated.of(torch.cat(kept))


def _sample(images: ByClass) -> Tensor:
    return torch.cat([own[:: len(own) // _SAMPLE + 1] for own in images.values()])


def _image_bytes(quantiser: Quantiser, images: Tensor, metadata: Any) -> float:
    """What one of these takes in a file."""
    labels = torch.zeros(len(images), dtype=torch.int64)
    made = quantiser.write(quantiser.encode(images), labels, metadata)
    return made.nbytes["images"] / len(made)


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

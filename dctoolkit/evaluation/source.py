"""Find a set's source again, and read real images as that source was read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor

from dctoolkit.data.holdout import cut, fingerprint
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.named import NAMES, named_source
from dctoolkit.data.reopen import readings, remembered, source_request
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Reader, Request, Size, Source, Split
from dctoolkit.errors import DataError, some
from dctoolkit.evaluation.matching import like_set, matching_request, with_channels
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet

OWN_SOURCE = "the test data is what this set was made from; test on held-out images"

AtSize = Callable[[Size], Images]
"""The same images in the same order, decoded at any height and width when first asked for."""


@dataclass(frozen=True, kw_only=True)
class Training:
    """A set's source, cut as it was for the method."""

    source: Source
    real_at: AtSize
    validation_at: AtSize
    held_out: list[str]
    """The names of the validation images."""


def subset_at(images_at: AtSize, indices: Tensor, size: Size) -> Images:
    return images_at(size).subset(indices)


def size_read(condensed: CondensedSet) -> Size:
    height, width = condensed.metadata.source.size or condensed.shape[1:]
    return height, width


def find_training(
    condensed: CondensedSet,
    train: Data | None,
    request: Request,
    options: ReadOptions,
    perhaps: Data | None = None,
) -> Training | None:
    """The set's source from `train`, or else from where it was last read, or else `perhaps`."""
    record = condensed.metadata.source

    def sources() -> Iterator[Source]:
        if named := [data for data in (train, condensed.origin) if data is not None]:
            yield from readings(record, named[0], options)
            return
        yield from remembered(record, options)
        if perhaps is not None:
            yield from readings(record, perhaps, options)
        elif record.built_in and record.name in NAMES:
            yield named_source(record.name)

    for source in sources():
        if not record.images:
            return _any_source(condensed, source, request)
        try:
            if training := _same_source(condensed, source, request):
                return training
        except DataError:
            if train is not None and record.reading > 1:
                raise
    if train is not None:
        name = open_source(train, options).name
        raise DataError(f"{name!r} is not the data that this set was made from")
    return None


def _same_source(condensed: CondensedSet, source: Source, request: Request) -> Training | None:
    """A Python data set may augment at random, so only its classes and length are compared."""
    record = condensed.metadata.source

    @cache
    def split_at(size: Size) -> Split:
        return source.train(source_request(record, request, size))

    split = split_at(size_read(condensed))
    if len(split.classes) != len(condensed.classes):
        return None
    data = cut(split, record.holdout)
    similar = split.classes == condensed.classes and len(data.real) == record.images
    if data.fingerprint != record.fingerprint and not (similar and source.location is None):
        return None

    def resized(images: Images, size: Size) -> Images:
        pixels = with_channels(split_at(size).pixels, images.shape[0])
        return replace(images, pixels=pixels, size=size)

    return Training(
        source=source,
        real_at=partial(resized, data.real),
        validation_at=partial(resized, data.validation),
        held_out=split.names(data.validation.rows.tolist()),
    )


def _any_source(condensed: CondensedSet, source: Source, request: Request) -> Training:
    """A set that was made from no data stands for no one source: any with its classes will do."""
    real_at = reading_like(condensed, source, source.train, request)
    counts = real_at(condensed.shape[1:]).counts
    if lacking := [name for name, n in zip(condensed.classes, counts, strict=True) if not n]:
        raise DataError(f"{source.name!r} has no training images of class {some(lacking)}")
    nothing = partial(subset_at, real_at, torch.arange(0))
    return Training(source=source, real_at=real_at, validation_at=nothing, held_out=[])


def reading_like(condensed: CondensedSet, source: Source, read: Reader, request: Request) -> AtSize:
    """Other real images, with the set's channels, values and class numbers."""
    record = condensed.metadata.source

    @cache
    def images_at(size: Size) -> Images:
        split = read(matching_request(condensed, request, size))
        if (
            record.images
            and size == size_read(condensed)
            and fingerprint(split) == record.fingerprint
        ):
            raise DataError(OWN_SOURCE)
        return like_set(condensed, split, from_python=source.location is None)

    images_at(size_read(condensed))
    return images_at

"""The real images that a set is judged by: its test images, and its source for the control."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor

from dctoolkit.data.copies import found_in
from dctoolkit.data.holdout import cut, fingerprint
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.named import NAMES, named_source
from dctoolkit.data.reopen import readings, remembered, source_request
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Reader, Request, Size, Source, Split
from dctoolkit.errors import DataError, OptionError, some
from dctoolkit.evaluation.matching import like_set, matching_request, with_channels
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet

HELD_OUT = "{} (the share that compress held out)"
_OWN_SOURCE = "the test data is what this set was made from; test on held-out images"

AtSize = Callable[[Size], Images]
"""The same images in the same order, decoded at any height and width when first asked for."""


@dataclass(frozen=True, kw_only=True)
class References:
    test: Images
    test_name: str
    real: Images | None
    """What the method saw, or None if it cannot be found."""
    left_out: int = 0
    """Test images that the method saw too. They are not in `test`."""
    native: Size | None = None
    """The real images' typical size before any reduction."""
    test_at: AtSize | None = None
    real_at: AtSize | None = None


@dataclass(frozen=True, kw_only=True)
class Training:
    """A set's source, cut as it was for the method."""

    source: Source
    real_at: AtSize
    validation_at: AtSize
    held_out: list[str]
    """The names of the validation images."""


def find_references(
    condensed: CondensedSet,
    test: Data | None,
    train: Data | None,
    validation: bool,
    request: Request,
    options: ReadOptions | None = None,
) -> References:
    """Named test data wins; then the source's held-out split; then the share held out from it."""
    if validation and test is not None:
        raise OptionError("give either test data or validation, not both")
    if test is not None and test is condensed.origin:
        raise DataError(_OWN_SOURCE)
    options, record = options or ReadOptions(), condensed.metadata.source
    request = replace(request, skip_unreadable=request.skip_unreadable or options.skip_unreadable)
    given = None if test is None else open_source(test, options)
    # A whole data set that is named for its test split may well be the source too.
    training = find_training(
        condensed, train, request, options, test if given and given.test else None
    )
    found = partial(references, condensed, training)

    if given:
        test_at = reading_like(condensed, given, given.test or given.train, request)
        return found(given, test_at, given.name)
    if training is None and not record.images:
        raise DataError("this set has no source of its own; name test data with --test")
    if training is None:
        raise DataError(
            f"cannot find {record.name!r} as it was when this set was made; name it with --train, "
            "or name test data with --test"
        )
    source = training.source
    if source.test and not validation and (record.has_test or not training.held_out):
        test_at = reading_like(condensed, source, source.test, request)
        return found(source, test_at, f"{source.name} (its held-out split)")
    if not training.held_out:
        raise DataError(
            f"no images of {source.name!r} were held out; name test data with --test, "
            "or compress again with --holdout 0.1"
        )
    return found(source, training.validation_at, HELD_OUT.format(source.name))


def references(
    condensed: CondensedSet, training: Training | None, source: Source, test_at: AtSize, name: str
) -> References:
    """Without the test images that the method saw, which would score its memory."""
    size, left_out = condensed.shape[1:], 0
    if training:
        read_at = size_read(condensed)
        seen = found_in(test_at(read_at), training.real_at(read_at))
        if seen.all():
            raise DataError(_OWN_SOURCE)
        left_out, test_at = int(seen.sum()), partial(_subset, test_at, (~seen).nonzero()[:, 0])
    return References(
        test=test_at(size),
        test_name=name,
        real=training.real_at(size) if training else None,
        left_out=left_out,
        native=(training.source.train if training else source.test or source.train).measured[0],
        test_at=test_at,
        real_at=training.real_at if training else None,
    )


def _subset(images_at: AtSize, indices: Tensor, size: Size) -> Images:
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
    nothing = partial(_subset, real_at, torch.arange(0))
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
            raise DataError(_OWN_SOURCE)
        return like_set(condensed, split, from_python=source.location is None)

    images_at(size_read(condensed))
    return images_at

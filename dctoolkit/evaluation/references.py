"""The real images that a set is judged by: its test images, and its source for the control."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from dctoolkit.data import origins
from dctoolkit.data.files import same_spelling
from dctoolkit.data.holdout import TrainingData, cut, fingerprint
from dctoolkit.data.readers.named import NAMES, named_source
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Reader, Request, Source, Split
from dctoolkit.errors import DataError, OptionError, some
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet

HELD_OUT = "{} (the share that compress held out)"
_OWN_SOURCE = "the test data is what this set was made from; test on held-out images"


@dataclass(frozen=True, kw_only=True)
class References:
    test: Images
    test_name: str
    real: Images | None
    """What the method saw, or None if it cannot be found."""


def find_references(
    condensed: CondensedSet,
    test: Data | None,
    train: Data | None,
    validation: bool,
    request: Request,
) -> References:
    """Named test data wins; then the source's held-out split; then the share held out from it."""
    if validation and test is not None:
        raise OptionError("give either test data or validation, not both")
    if test is not None and test is condensed.origin:
        raise DataError(_OWN_SOURCE)
    given = None if test is None else open_source(test)
    source = open_source(train) if train is not None else _find_source(condensed, given)
    training = _read_source(condensed, source, request, train is not None) if source else None
    found = partial(References, real=training.real if training else None)

    if given:
        return found(test=_read_test(condensed, given, request), test_name=given.name)
    name = condensed.metadata.source.name
    if source is None and not condensed.metadata.source.images:
        raise DataError("this set has no source of its own; name test data with --test")
    if source is None or training is None:
        raise DataError(
            f"cannot find {name!r} as it was when this set was made; name it with --train, "
            "or name test data with --test"
        )
    if source.test and not validation:
        images = _read_test(condensed, source, request)
        return found(test=images, test_name=f"{source.name} (its held-out split)")
    if not len(training.validation):
        raise DataError(
            f"no images of {source.name!r} were held out; name test data with --test, "
            "or compress again with --holdout 0.1"
        )
    return found(test=training.validation, test_name=HELD_OUT.format(source.name))


def find_training(
    condensed: CondensedSet, train: Data | None, request: Request
) -> tuple[Source, TrainingData] | None:
    """The set's source as the method saw it, from `train` or from where it was last read."""
    source = _find_source(condensed, None) if train is None else open_source(train)
    training = source and _read_source(condensed, source, request, train is not None)
    return (source, training) if source and training else None


def _find_source(condensed: CondensedSet, given: Source | None) -> Source | None:
    record = condensed.metadata.source
    if condensed.origin is not None:
        return open_source(condensed.origin)
    location = origins.recall(record.fingerprint)
    if location and location in NAMES:
        return named_source(location)
    if location and Path(location).exists():
        return open_source(location)
    if given and given.test:  # a whole data set, which may well be the source
        return given
    return named_source(record.name) if record.built_in and record.name in NAMES else None


def _read_source(
    condensed: CondensedSet, source: Source, request: Request, named: bool
) -> TrainingData | None:
    """The source, if it still holds the same images.

    A Python data set may augment at random, so only its classes and length are compared.
    """
    record = condensed.metadata.source
    if not record.images:  # the set stands for no one source, so any with its classes will do
        real = read_like(condensed, source, source.train, request)
        if lacking := [
            name for name, n in zip(condensed.classes, real.counts, strict=True) if not n
        ]:
            raise DataError(f"{source.name!r} has no training images of class {some(lacking)}")
        return TrainingData(real=real, validation=real.subset(real.rows[:0]), fingerprint="")
    skip = bool(record.skipped)
    split = source.train(replace(request, size=condensed.shape[1:], skip_unreadable=skip))
    data = cut(split, record.holdout) if len(split.classes) == len(condensed.classes) else None
    if data and data.fingerprint == record.fingerprint:
        return data
    similar = split.classes == condensed.classes and source.location is None
    if data and similar and len(data.real) == record.images:
        return data
    if named:
        raise DataError(f"{source.name!r} is not the data that this set was made from")
    return None


def _read_test(condensed: CondensedSet, source: Source, request: Request) -> Images:
    return read_like(condensed, source, source.test or source.train, request)


def read_like(condensed: CondensedSet, source: Source, read: Reader, request: Request) -> Images:
    """Other real images, with the set's size, channels, values and class numbers."""
    space, (channels, *size) = condensed.metadata.real_space, condensed.shape
    split = read(replace(request, size=(size[0], size[1]), range=(space.low, space.high)))
    if (
        condensed.metadata.source.images
        and fingerprint(split) == condensed.metadata.source.fingerprint
    ):
        raise DataError(_OWN_SOURCE)
    pixels = split.pixels
    if (pixels.shape[1], channels) == (1, 3):
        pixels = pixels.expand(-1, 3, -1, -1)
    elif (pixels.shape[1], channels) == (3, 1):
        luma = torch.tensor([0.299, 0.587, 0.114])[:, None, None]
        pixels = torch.cat([(p * luma).sum(1, True).round().byte() for p in pixels.split(256)])
    elif pixels.shape[1] != channels:
        raise DataError(f"the test images have {pixels.shape[1]} channels, not {channels}")
    return Images(
        pixels=pixels,
        rows=torch.arange(len(pixels)),
        labels=_class_numbers(condensed, split, from_python=source.location is None)[split.labels],
        num_classes=len(condensed.classes),
        space=space,
        size=(size[0], size[1]),
    )


def _class_numbers(condensed: CondensedSet, test: Split, from_python: bool) -> torch.Tensor:
    """The set's number for each test class: by name, or by label where a side has no names."""
    metadata = condensed.metadata
    by_name = _positions(test.classes, metadata.classes)
    by_label = None
    if test.values and not (test.named and metadata.source.named_classes):
        by_label = _positions(test.values, metadata.label_values or range(len(metadata.classes)))
    # Folders named 0 to 10 sort as 0, 1, 10, 2, so a loader's label 2 may be either class.
    if from_python and not test.named and by_name and by_label and by_name != by_label:
        raise DataError(
            "the test labels could be the classes' names or their positions; give the data set "
            "a `classes` list of names, or string labels"
        )
    if not (numbers := by_name or by_label):
        known = set(map(same_spelling, metadata.classes))
        unknown = [name for name in test.classes if same_spelling(name) not in known]
        raise DataError(f"the test data has class {some(unknown)}, which the set lacks")
    return torch.tensor(numbers)


def _positions(wanted: Iterable[object], among: Iterable[object]) -> list[int] | None:
    """Where each wanted name stands, or None if one is missing."""
    numbers = {same_spelling(str(name)): number for number, name in enumerate(among)}
    found = [numbers.get(same_spelling(str(name)), -1) for name in wanted]
    return None if -1 in found else found

"""The real images that a set is judged by: its test images, and its source for the control."""

from dataclasses import dataclass, replace
from functools import partial

from dctoolkit.data.copies import found_in
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Request, Size, Source
from dctoolkit.errors import DataError, OptionError
from dctoolkit.evaluation.source import (
    OWN_SOURCE,
    AtSize,
    Training,
    find_training,
    reading_like,
    size_read,
    subset_at,
)
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet

HELD_OUT = "{} (the share that compress held out)"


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
        raise DataError(OWN_SOURCE)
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
        return found(source, test_at, f"{source.name} (its test split)")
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
            raise DataError(OWN_SOURCE)
        left_out, test_at = int(seen.sum()), partial(subset_at, test_at, (~seen).nonzero()[:, 0])
    return References(
        test=test_at(size),
        test_name=name,
        real=training.real_at(size) if training else None,
        left_out=left_out,
        native=(training.source.train if training else source.test or source.train).measured[0],
        test_at=test_at,
        real_at=training.real_at if training else None,
    )

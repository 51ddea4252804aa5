"""Read a set's source again, exactly as it was when the set was made."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dctoolkit.data import origins
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.named import NAMES, named_source
from dctoolkit.data.readers.version_1 import training_files
from dctoolkit.data.record import SourceRecord
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Request, Size, Source
from dctoolkit.errors import DataError


def source_request(record: SourceRecord, request: Request, size: Size) -> Request:
    """Today's rules follow from the data, so asking as `compress` did finds its cached pixels."""
    rules = record.rules if record.reading == 1 else None
    return replace(
        request,
        size=size,
        range=None,
        rules=rules,
        min_classes=1,
        skip_unreadable=bool(record.skipped),
    )


def readings(record: SourceRecord, data: Data, given: ReadOptions) -> Iterator[Source]:
    """The ways in which `data` may be the record's source. The fingerprint tells which it is."""
    options = record.options(given) if record.images else given
    path = Path(data).expanduser().absolute() if isinstance(data, str | Path) else None
    if record.reading == 1 and record.images and path and path.exists():
        source = None
        with suppress(DataError):  # today's rules may refuse what was accepted then
            source = open_source(data, options)
        if train := training_files(path, record.skipped):
            test = source.test if source and record.has_test else None
            yield Source(train=train, test=test, name=path.name, location=str(path))
    try:
        source = open_source(data, options)
    except DataError:
        if options == given:
            raise
        source = open_source(data, given)  # the same images in another form have other columns
    yield source


def remembered(record: SourceRecord, given: ReadOptions) -> Iterator[Source]:
    """The source in each place where this machine has read it."""
    for location, image_folder in origins.recall(record.fingerprint):
        if location in NAMES:
            yield named_source(location)
            continue
        with suppress(DataError, OSError):  # it has moved, or changed
            yield from readings(record, location, replace(given, image_folder=image_folder))

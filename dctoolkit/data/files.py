"""Turn labelled image files, wherever they are kept, into a split."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from dctoolkit.data.cache import Store, decode_once
from dctoolkit.data.class_names import Classes, number_classes
from dctoolkit.data.decode import DEFAULT_SIDE, default_size, typical_size
from dctoolkit.data.image_files import stored_size
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.split import Label, Reader, Request, Size, Source, Split
from dctoolkit.data.split_names import Role
from dctoolkit.data.tables.rows import Rows, labelled_rows
from dctoolkit.data.tables.table import Table
from dctoolkit.errors import DataError, some
from dctoolkit.utils import limits

_SIZE_SAMPLE = 256


class Entry(NamedTuple):
    label: Label
    name: str
    """For people: the file's name within its source."""
    key: Any
    """For the store."""


def file_reader(
    origin: str,
    split: str,
    store: Store,
    entries: Sequence[Entry],
    classes: Classes | None = None,
) -> Reader:
    """Images are read class by class and, within a class, in the order of `entries`."""
    found = classes or number_classes([entry.label for entry in entries])
    order = sorted(range(len(entries)), key=found.numbers.__getitem__)
    keys, where = [entries[i].key for i in order], f"{split} of {origin}" if split else origin

    def measure() -> tuple[Size, bool]:
        sample = store.stream(keys[:: max(1, len(keys) // _SIZE_SAMPLE)])
        sizes = [size for _, content in sample if (size := stored_size(content))]
        return typical_size(sizes or [(DEFAULT_SIDE, DEFAULT_SIDE)]), False

    def read(request: Request) -> Split:
        size = request.size or default_size(reader.measured[0])
        limits.check_size(size, len(keys))
        request.check_classes(found.names, 3 * size[0] * size[1])

        decoded = decode_once(where, store, keys, size, request)
        failed = {entries[order[row]].name: why for row, why in decoded.failures.items()}
        if failed and not request.skip_unreadable:
            listed = some((f"{name}: {why}" for name, why in failed.items()), limit=10)
            raise DataError(
                f"cannot read {len(failed):,} of the files in {origin}: {listed}; "
                "fix them, or go on without them with --skip-unreadable"
            )
        kept = [index for row, index in enumerate(order) if row not in decoded.failures]
        labels = [found.numbers[index] for index in kept]
        if lost := sorted(set(range(len(found.names))) - set(labels)):
            names = some(found.names[number] for number in lost)
            raise DataError(f"no image of class {names} in {where} can be read")
        return Split(
            pixels=decoded.pixels,
            labels=torch.tensor(labels),
            classes=found.names,
            values=found.values if isinstance(found.values[0], int) else None,
            named=found.named,
            rules=decoded.rules,
            digest=decoded.digest,
            copies=decoded.copies,
            skipped=tuple(failed),
            keys=[entries[index].name for index in kept],
            disk_bytes=decoded.disk_bytes,
        )

    reader = Reader(read, measure, split)
    return reader


def table_source(
    origin: str,
    store: Store,
    table: Table,
    keys: Sequence[Any],
    names: Sequence[str | None],
    roles: Sequence[Role | None],
    options: ReadOptions,
) -> Source:
    """One image for each row of a table. Those with file names are ordered as in a folder."""
    apart = "train" in roles or (None in roles and len(set(roles)) > 1)
    train, test, notes = labelled_rows(table, options, roles if apart else None)

    def reader(part: Rows) -> Reader:
        pairs = sorted(
            zip(part.rows, part.classes.numbers, strict=True), key=lambda p: names[p[0]] or ""
        )
        unique = len({names[row] for row in part.rows} - {None}) == len(pairs)
        entries = [
            Entry(
                part.classes.names[number], (unique and names[row]) or table.place(row), keys[row]
            )
            for row, number in pairs
        ]
        classes = replace(part.classes, numbers=[number for _, number in pairs])
        return file_reader(origin, part.name, store, entries, classes)

    return Source(train=reader(train), test=reader(test) if test else None, notes=notes)

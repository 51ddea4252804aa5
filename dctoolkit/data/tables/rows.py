"""Sort a table's rows into labelled training rows and test rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from dctoolkit.data.class_names import (
    Classes,
    checked_labels,
    gaps,
    number_classes,
    plain_label,
)
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.split_names import HELD_OUT, NO_SPLITS, Role
from dctoolkit.data.tables.label_column import find_labels
from dctoolkit.data.tables.split_column import find_splits
from dctoolkit.data.tables.table import Table
from dctoolkit.errors import DataError


@dataclass(frozen=True)
class Rows:
    """One split: its rows in the table, and their classes."""

    name: str
    rows: list[int]
    classes: Classes


def labelled_rows(
    table: Table, options: ReadOptions, outer: Sequence[Role | None] | None = None
) -> tuple[Rows, Rows | None, tuple[str, ...]]:
    """The training rows, the test rows if any have labels, and notes for the summary.

    `outer` is each row's split where something else tells it, such as the file that holds it.
    """
    split, roles = find_splits(table, options)
    if roles is None:
        count = len(next(iter(table.columns.values()), ()))
        given = outer if outer and options.split_column != NO_SPLITS else [None] * count
        roles = [role or "train" for role in given]
    elif outer and "train" in outer:  # a held-out file stays held out, whatever its rows say
        roles = [o if o in HELD_OUT else r for o, r in zip(outer, roles, strict=True)]
    rows = {r: [i for i, role in enumerate(roles) if role == r] for r in ("train", *HELD_OUT)}
    if table.columns and not rows["train"]:
        raise DataError(
            f"{table.name} lists no training images; to read all of its rows, "
            f"pass --split-column {NO_SPLITS}"
        )
    column, labels = find_labels(table, options, split, rows["train"])
    missing = gaps(map(plain_label, labels))
    labelled = (r for r in HELD_OUT if any(plain_label(labels[i]) not in missing for i in rows[r]))
    held = next(labelled, None)
    used = rows["train"] + (rows[held] if held else [])
    checked = checked_labels([labels[i] for i in used], lambda i: table.place(used[i]))

    def part(role: str, own: slice) -> Rows:
        classes = number_classes(checked[own], table.class_names.get(column, ()))
        return Rows(f"the {role} rows" + (f" of {split!r}" if split else ""), used[own], classes)

    notes = [f"Labels: column {column} of {table.name}."]
    if others := len(roles) - len(used):
        notes.append(f"Passed over: {others:,} other held-out or unlabelled rows.")
    count = len(rows["train"])
    test = part(held, slice(count, None)) if held else None
    return part("train", slice(count)), test, tuple(notes)

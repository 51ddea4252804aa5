"""Find a table's split column and its labels, and sort its rows into training and test rows."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from dctoolkit.data.class_names import (
    ONE_LABEL,
    Classes,
    checked_labels,
    gaps,
    number_classes,
    plain_label,
)
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.split_names import HELD_OUT, NO_SPLITS, Role, only_role, role_of, words_of
from dctoolkit.data.tables.table import Table, squeezed
from dctoolkit.errors import DataError, some

# Names only break ties between columns that could each be the labels.
LABEL_NAMES = ("label", "labels", "class", "classname", "category", "target")
_LABEL_WORDS = {"label", "labels", "class", "category", "target", "cls", "y"}
_MEASURES = {"width", "height", "size", "date", "time", "timestamp", "fold", "kfold", "roi"}
_MEASURES |= {"xmin", "xmax", "ymin", "ymax", "bbox"}
_SPLIT_NAMES = ("split", "partition")
_FLAGS = {"1": True, "true": True, "yes": True, "y": True, "t": True, "x": True}
_FLAGS |= {"0": False, "false": False, "no": False, "n": False, "f": False, "": False}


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


def split_columns(table: Table, options: ReadOptions) -> list[str]:
    """The columns whose values are names of splits, or yes and no under such a name."""
    if options.split_column:
        return [] if options.split_column == NO_SPLITS else [table.column(options.split_column)]
    taken = {*_one_hot(table, table.columns), *_named(table, options)}
    found = []
    for name, cells in table.columns.items():
        values = _distinct(table, name)
        roles = {only_role(value) for value in values} if len(values) <= 8 else {None}
        mixed = "train" in roles and len(roles - {None}) > 1  # a class may be called train
        plain = None not in roles and squeezed(name) not in LABEL_NAMES
        mentions = {role_of(value) for value in values} if len(values) <= 3 else {None}
        paired = "train" in mentions and None not in mentions and len(mentions) > 1
        flag = role_of(name) and len(values) == 2 and {v.lower() for v in values} <= _FLAGS.keys()
        found_by_values = plain or (mixed and len(cells) > len(values)) or paired or flag
        if name not in taken and cells and (found_by_values or squeezed(name) in _SPLIT_NAMES):
            found.append(name)
    return found


def find_splits(table: Table, options: ReadOptions) -> tuple[str | None, list[Role] | None]:
    found = split_columns(table, options)
    if len(found) > 1:
        found = [name for name in found if squeezed(name) == "split"] or found
        if len(found) > 1:
            raise table.undecided("split", found)
    if not found:
        return None, None
    name, values = found[0], _distinct(table, found[0])
    meaning: dict[str, Role | None] = {value: role_of(value) for value in values}
    if (own := role_of(name)) and {value.lower() for value in values} <= _FLAGS.keys():
        other: Role = "test" if own == "train" else "train"
        meaning = {value: own if _FLAGS[value.lower()] else other for value in values}
    roles = []
    for row, cell in enumerate(table.columns[name]):
        text = _text(table, name, cell)
        if not (role := meaning.get(text)):
            raise DataError(
                f"{table.place(row)}: {name!r} must be train, val or test, not {text!r}; "
                f"to train on every row, pass --split-column {NO_SPLITS}"
            )
        roles.append(role)
    return name, roles


def find_labels(
    table: Table, options: ReadOptions, split: str | None, rows: list[int]
) -> tuple[str, Sequence[Any]]:
    """The label column, or the name of the one-hot column that is set, judged by `rows`."""
    if named := _named(table, options):
        return _labels(table, named)
    own = {n: [plain_label(c[i]) for i in rows] for n, c in table.columns.items() if n != split}
    exact = [name for wanted in LABEL_NAMES for name in own if squeezed(name) == wanted]
    if exact or len(own) == 1:
        name = (exact or list(own))[0]
        if exact or len(set(map(repr, own[name]))) < max(20, len(rows)):
            return _labels(table, [name])
    varied = Table(table.name, {n: c for n, c in own.items() if _is_class(n, c)}, table.place)
    hot = _one_hot(varied, varied.columns)
    found = [name for name in varied.columns if name not in hot]
    likely = [n for n in found if n in table.class_names]
    found = likely or [n for n in found if _LABEL_WORDS.intersection(words_of(n))] or found
    if hot and not any(isinstance(c, str) and not c.isdigit() for n in found for c in own[n][:9]):
        return _labels(table, hot)
    # A column of numbers and a column of their names are the same labels.
    ways = {len(set(zip(*(own[n] for n in found), strict=True)))} | {
        len(set(own[n])) for n in found
    }
    if found and len(ways) == 1 and not hot:
        return _labels(table, [min(found, key=lambda name: str(own[name][0]).isdigit())])
    if len(found) > 1 and all({str(c).lower() for c in own[n]} <= _FLAGS.keys() for n in found):
        return _labels(table, found)
    raise table.undecided("label", [*found, ",".join(hot)] if hot else found)


def _named(table: Table, options: ReadOptions) -> list[str]:
    """The label column that the user named, or one-hot columns with commas between."""
    wanted = options.label_column
    if not wanted:
        return []
    return [
        table.column(name) for name in ([wanted] if wanted in table.columns else wanted.split(","))
    ]


def _labels(table: Table, names: list[str]) -> tuple[str, Sequence[Any]]:
    if len(names) == 1:
        return names[0], table.columns[names[0]]
    labels = []
    for row, cells in enumerate(zip(*(table.columns[name] for name in names), strict=True)):
        flags = [_FLAGS.get(_text(table, "", cell).lower()) for cell in cells]
        chosen = [name for name, flag in zip(names, flags, strict=True) if flag is not False]
        if len(chosen) > 1 or None in flags:
            raise DataError(
                f"{table.place(row)} has {some(chosen)} set, but {ONE_LABEL}; "
                f"name one of the columns {some(names, 20)} with --label-column"
            )
        labels.append(chosen[0] if chosen else None)
    return f"{some(names, 3)} (one-hot)", labels


def _is_class(name: str, cells: Sequence[Any]) -> bool:
    """Whether values repeat as classes do. A constant, an id and a measurement are none."""
    if not all(isinstance(cell, int | str | tuple | None) for cell in cells):
        return False
    values = set(map(repr, cells))
    if any(re.fullmatch(r"'-?\d*[.,]\d+'", value) for value in values):
        return False
    words = set(words_of(name))
    repeats = len(values) < len(cells) and len(values) <= max(10, 0.9 * len(cells))
    return len(values) > 1 and (repeats or bool(words & _LABEL_WORDS)) and not words & _MEASURES


def _one_hot(table: Table, names: Collection[str]) -> list[str]:
    """Columns of yes and no, of which no row has two and most have one."""
    flags = [n for n in names if {v.lower() for v in _distinct(table, n)} <= _FLAGS.keys()]
    for chosen in (flags, [name for name in flags if not role_of(name)]):
        cells = ([_FLAGS[_text(table, n, c).lower()] for c in table.columns[n]] for n in chosen)
        sums = [sum(row) for row in zip(*cells, strict=True)]
        if not all(map(role_of, chosen)) and len(chosen) > 1 and max(sums, default=0) == 1:
            return chosen if 2 * sum(sums) > len(sums) else []
    return []


def _distinct(table: Table, name: str) -> set[str]:
    """A column's values as text, or the first few if there are many."""
    values = set()
    for cell in table.columns[name]:
        values.add(_text(table, name, cell))
        if len(values) > 64:
            break
    return values


def _text(table: Table, name: str, cell: Any) -> str:
    label, names = plain_label(cell), table.class_names.get(name, ())
    if isinstance(label, int) and label in range(len(names)):
        return names[label]
    return "" if label is None else str(label)

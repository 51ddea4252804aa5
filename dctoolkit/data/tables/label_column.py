"""Find a table's labels: one column whose values repeat as classes do, or one-hot columns."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from dctoolkit.data.class_names import (
    ONE_LABEL,
    plain_label,
)
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.split_names import role_of, words_of
from dctoolkit.data.tables.table import FLAGS, Table, squeezed
from dctoolkit.errors import DataError, some

# Names only break ties between columns that could each be the labels.
LABEL_NAMES = ("label", "labels", "class", "classname", "category", "target")
_LABEL_WORDS = {"label", "labels", "class", "category", "target", "cls", "y"}
_MEASURES = {"width", "height", "size", "date", "time", "timestamp", "fold", "kfold", "roi"}
_MEASURES |= {"xmin", "xmax", "ymin", "ymax", "bbox"}


def find_labels(
    table: Table, options: ReadOptions, split: str | None, rows: list[int]
) -> tuple[str, Sequence[Any]]:
    """The label column, or the name of the one-hot column that is set, judged by `rows`."""
    if named := named_labels(table, options):
        return _labels(table, named)
    own = {n: [plain_label(c[i]) for i in rows] for n, c in table.columns.items() if n != split}
    exact = [name for wanted in LABEL_NAMES for name in own if squeezed(name) == wanted]
    if exact or len(own) == 1:
        name = (exact or list(own))[0]
        values = set(map(repr, own[name]))
        if exact or (len(values) < max(20, len(rows)) and not any(map(_is_fraction, values))):
            return _labels(table, [name])
    varied = Table(table.name, {n: c for n, c in own.items() if _is_class(n, c)}, table.place)
    hot = one_hot(varied, varied.columns)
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
    if len(found) > 1 and all({str(c).lower() for c in own[n]} <= FLAGS.keys() for n in found):
        return _labels(table, found)
    raise table.undecided("label", [*found, ",".join(hot)] if hot else found)


def named_labels(table: Table, options: ReadOptions) -> list[str]:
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
        flags = [FLAGS.get(table.text("", cell).lower()) for cell in cells]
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
    if 2 * sum(cell in ("", None) for cell in cells) > len(cells) and len(values) < 3:
        return False  # a remark on a few rows
    if any(map(_is_fraction, values)):
        return False
    words = set(words_of(name))
    repeats = len(values) < len(cells) and len(values) <= max(10, 0.9 * len(cells))
    return len(values) > 1 and (repeats or bool(words & _LABEL_WORDS)) and not words & _MEASURES


def _is_fraction(shown: str) -> bool:
    return bool(re.fullmatch(r"'?-?\d*[.,]\d+'?", shown))


def one_hot(table: Table, names: Collection[str]) -> list[str]:
    """Columns of yes and no, of which no row has two and most have one."""
    flags = [n for n in names if {v.lower() for v in table.distinct(n)} <= FLAGS.keys()]
    for chosen in (flags, [name for name in flags if not role_of(name)]):
        cells = ([FLAGS[table.text(n, c).lower()] for c in table.columns[n]] for n in chosen)
        sums = [sum(row) for row in zip(*cells, strict=True)]
        if not all(map(role_of, chosen)) and len(chosen) > 1 and max(sums, default=0) == 1:
            return chosen if 2 * sum(sums) > len(sums) else []
    return []

"""Named columns of plain values, whichever file or object they came from."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from dctoolkit.data.class_names import plain_label
from dctoolkit.errors import DataError, some

FLAGS = {"1": True, "true": True, "yes": True, "y": True, "t": True, "x": True}
FLAGS |= {"0": False, "false": False, "no": False, "n": False, "f": False, "": False}


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Sequence[Any]]
    place: Callable[[int], str]
    """Names a row in a message: `labels.csv line 7`."""
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)
    """For columns of class numbers whose names are known."""
    used: tuple[str, ...] = ()
    """Further columns, which held the images."""

    def column(self, wanted: str) -> str:
        """The column that a user means, in any case and with any separators."""
        names = list(self.columns)
        alike = [name for name in names if squeezed(name) == squeezed(wanted)]
        if wanted in names or len(alike) == 1:
            return wanted if wanted in names else alike[0]
        raise DataError(f"{self.name} has no column {wanted!r}; it has {some(names, 20)}")

    def text(self, name: str, cell: Any) -> str:
        """A cell of a column as text, and a class number as its name."""
        label, names = plain_label(cell), self.class_names.get(name, ())
        if isinstance(label, int) and label in range(len(names)):
            return names[label]
        return "" if label is None else str(label)

    def distinct(self, name: str) -> set[str]:
        """A column's values as text, or the first few if there are many."""
        values = set()
        for cell in self.columns[name]:
            values.add(self.text(name, cell))
            if len(values) > 64:
                break
        return values

    def undecided(self, kind: str, candidates: Sequence[str]) -> DataError:
        found = f"{some(candidates, 20)} could each be the" if candidates else "none looks like the"
        columns = some([*self.used, *self.columns], 20)
        return DataError(
            f"{self.name} has the columns {columns}, of which {found} {kind} column; "
            f"name it with --{kind}-column"
        )


def squeezed(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def joined(tables: Sequence[Table]) -> Table:
    """The rows of several tables. A column that one of them lacks is empty there."""
    if len(tables) == 1:
        return tables[0]
    lengths = [len(next(iter(table.columns.values()), ())) for table in tables]
    starts = [0, *accumulate(lengths)]
    columns: dict[str, Sequence[Any]] = {
        title: [
            cell
            for table, length in zip(tables, lengths, strict=True)
            for cell in table.columns.get(title, [None] * length)
        ]
        for title in dict.fromkeys(title for table in tables for title in table.columns)
    }

    def place(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return tables[index].place(row - starts[index])

    names = {k: v for table in reversed(tables) for k, v in table.class_names.items()}
    return Table(some((table.name for table in tables), 3), columns, place, names)

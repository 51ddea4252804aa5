"""Tables of results, in which a user's text stays text."""

from collections.abc import Iterable, Sequence

from dctoolkit.utils.progress import plain_console, printable


def print_table(names: Iterable[str], *sections: Iterable[Sequence[object]]) -> None:
    """A cell of None is left empty."""
    from rich.table import Table  # every command imports this module, and few print a table

    table = Table(*names, show_edge=False, pad_edge=False)  # a sweep's then fits in 80 columns
    for column in table.columns:
        column.overflow = "fold"
    for rows in sections:
        for row in rows:
            table.add_row(*("" if cell is None else printable(cell) for cell in row))
        table.add_section()
    plain_console().print(table, "", sep="\n", soft_wrap=False)


def print_lines(*lines: object) -> None:
    for line in filter(None, lines):
        plain_console().print(printable(line))

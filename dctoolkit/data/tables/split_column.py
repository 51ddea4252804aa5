"""Find the column of a table that says which split each row belongs to."""

from dctoolkit.data.options import ReadOptions
from dctoolkit.data.split_names import NO_SPLITS, Role, hinted_role, only_role, remainder, role_of
from dctoolkit.data.tables.label_column import LABEL_NAMES, named_labels, one_hot
from dctoolkit.data.tables.table import FLAGS, Table, squeezed
from dctoolkit.errors import DataError

_SPLIT_NAMES = ("split", "partition")
_MAYBE_SPLIT_NAMES = ("subset", "set", "phase", "usage")


def split_columns(table: Table, options: ReadOptions) -> list[str]:
    """The columns whose values are names of splits, or yes and no under such a name."""
    if options.split_column:
        return [] if options.split_column == NO_SPLITS else [table.column(options.split_column)]
    taken = {*one_hot(table, table.columns), *named_labels(table, options)}
    labelled = options.label_column or any(squeezed(n) in LABEL_NAMES for n in table.columns)
    found = []
    for name, cells in table.columns.items():
        values = table.distinct(name)
        roles = {only_role(value) for value in values} if len(values) <= 8 else {None}
        mixed = "train" in roles and len(roles - {None}) > 1  # a class may be called train
        plain = None not in roles and squeezed(name) not in LABEL_NAMES
        mentions = {role_of(value) for value in values} if len(values) <= 3 else {None}
        paired = "train" in mentions and None not in mentions and len(mentions) > 1
        flag = _is_flag(name, values)
        found_by_values = plain or (mixed and len(cells) > len(values)) or paired or flag
        # Codes such as 0 and 1, or tr and te, are splits under such a name, unless they are labels.
        coded = labelled and 1 < len(values) <= 3 and all(len(value) <= 2 for value in values)
        by_name = squeezed(name) in _SPLIT_NAMES + _MAYBE_SPLIT_NAMES * bool(coded)
        if name not in taken and cells and (found_by_values or by_name):
            found.append(name)
    return found


def find_splits(table: Table, options: ReadOptions) -> tuple[str | None, list[Role] | None]:
    found = split_columns(table, options)
    flags = {role_of(name): name for name in found if _is_flag(name, table.distinct(name))}
    if len(flags) == len(found) > 1:  # as in `is_val` and `is_test`: a held-out mark wins
        each = [_roles(table, name) for role, name in flags.items() if role != "train"]
        return found[0], [
            next((r for r in row if r != "train"), "train") for row in zip(*each, strict=True)
        ]
    if len(found) > 1:
        found = [name for name in found if squeezed(name) == "split"] or found
        if len(found) > 1:
            raise table.undecided("split", found)
    return (found[0], _roles(table, found[0])) if found else (None, None)


def _roles(table: Table, name: str) -> list[Role]:
    values = table.distinct(name)
    meaning: dict[str, Role | None] = {v: role_of(v) or hinted_role(v) for v in values}
    if (own := role_of(name)) and _is_flag(name, values):
        other: Role = "test" if own == "train" else "train"
        meaning = {v: own if FLAGS[v.lower()] else other for v in values if v.lower() in FLAGS}
    roles = []
    for row, cell in enumerate(table.columns[name]):
        text = table.text(name, cell)
        if not (role := meaning.get(text)):
            raise DataError(
                f"{table.place(row)}: {name!r} must be train, val or test, not {text!r}; "
                f"to train on every row, pass --split-column {NO_SPLITS}"
            )
        roles.append(role)
    return roles


def _is_flag(name: str, values: set[str]) -> bool:
    """Whether a column such as `is_valid` says yes and no, but for a stray value or two."""
    said = {FLAGS.get(value.lower()) for value in values}
    plain = role_of(name) and set(remainder(name)) <= {"is", "in", "for", "use", "used", "flag"}
    return bool(plain) and {True, False} <= said and len(values) <= 5

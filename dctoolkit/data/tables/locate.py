"""Find the image file that a table's cell names: by its path, or by its bare name or id."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from dctoolkit.data.class_names import loose_spelling, plain_label, same_spelling
from dctoolkit.data.image_files import EXTENSIONS
from dctoolkit.data.masks import names_masks
from dctoolkit.data.split_names import Role, role_in_path
from dctoolkit.data.tables.table import Table, squeezed
from dctoolkit.data.trees import Tree
from dctoolkit.errors import DataError, some

PATH_NAMES = (
    *("path", "filepath", "filename", "file"),
    *("imagepath", "imagename", "image", "imageid", "id"),
)
_SAMPLE_ROWS = 500


class Locator:
    """Looks in one folder of a tree. The tree is listed only if a cell is not a plain path."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self.tree, self.folder = tree, folder
        self.searched = False

    def candidates(self, cell: Any) -> list[str]:
        if not (text := _as_path(cell)):
            return []
        if self.tree.has(direct := self.direct(text)):
            return [direct]
        *folders, last = [_key(part) for part in text.split("/") if part not in (".", "..")] or [""]
        found = self._by_name.get(last, [])
        # The path may be another machine's, or lack the first folders, but its end must agree.
        for depth, folder in enumerate(reversed(folders), 2):
            agree = [n for n in found if [*map(_key, n.split("/")[-depth : 1 - depth])] == [folder]]
            if not agree:
                return (
                    found if depth > 2 or (len(found) == 1 and folder not in self._folders) else []
                )
            found = agree
        return found

    def direct(self, cell: Any) -> str:
        return posixpath.normpath(posixpath.join(self.folder, _as_path(cell)))

    def is_a_path(self, cell: Any) -> bool:
        return self.tree.has(self.direct(cell))

    def names_a_file(self, cell: Any) -> bool:
        return bool(self.candidates(cell))

    def locate(self, cell: Any, label: str, role: Role, place: str) -> str:
        """One file. Of several with its name, the one in its class's folder, or its split's."""
        found = self.candidates(cell)
        tests = (
            lambda name: role_in_path(posixpath.dirname(name)) == role,
            lambda name: loose_spelling(label) in map(loose_spelling, name.split("/")[:-1]),
            lambda name: not names_masks(posixpath.dirname(name)),
            lambda name: role_in_path(posixpath.dirname(name)) is None,
        )
        for test in tests if len(found) > 1 else ():
            found = list(filter(test, found)) or found
        if len(found) > 1:
            raise DataError(
                f"{place}: {_as_path(cell)!r} could be {some(found)}; write the whole path, or "
                "name the folder with --image-folder"
            )
        return found[0] if found else self.direct(cell)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        self.searched = True
        index = defaultdict(list)
        for name in self.tree.images:
            if name.startswith(self.folder):
                last = name.rpartition("/")[2]
                for key in {_key(last), _key(os.path.splitext(last)[0])}:  # noqa: PTH122
                    index[key].append(name)
        return index

    @cached_property
    def _folders(self) -> set[str]:
        return {_key(name.rpartition("/")[2]) for name in self.tree.listing.folders}


def find_image_column(table: Table, locator: Locator, wanted: str | None) -> str | None:
    """The column that names the most files. Row numbers that happen to be ids give way."""
    if wanted:
        return table.column(wanted)
    samples = {n: c[:: 1 + len(c) // _SAMPLE_ROWS] for n, c in table.columns.items()}
    # Whole names are tried first: they beat ids, and the tree need not be listed for them.
    whole = {
        n: c for n, c in samples.items() if any(_as_path(x).lower().endswith(EXTENSIONS) for x in c)
    }
    for columns in (whole, samples):
        files = {n: [tuple(locator.candidates(cell)) for cell in c] for n, c in columns.items()}
        counts = {name: len(set(filter(None, found))) for name, found in files.items()}
        if most := max(counts.values(), default=0):
            break
    else:
        return None
    found = [name for name, count in counts.items() if 2 * count > most]
    if len({tuple(files[name]) for name in found}) > 1:
        named = [name for known in PATH_NAMES for name in found if squeezed(name) == known]
        plain = [name for name in found if not names_masks(name) and not _counts_rows(table, name)]
        if len(found := named[:1] or plain or found) > 1:
            raise table.undecided("image", found)
    return found[0]


def _counts_rows(table: Table, name: str) -> bool:
    cells: Sequence[Any] = table.columns[name]
    return any(all(str(cell) == str(i) for i, cell in enumerate(cells, start)) for start in (0, 1))


def _as_path(cell: Any) -> str:
    cell = plain_label(cell)
    return str(cell).replace("\\", "/") if isinstance(cell, int | str) else ""


def _key(name: str) -> str:
    """Windows and macOS ignore case, and a spreadsheet saves the id 007 as 7 or 7.0."""
    number = re.fullmatch(r"0*(\d+)(?:\.0+)?", name)
    return number[1] if number else same_spelling(name).casefold()

"""Which files release 0.2 took from a folder or a manifest, and under which labels.

A set that it saved is scored on images that it held out, so its source must be listed as it was.
Nothing is checked here: the set's fingerprint decides whether the listing is right.
"""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

from dctoolkit.data import layout
from dctoolkit.data.files import Entry, file_reader
from dctoolkit.data.image_files import EXTENSIONS
from dctoolkit.data.split import Reader
from dctoolkit.data.tables.label_column import LABEL_NAMES
from dctoolkit.data.tables.locate import PATH_NAMES
from dctoolkit.data.tables.table import squeezed
from dctoolkit.data.trees import Tree

_TRAIN = ("train", "training")
_HELD_OUT = {"test", "testing", "val", "valid", "validation"}


def training_files(path: Path, skipped: Sequence[str]) -> Reader | None:
    if path.is_dir():
        tree, pairs = Tree(path), _from_folder(path)
    else:
        tree = Tree(path.parent)
        pairs = _from_manifest(path) if path.suffix.lower() in (".csv", ".tsv", ".txt") else set()
    ordered = sorted(pairs, key=lambda pair: (pair[0], os.path.normpath(tree.path / pair[1])))
    unread = {os.path.normpath(name) for name in skipped}  # today's decoder may read them
    entries = [Entry(label, n, n) for label, n in ordered if os.path.normpath(n) not in unread]
    return file_reader(str(path), "", tree, entries) if entries else None


def _from_folder(path: Path) -> set[tuple[str, str]]:
    listing = Tree(path).listing
    top = layout.build(
        (n for n in listing.files if n.lower().endswith(EXTENSIONS)), listing.folders
    )
    folders = {name.lower(): folder for name, folder in top.children.items()}
    train = next((folders[name] for name in _TRAIN if name in folders), None)
    if train and (folders.keys() & _HELD_OUT or train.children.keys() - {"images"}):
        top = train
    return {(own.name, name) for own in top.filled for f in own.walk() for name in f.images}


def _from_manifest(path: Path) -> set[tuple[str, str]]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for delimiter in ",;\t|":
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            break
        rows = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
        for position, header in enumerate(rows[:20]):
            names = list(map(squeezed, header))
            file, label = (
                next((n for n in k if n in names), "") for k in (PATH_NAMES, LABEL_NAMES)
            )
            if file and label:
                records = (dict(zip(names, row, strict=False)) for row in rows[position + 1 :])
                return {
                    (
                        record.get(label, ""),
                        os.path.normpath(record.get(file, "").replace("\\", "/")),
                    )
                    for record in records
                    if record.get("split", "train").lower() in _TRAIN
                }
    return set()

"""Label tables that list image files: one that is passed, or those that a folder holds."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dctoolkit.data.class_names import ONE_LABEL
from dctoolkit.data.files import Entry, file_reader
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.folders import passed_over
from dctoolkit.data.split import Reader, Source
from dctoolkit.data.split_names import Role, only_role, role_in_path
from dctoolkit.data.tables.locate import Locator, find_image_column
from dctoolkit.data.tables.rows import Rows, labelled_rows
from dctoolkit.data.tables.split_column import split_columns
from dctoolkit.data.tables.table import Table, joined
from dctoolkit.data.tables.text import NoImagesError, as_labels, parse_table, to_text
from dctoolkit.data.trees import Tree
from dctoolkit.errors import DataError, some


@dataclass(frozen=True)
class Manifest:
    table: Table
    """Without the column of files."""
    files: Sequence[Any]
    locator: Locator
    role: Role | None = None


def locator_for(tree: Tree, folder: str, options: ReadOptions) -> Locator:
    """`image_folder` may be given from the table's own folder, or from the working one."""
    if not options.image_folder:
        return Locator(tree, folder)
    given = Path(options.image_folder).expanduser()
    for path in (tree.path / folder / given, given):
        if path.is_dir():
            return Locator(Tree(path.absolute()), "")
    inside = posixpath.normpath(posixpath.join(folder, given.as_posix()))
    if any(name.startswith(f"{inside}/") for name in tree.listing.files):
        return Locator(tree, f"{inside}/")
    raise DataError(f"the image folder {options.image_folder!r} does not exist")


def read_manifest(tree: Tree, name: str, locator: Locator, options: ReadOptions) -> Manifest:
    text = to_text(tree.read(name), name)
    return to_manifest(parse_table(text, name, locator), locator, options)


def to_manifest(table: Table, locator: Locator, options: ReadOptions) -> Manifest:
    column = find_image_column(table, locator, options.image_column)
    if column is None:
        raise NoImagesError(
            f"none of the columns {some(table.columns, 20)} in {table.name} holds images, or names "
            "image files in its folder or below; say where they are with --image-folder"
        )
    others: dict[str, Sequence[Any]] = {
        name: cells if name in table.class_names else as_labels(cells)
        for name, cells in table.columns.items()
        if name != column
    }
    if others.keys() <= set(split_columns(replace(table, columns=others), options)):
        # A list that only tells the splits: each image's folder is its class.
        folders = [
            posixpath.basename(posixpath.dirname(locator.direct(c))) for c in table.columns[column]
        ]
        if len(set(folders)) > 1 and not any(map(only_role, set(folders))):
            others["folder"] = folders
    if not others:
        raise NoImagesError(f"{table.name} lists images, but no labels")
    return Manifest(replace(table, columns=others, used=(column,)), table.columns[column], locator)


def manifests_in(tree: Tree, names: Sequence[str], options: ReadOptions) -> list[Manifest]:
    """Those of a folder's tables that label its images, with one for each split at most."""
    found: dict[Role | None, list[Manifest]] = {}
    locators: dict[str, Locator] = {}
    faults = []
    for name in names:
        # A table beside its images knows them by name. One in `meta/` knows them from above.
        folder = posixpath.dirname(name)
        while folder and not any(image.startswith(f"{folder}/") for image in tree.images):
            folder = posixpath.dirname(folder)
        if folder not in locators:
            locators[folder] = locator_for(tree, folder and f"{folder}/", options)
        try:
            manifest = read_manifest(tree, name, locators[folder], options)
        except NoImagesError:
            continue
        except DataError as error:
            faults.append(error)
            continue
        sample = manifest.files[:: 1 + len(manifest.files) // 64]
        if 2 * sum(map(manifest.locator.names_a_file, sample)) <= len(sample):
            continue
        role = role_in_path(posixpath.splitext(name)[0])
        found.setdefault(role, []).append(replace(manifest, role=role))
    if faults and not found.keys() & {"train", None}:
        raise faults[0]
    if "train" in found:
        found.pop(None, None)
    for manifests in found.values():
        if len(manifests) > 1:
            listed = some(manifest.table.name for manifest in manifests)
            raise DataError(f"{tree.path} has several label tables, {listed}; pass one of them")
    if not found.keys() & {"train", None}:  # held-out data, passed by itself
        return [replace(manifests[0], role=None) for manifests in found.values()][:1]
    return [manifests[0] for manifests in found.values()]


def manifest_source(origin: Path, manifests: Sequence[Manifest], options: ReadOptions) -> Source:
    table = joined([manifest.table for manifest in manifests])
    cells = [(manifest, cell) for manifest in manifests for cell in manifest.files]
    outer = [manifest.role or _folder_role(cell) for manifest, cell in cells]
    apart = "train" in outer or (len(manifests) > 1 and None in outer)
    train, test, notes = labelled_rows(table, options, outer if apart else None)
    tree, seen, used = manifests[0].locator.tree, dict[str, tuple[int, str, Role]](), []

    def reader(part: Rows, role: Role) -> Reader:
        numbered = []
        for row, number in zip(part.rows, part.classes.numbers, strict=True):
            (manifest, cell), label = cells[row], part.classes.names[number]
            if cell in ("", None):
                raise DataError(f"{table.place(row)} has no path")
            name = manifest.locator.locate(cell, label, manifest.role or role, table.place(row))
            first, *meaning = seen.setdefault(name, (row, label, role))
            if meaning != [label, role]:
                why = ONE_LABEL if meaning[0] != label else "it must lie in one split"
                rows = f"{table.place(first)} and {table.place(row)}"
                raise DataError(f"{rows} disagree about {name!r}, but {why}")
            if first == row:
                shown = os.path.relpath(name, tree.path) if posixpath.isabs(name) else name
                numbered.append((name, number, Entry(label, shown, name)))
        numbered.sort()
        used.extend(entries := [entry for _, _, entry in numbered])
        classes = replace(part.classes, numbers=[number for _, number, _ in numbered])
        return file_reader(str(origin), part.name, tree, entries, classes)

    readers = reader(train, "train"), reader(test, "test") if test else None
    if manifests[0].locator.searched or origin == tree.path:
        notes += passed_over(tree, used, *(manifest.table.name for manifest in manifests))
    return Source(train=readers[0], test=readers[1], notes=notes)


def _folder_role(cell: Any) -> Role | None:
    """The split that a listed path begins with, as in `train/cat/1.png`."""
    folders = str(cell).replace("\\", "/").split("/")[:-1]
    return next(filter(None, map(only_role, reversed(folders))), None)

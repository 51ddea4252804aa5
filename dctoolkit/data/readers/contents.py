"""Decide what a folder or an archive holds: class folders, label tables, shards or arrays."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path

from dctoolkit.data import layout
from dctoolkit.data.archives import ARCHIVE, Archives
from dctoolkit.data.files import Entry, file_reader
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.folders import folder_source
from dctoolkit.data.readers.idx import IDX_IMAGES, idx_source
from dctoolkit.data.readers.manifest import manifest_source, manifests_in
from dctoolkit.data.readers.numpy_files import numpy_source
from dctoolkit.data.readers.parquet import parquet_source
from dctoolkit.data.readers.webdataset import sidecar_kind, webdataset_source
from dctoolkit.data.split import Source
from dctoolkit.data.split_names import remainder, role_in_path, role_of, words_of
from dctoolkit.data.tables.text import SUFFIXES
from dctoolkit.data.trees import Tree
from dctoolkit.errors import DataError, some

_MOST_TABLES = 20  # more are captions or boxes, one file to an image
_STRAY_IMAGES = 20  # fewer, beside packed data, are the pictures of a README
_STORAGE = {"image", "images", "img", "imgs", "part", "batch", "shard", "chunk", "fold"}
_SHARD = re.compile(r"(^\d{3}|[-_. ]|part|shard)\d+$", re.IGNORECASE)
_NOT_LABELS = re.compile("readme|licen[cs]e|submission", re.IGNORECASE)
_ANNOTATIONS = "val_annotations.txt"


def directory_source(path: Path, options: ReadOptions) -> Source:
    """Loose images win over packed ones, which are often the download that they came from."""
    if source := idx_source(path):
        return source
    tree = Tree(path)
    if _has_classes(layout.build(tree.images)):
        return tree_source(tree, options)
    files = [path / name for name in tree.listing.files]
    if shards := [file for file in files if file.suffix.lower() == ".parquet"]:
        return parquet_source(path, shards, options)
    if len(tree.images) < _STRAY_IMAGES:
        if archives := [file for file in files if ARCHIVE.search(file.name)]:
            return archives_source(path, archives, options)
        if arrays := [file for file in files if file.suffix.lower() in (".npy", ".npz")]:
            return numpy_source(path, arrays, options)
        if len(inner := {file.parent for file in files if IDX_IMAGES.fullmatch(file.name)}) == 1:
            return directory_source(inner.pop(), options)
    return tree_source(tree, options)


def archives_source(path: Path, archives: list[Path], options: ReadOptions) -> Source:
    """Several archives are read as if each were unpacked into a folder of its name.

    Numbered shards are cut anywhere, so those of one split are unpacked together.
    """
    root = path if path.is_dir() else path.parent
    names = [ARCHIVE.sub("", archive.relative_to(root).as_posix()) for archive in archives]
    if len(set(names)) < len(names):
        raise DataError(f"{path} holds {some(file.name for file in archives)}; pass one of them")
    if len(names) == 1 or all(_SHARD.search(posixpath.basename(name)) for name in names):
        roles = [role_in_path(name) for name in names]
        names = [role or "train" if len(set(roles)) > 1 else "" for role in roles]
    tree = Archives(path, list(zip(names, archives, strict=True)))
    packed = (".parquet", ".npz", ".npy", "-ubyte", "-ubyte.gz")
    inner = [n for n in tree.listing.files if ARCHIVE.search(n) or n.endswith(packed)]
    if inner and not tree.images:
        raise DataError(f"{path} holds {some(inner)}, and no image files; unpack it first")
    return tree_source(tree, options)


def tree_source(tree: Tree, options: ReadOptions) -> Source:
    root = layout.build(tree.images, tree.listing.folders)
    classes = _has_classes(root)
    kind = sidecar_kind(tree)
    if kind == ".cls" or (kind and not classes):
        return webdataset_source(tree, kind, options)
    annotations = [name for name in tree.listing.files if name.endswith(_ANNOTATIONS)]
    if annotations:
        return _tiny_imagenet(tree, root, annotations[0], options)
    named = options.label_column or options.image_column or options.image_folder
    # A folder called `images` that is full of them is no class, whatever lies beside it.
    stores = any(f.name.lower() in _STORAGE and f.images for f in root.unwrapped().filled)
    if named or stores or not classes:
        return _from_tables(tree, options) or folder_source(tree, root, options)
    source = folder_source(tree, root, options)
    with suppress(DataError):  # a table beside class folders counts if it holds images out of them
        listed = None if source.test else _from_tables(tree, options)
        if listed and listed.test:
            return listed
    return source


def _from_tables(tree: Tree, options: ReadOptions) -> Source | None:
    tables = [name for name in tree.listing.files if name.lower().endswith(SUFFIXES)]
    tables = [name for name in tables if not _NOT_LABELS.search(posixpath.basename(name))]
    if len(tables) > _MOST_TABLES:
        tables = [name for name in tables if name.lower().endswith((".csv", ".tsv", ".jsonl"))]
    manifests = manifests_in(tree, tables[:_MOST_TABLES], options)
    return manifest_source(tree.path, manifests, options) if manifests else None


def _has_classes(root: layout.Folder) -> bool:
    """Whether images lie in two or more folders that are not just named for storing them."""
    for folder in root.walk():
        names = [child.name for child in folder.filled]
        splits = [name for name in names if role_of(name) and role_of(name) != "train"]
        kept = [n for n in names if (remainder(n) or n.isdigit()) and not _is_storage(n)]
        kept = [n for n in kept if not (splits and role_of(n))]
        lone_train = not splits and any(role_of(name) for name in names)
        if len(kept) + (lone_train and len(kept) < len(names)) > 1:
            return True
    return False


def _is_storage(name: str) -> bool:
    """`images_001` and `HAM10000_images_part_1`, but not `cat_images`."""
    words = words_of(name)
    return not _STORAGE.isdisjoint(words) and words[-1].isdigit()


def _tiny_imagenet(tree: Tree, root: layout.Folder, table: str, options: ReadOptions) -> Source:
    """Its validation images lie in one folder, beside a file of names, classes and boxes."""
    folder = table.removesuffix(_ANNOTATIONS)
    lines = tree.read(table).decode("utf-8-sig", "replace").splitlines()
    rows = [line.split() for line in lines if line.strip()]
    if not rows or min(map(len, rows)) < 2:
        raise DataError(f"each line of {tree.path / table} needs a file name and a class")
    names = [f"{folder}images/{row[0]}" for row in rows]
    entries = sorted(Entry(row[1], name, name) for row, name in zip(rows, names, strict=True))
    reader = file_reader(str(tree.path), folder, tree, entries)
    if all(name.startswith(folder) for name in tree.images):
        return Source(train=reader)
    return folder_source(tree, root, options, (entries, folder) if tree.has(names[0]) else None)

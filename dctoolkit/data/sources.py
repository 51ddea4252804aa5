"""Recognise what the user passed as data."""

import glob
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from dctoolkit.data.archives import ARCHIVE
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.contents import archives_source, directory_source
from dctoolkit.data.readers.datasets import dataset_source
from dctoolkit.data.readers.hugging_face import holds_files, hugging_face_source
from dctoolkit.data.readers.idx import idx_source
from dctoolkit.data.readers.manifest import locator_for, manifest_source, read_manifest
from dctoolkit.data.readers.named import NAMES, known_name, named_source
from dctoolkit.data.readers.numpy_files import numpy_source
from dctoolkit.data.readers.parquet import parquet_source
from dctoolkit.data.split import Source
from dctoolkit.data.split_names import HELD_OUT, Role, role_of
from dctoolkit.data.tables.text import SUFFIXES
from dctoolkit.data.trees import Tree, is_litter
from dctoolkit.errors import DataError, some

Data = str | os.PathLike[str] | Dataset[Any] | Mapping[str, Any]


def open_source(data: Data, options: ReadOptions | None = None) -> Source:
    """Find a source's splits and labels. No image is decoded until a split is read.

    A path that exists wins over a built-in name.
    """
    options = options or ReadOptions()
    if not isinstance(data, str | os.PathLike):
        return replace(_from_object(data, options), name=type(data).__name__, options=options)
    path = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100 (`resolve` renames a link)
    if data and path.exists():
        source = _from_path(path, options)
    elif name := isinstance(data, str) and known_name(data):
        return named_source(name)
    elif shards := _shards(path):
        packed = archives_source if ARCHIVE.search(path.name) else parquet_source
        source = packed(path, shards, options)
    else:
        raise DataError(f"{str(data)!r} does not exist, and is not one of {', '.join(NAMES)}")
    return replace(source, name=path.name, location=str(path), options=options)


def _table(path: Path, options: ReadOptions) -> Source:
    tree = Tree(path.parent)
    manifest = read_manifest(tree, path.name, locator_for(tree, "", options), options)
    return manifest_source(path, [manifest], options)


def _npy(path: Path, options: ReadOptions) -> Source:
    files = [file for file in sorted(path.parent.glob("*.npy")) if not is_litter(file.name)]
    return numpy_source(path, files, options)


_BY_SUFFIX: dict[str, Callable[[Path, ReadOptions], Source]] = {
    ".npz": lambda path, options: numpy_source(path, [path], options),
    ".npy": _npy,
    ".parquet": lambda path, options: parquet_source(path, [path], options),
    **dict.fromkeys(SUFFIXES, _table),
}


def _from_path(path: Path, options: ReadOptions) -> Source:
    if path.is_dir():
        return directory_source(path, options)
    if ARCHIVE.search(path.name):
        return archives_source(path, [path], options)
    if reader := _BY_SUFFIX.get(path.suffix.lower()):
        return reader(path, options)
    if source := idx_source(path):
        return source
    raise DataError(
        f"{path} is not a folder, a zip or tar archive, an IDX images file, or one of "
        f"{', '.join(_BY_SUFFIX)}"
    )


def _shards(pattern: Path) -> list[Path]:
    """The archives or Parquet files of `train-*.tar` or `train-{000..146}.tar`."""
    if not (ARCHIVE.search(pattern.name) or pattern.suffix.lower() == ".parquet"):
        return []
    span = re.fullmatch(r"(.*)\{(\d{1,6})\.\.(\d{1,6})\}(.*)", pattern.name)
    if not span:
        return sorted(pattern.parent / n for n in glob.glob(pattern.name, root_dir=pattern.parent))  # noqa: PTH207
    numbers = (str(n).zfill(len(span[2])) for n in range(int(span[2]), int(span[3]) + 1))
    shards = [pattern.with_name(span[1] + number + span[4]) for number in numbers]
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise DataError(f"{pattern.parent} lacks the shards {some(missing)}")
    return shards


def _from_object(data: Any, options: ReadOptions) -> Source:
    splits = _splits(data if isinstance(data, Mapping) and 0 not in data else {"": data})
    for part in splits.values():
        sized = hasattr(part, "__len__") and hasattr(part, "__getitem__")
        if not sized or isinstance(part, str):
            kind = type(part).__name__
            raise DataError(f"data must be a path, a name or a map-style Dataset, not {kind}")
    if all(map(holds_files, splits.values())):
        return hugging_face_source(splits, options)
    source = dataset_source(splits["train"], options)
    if held := next((role for role in HELD_OUT if role in splits), None):
        whole = replace(options, split_column="none")
        return replace(source, test=dataset_source(splits[held], whole, f"the {held} split").train)
    return source


def _splits(data: Mapping[Any, Any]) -> dict[Role, Any]:
    """The data sets of a `DatasetDict`, or of any dict of splits."""
    if len(data) == 1:
        return {"train": next(iter(data.values()))}
    roles = [role_of(str(name)) for name in data]
    if roles.count("train") != 1:
        raise DataError(f"of the splits {some(data)}, one must be for training; pass that one")
    pairs = reversed(list(zip(roles, data.values(), strict=True)))
    found = {role: part for role, part in pairs if role}
    return {role: found[role] for role in ("train", *HELD_OUT) if role in found}

"""Recognise what the user passed as data."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.array_files import idx_readers, npz_readers
from dctoolkit.data.readers.datasets import read_dataset
from dctoolkit.data.readers.folders import folder_readers
from dctoolkit.data.readers.manifest import manifest_readers
from dctoolkit.data.readers.named import NAMES, known_name, named_source
from dctoolkit.data.split import Reader, Request, Source
from dctoolkit.errors import DataError

Data = str | os.PathLike[str] | Dataset[Any]


def open_source(data: Data, options: ReadOptions | None = None) -> Source:
    """A path that exists wins over a built-in name."""
    source = _open(data)
    return replace(source, options=options or ReadOptions(), sizes=partial(_sizes, source))


def _sizes(source: Source) -> tuple[tuple[int, int], bool]:
    from dctoolkit.data.readers.folders import stored_size

    if (
        source.location
        and Path(source.location).is_dir()
        and not idx_readers(Path(source.location))
    ):
        return stored_size(Path(source.location)), False
    height, width = source.train(Request(skip_unreadable=True)).pixels.shape[2:]
    return (height, width), True


def _open(data: Data) -> Source:
    if not isinstance(data, str | os.PathLike):
        if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
            kind = type(data).__name__
            raise DataError(f"data must be a path, a name or a map-style Dataset, not {kind}")
        return Source(name=type(data).__name__, train=partial(read_dataset, data))
    path = Path(data).expanduser()
    if data and path.exists():
        path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would rename a link)
        train, test = _readers(path)
        return Source(name=path.name, location=str(path), train=train, test=test)
    if name := isinstance(data, str) and known_name(data):
        return named_source(name)
    raise DataError(f"{str(data)!r} does not exist, and is not one of {', '.join(NAMES)}")


def _readers(path: Path) -> tuple[Reader, Reader | None]:
    if idx := idx_readers(path):
        return idx
    if path.is_dir():
        return folder_readers(path)
    if path.suffix.lower() == ".npz":
        return npz_readers(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return manifest_readers(path)
    raise DataError(f"{path} is not a folder, a CSV manifest, an .npz file or an IDX images file")

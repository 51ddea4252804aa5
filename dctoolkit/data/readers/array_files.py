"""Arrays on disk: MNIST-style IDX files, and NumPy's `.npz`."""

import gzip
import math
import re
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dctoolkit.data.arrays import read_array
from dctoolkit.data.split import Reader, Request, Split
from dctoolkit.errors import DataError, some

IDX_IMAGES = re.compile(r"(.*)images([-.])idx[34]-ubyte(\.gz)?")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NPZ_PAIRS = (("images", "labels"), ("x", "y"), ("data", "labels"), ("data", "targets"))


def idx_readers(path: Path) -> tuple[Reader, Reader | None] | None:
    """Readers for one images file, or for a folder of them. None if there are no IDX files."""
    found: dict[str, Path] = {}
    for file in sorted(path.iterdir(), reverse=True) if path.is_dir() else [path]:
        if (match := IDX_IMAGES.fullmatch(file.name)) and file.is_file() and file.name[0] != ".":
            found[match[1]] = file  # the unzipped copy wins
    if not found:
        return None
    tests = {prefix: file for prefix, file in found.items() if re.search("t10k|test", prefix)}
    trains = [file for prefix, file in found.items() if prefix not in tests] or [*tests.values()]
    if len(trains) > 1:
        names = some(file.name for file in trains)
        raise DataError(f"{path} has several IDX sets: {names}; pass one images file")
    test = next((file for file in tests.values() if file != trains[0]), None)
    return partial(_read_idx_pair, trains[0]), partial(_read_idx_pair, test) if test else None


def _read_idx_pair(images: Path, request: Request) -> Split:
    stem = IDX_IMAGES.sub(r"\1labels\2idx1-ubyte", images.name)
    for labels in (images.with_name(stem), images.with_name(stem + ".gz")):
        if labels.is_file():
            return read_array(parse_idx(images), parse_idx(labels).tolist(), request)
    raise DataError(f"{images} has no labels beside it; expected {stem}")


def parse_idx(path: Path) -> NDArray[Any]:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _IDX_TYPES or not data[3]:
            raise ValueError("it does not start as one")
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4).tolist()
        values = np.frombuffer(data, _IDX_TYPES[data[2]], offset=4 + 4 * len(shape))
        if len(values) != math.prod(shape):
            raise ValueError(f"it holds {len(values):,} values, not {math.prod(shape):,}")
        return values.reshape(shape)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is not a whole IDX file: {error}") from error


def npz_readers(path: Path) -> tuple[Reader, Reader | None]:
    """Readers for arrays named like `images` and `labels`, `x_train` or `test_images`."""
    if not zipfile.is_zipfile(path):
        raise DataError(f"{path} is not a whole .npz file")
    with np.load(path) as archive:
        keys = {key.lower(): key for key in archive.files}

    def find(*patterns: str) -> Reader | None:
        for pattern in patterns:
            for pair in _NPZ_PAIRS:
                images, labels = (keys.get(pattern.format(name)) for name in pair)
                if images and labels:
                    return partial(_read_npz_pair, path, images, labels)
        return None

    train = find("{}_train", "train_{}", "{}")
    if train is None:
        raise DataError(
            f"{path} holds {some(keys.values())}; name its arrays images and labels, or x_train "
            "and y_train"
        )
    return train, find("{}_test", "test_{}", "{}_val", "val_{}")


def _read_npz_pair(path: Path, images: str, labels: str, request: Request) -> Split:
    try:
        with np.load(path, allow_pickle=False) as archive:
            pixels, targets = archive[images], list(archive[labels])
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"cannot read plain arrays from {path}: {error}") from error
    return read_array(np.atleast_1d(pixels), targets, request)

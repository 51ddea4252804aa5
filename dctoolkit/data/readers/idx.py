"""MNIST-style IDX files."""

import gzip
import math
import re
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dctoolkit.data.arrays import channels_first, read_array, sample_classes
from dctoolkit.data.split import Reader, Request, Source, Split
from dctoolkit.errors import DataError, some

IDX_IMAGES = re.compile(r"(.*)images([-.])idx[34]-ubyte(\.gz)?")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def idx_source(path: Path) -> Source | None:
    """One images file, or a folder of them. None if there are no IDX files."""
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
    return Source(train=_reader(trains[0]), test=_reader(test) if test else None)


def _reader(images: Path) -> Reader:
    pixels = cache(lambda: parse_idx(images))

    measure = cache(lambda: (channels_first(pixels()).shape[2:], True))

    def read(request: Request) -> Split:
        stem = IDX_IMAGES.sub(r"\1labels\2idx1-ubyte", images.name)
        for labels in (images.with_name(stem), images.with_name(stem + ".gz")):
            if labels.is_file():
                split = read_array(pixels(), sample_classes(parse_idx(labels).tolist()), request)
                measure()
                pixels.cache_clear()
                return replace(split, disk_bytes=images.stat().st_size)
        raise DataError(f"{images} has no labels beside it; expected {stem}")

    return Reader(read, measure, images.name)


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

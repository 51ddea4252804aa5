"""Arrays in an `.npz` file, or in `.npy` files side by side, told apart by their shapes."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dctoolkit.data.arrays import channels_first, read_array
from dctoolkit.data.class_names import Classes
from dctoolkit.data.masks import names_masks
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.split import Reader, Request, Source, Split
from dctoolkit.data.split_names import HELD_OUT, NO_SPLITS, Role, role_of, words_of
from dctoolkit.data.tables.rows import labelled_rows
from dctoolkit.data.tables.table import Table
from dctoolkit.errors import DataError, some
from dctoolkit.utils import limits

# Where several arrays could be the images, or the labels, these names decide.
_IMAGES, _LABELS = ("images", "x", "data"), ("labels", "y", "targets")


class _Arrays:
    """Arrays by name, whose shapes are known before any is read."""

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path, root = path, path if path.is_dir() else path.parent
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.stored: dict[str, int] = {}
        self._places: dict[str, tuple[Path, str | None]] = {}
        for file in files:
            stem = file.relative_to(root).with_suffix("").as_posix()
            with _reading(file):
                if file.suffix.lower() == ".npy":
                    with file.open("rb") as opened:
                        self._add(stem, (file, None), opened, *[file.stat().st_size] * 2)
                    continue
                with zipfile.ZipFile(file) as archive:
                    members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
                    limits.check_members(path, len(members), sum(m.file_size for m in members))
                    for member in members:
                        key = member.filename[:-4]
                        name = f"{stem}/{key}" if len(files) > 1 else key
                        with archive.open(member) as packed:
                            self._add(
                                name, (file, key), packed, member.file_size, member.compress_size
                            )

    def _add(
        self, name: str, place: tuple[Path, str | None], file: IO[bytes], length: int, stored: int
    ) -> None:
        self._places[name], self.shapes[name], self.stored[name] = (
            place,
            _shape(file, length),
            stored,
        )

    def __getitem__(self, name: str) -> NDArray[Any]:
        file, key = self._places[name]
        with _reading(file):
            if key is None:
                return np.load(file, mmap_mode="r")
            with np.load(file, allow_pickle=False) as archive:
                return archive[key]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"cannot read plain arrays from {path}: {error}") from error


def _shape(file: IO[bytes], length: int) -> tuple[int, ...]:
    short = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > length:
        raise ValueError("an array is shorter than its header says")
    return shape


def numpy_source(path: Path, files: Sequence[Path], options: ReadOptions) -> Source:
    """`files` are `.npy` or `.npz` files. `path` may be the one that holds the images."""
    arrays = _Arrays(path, files)
    shapes = arrays.shapes
    stacks = [name for name, shape in shapes.items() if len(shape) >= 3]
    if (
        wanted := path.stem
        if path.suffix.lower() == ".npy" and path.stem in stacks
        else options.image_column
    ):
        wanted = Table(path.name, dict.fromkeys(stacks, ()), str).column(wanted)
        held = HELD_OUT if role_of(wanted) not in HELD_OUT else ()
        stacks = [
            n for n in stacks if n == wanted or (role_of(n) in held and _kind(n) == _kind(wanted))
        ]
    by_role: dict[Role, list[str]] = {}
    for name in stacks:
        by_role.setdefault(role_of(name) or "train", []).append(name)
    if not by_role:
        listed = some(f"{name} {shape}" for name, shape in shapes.items())
        raise DataError(f"{path} holds {listed}, but no array of images, N×H×W or N×H×W×C")
    first = by_role.pop("train" if "train" in by_role else next(iter(by_role)))
    source = _pair(arrays, _choose(arrays, first), options)
    for role in HELD_OUT if options.split_column != NO_SPLITS and not source.test else ():
        if role in by_role and _columns(arrays, images := _choose(arrays, by_role[role])):
            whole = replace(options, split_column=NO_SPLITS, label_column=None)
            return replace(source, test=_pair(arrays, images, whole, options.label_column).train)
    return source


def _kind(name: str) -> str:
    """`x` for `X_train`."""
    return "".join(word for word in words_of(name) if not role_of(word))


def _choose(arrays: _Arrays, stacks: list[str]) -> str:
    stacks = [name for name in stacks if role_of(name)] or stacks
    known = [name for kind in _IMAGES for name in stacks if _kind(name) == kind]
    if len(found := known[:1] or [name for name in stacks if not names_masks(name)]) != 1:
        raise Table(arrays.path.name, dict.fromkeys(arrays.shapes, ()), str).undecided(
            "image", stacks
        )
    return found[0]


def _columns(arrays: _Arrays, images: str) -> list[str]:
    """The arrays with one entry for each of these images."""
    count, role = arrays.shapes[images][0], role_of(images)
    fitting = [n for n, shape in arrays.shapes.items() if len(shape) <= 2 and shape[:1] == (count,)]
    others = {role_of(n) for n, shape in arrays.shapes.items() if len(shape) >= 3} - {role}
    return [name for name in fitting if role_of(name) not in others]


def _pair(arrays: _Arrays, images: str, options: ReadOptions, like: str | None = None) -> Source:
    names = _columns(arrays, images)
    if not names:
        listed = some(f"{name} {shape}" for name, shape in arrays.shapes.items())
        raise DataError(
            f"{arrays.path} holds {listed}, but no labels as many as {images!r} has images"
        )
    known = [
        name for kind in (_kind(like or ""), *_LABELS) for name in names if _kind(name) == kind
    ]
    options = replace(options, label_column=options.label_column or next(iter(known), None))
    # Only the labels must be plain: a list of file names beside them is often saved as objects.
    columns: dict[str, Sequence[Any]] = {}
    for name in names:
        try:
            columns[name] = (
                list(arrays[name]) if len(arrays.shapes[name]) > 1 else arrays[name].tolist()
            )
        except DataError:
            if name == options.label_column or len(names) == 1:
                raise
    table = Table(
        arrays.path.name, columns, "sample {}".format, dict.fromkeys(columns, _names(arrays))
    )
    train, test, notes = labelled_rows(table, options)

    def reader(rows: list[int], classes: Classes, name: str) -> Reader:
        def read(request: Request) -> Split:
            pixels = arrays[images]
            split = read_array(
                pixels if len(rows) == len(pixels) else pixels[rows], classes, request
            )
            size = arrays.stored[images] * len(rows) // len(pixels)
            return replace(split, keys=[str(row) for row in rows], disk_bytes=size)

        shape = np.broadcast_to(0, arrays.shapes[images])
        return Reader(read, lambda: (channels_first(shape).shape[2:], True), name)

    return Source(
        train=reader(train.rows, train.classes, images),
        test=reader(test.rows, test.classes, test.name) if test else None,
        notes=notes,
    )


def _names(arrays: _Arrays) -> Sequence[str]:
    """The class names, from an array such as `classes` or `class_names`."""
    for name, shape in arrays.shapes.items():
        if _kind(name) in ("classes", "classnames", "labelnames") and len(shape) == 1:
            with suppress(DataError):
                if (names := arrays[name]).dtype.kind == "U":
                    return names.tolist()
    return ()

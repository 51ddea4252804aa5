"""A CSV file that lists images and their labels."""

import csv
import io
import os
from pathlib import Path

from dctoolkit.data.files import read_files
from dctoolkit.data.split import Reader, Request, Split
from dctoolkit.errors import DataError

_PATH = ("path", "filepath", "filename", "file", "imagepath", "imagename", "image", "imageid", "id")
_LABEL = ("label", "labels", "class", "classname", "category", "target")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


def manifest_readers(path: Path) -> tuple[Reader, Reader | None]:
    """Readers for the rows. Where there is a `split` column, only `train` rows are trained on."""
    splits = _labelled_files(path)
    if "train" not in splits:
        raise DataError(f"{path} lists no training images")

    def reader(name: str) -> Reader:
        def read(request: Request) -> Split:
            return read_files(path.with_name(f"{path.name} ({name} rows)"), splits[name], request)

        return read

    held_out = next((name for name in ("test", "val") if name in splits), None)
    return reader("train"), reader(held_out) if held_out else None


def _labelled_files(path: Path) -> dict[str, list[tuple[str, str]]]:
    splits: dict[str, list[tuple[str, str]]] = {}
    seen: dict[str, tuple[int, str, str]] = {}
    for line, name, label, split in _rows(path):
        if not name or not label:
            raise DataError(f"{path} line {line} has no {'label' if name else 'path'}")
        if split.lower() not in _SPLITS:
            raise DataError(f"{path} line {line}: split must be train, val or test, not {split!r}")
        file = os.path.normpath(path.parent / name.replace("\\", "/"))
        first, *meaning = seen.setdefault(file, (line, label, split := _SPLITS[split.lower()]))
        if meaning != [label, split]:
            raise DataError(f"{path} lines {first} and {line} disagree about {name!r}")
        if first == line:
            splits.setdefault(split, []).append((label, file))
    return splits


def _rows(path: Path) -> list[tuple[int, str, str, str]]:
    """(line, path, label, split) for each row under the header. The header fixes the delimiter."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise DataError(f"{path} line {reader.line_num}: {error}") from error
        rows = [(line, cells) for line, cells in rows if any(cells)]
        for position, (_, header) in enumerate(rows[:20]):  # a title may stand above it
            if columns := _columns(header):
                return [_pick(path, row, header, columns) for row in rows[position + 1 :]]
    raise DataError(f"{path} needs a header row that names a 'path' and a 'label' column")


def _columns(header: list[str]) -> tuple[int, int, int | None] | None:
    names = ["".join(filter(str.isalnum, cell.lower())) for cell in header]
    path, label, split = (
        next((names.index(name) for name in wanted if name in names), None)
        for wanted in (_PATH, _LABEL, ("split",))
    )
    return None if path is None or label is None else (path, label, split)


def _pick(
    path: Path, row: tuple[int, list[str]], header: list[str], columns: tuple[int, int, int | None]
) -> tuple[int, str, str, str]:
    line, cells = row
    if any(cells[len(header) :]):
        raise DataError(f"{path} line {line} has more cells than the header; quote the whole value")
    cells += [""] * len(header)
    name, label, split = columns
    return line, cells[name], cells[label], "train" if split is None else cells[split]

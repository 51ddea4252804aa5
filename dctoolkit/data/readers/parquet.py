"""Parquet files with a column of encoded images, as Hugging Face publishes them."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from dctoolkit.data.files import table_source
from dctoolkit.data.image_files import Content
from dctoolkit.data.masks import names_masks
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.manifest import locator_for, manifest_source, to_manifest
from dctoolkit.data.split import Source
from dctoolkit.data.split_names import role_in_path
from dctoolkit.data.tables.table import Table, joined
from dctoolkit.data.trees import Tree, files_state
from dctoolkit.errors import DataError, some
from dctoolkit.utils import limits

_BATCH_BYTES = 2**23


def parquet_source(path: Path, files: Sequence[Path], options: ReadOptions) -> Source:
    """A file's name, or its folder's, gives its split: `train-00000-of-00004.parquet`."""
    root = path if path.is_dir() else path.parent
    files, notes = _one_data_set(root, files)
    keys: list[tuple[int, int]] = []
    tables, paths, roles = [], [], []
    column, unpacked = None, 0
    for number, file in enumerate(files):
        name = file.relative_to(root).as_posix()
        with _opened(file) as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            unpacked += sum(group.total_byte_size for group in groups)
            count, schema = parquet.metadata.num_rows, parquet.schema_arrow
            limits.check_members(path, len(keys) + count, unpacked)
            column = image_column(schema, name, options)
            tables.append(arrow_table(name, parquet.read(plain_columns(schema)), schema))
            paths += _paths(parquet, column) if column else []
        keys += [(number, row) for row in range(count)]
        roles += [role_in_path(name)] * count
    table = joined(tables)
    if not keys:
        raise DataError(f"{path} has no rows")
    if column is None:  # a label table like any other
        manifest = to_manifest(table, locator_for(Tree(root), "", options), options)
        return manifest_source(path, [manifest], options)
    source = table_source(str(path), _Shards(files, column), table, keys, paths, roles, options)
    return replace(source, notes=source.notes + notes)


def _one_data_set(root: Path, files: Sequence[Path]) -> tuple[list[Path], tuple[str, ...]]:
    """Beside a training split, files of no known split are extra data or unlabelled."""
    roles = {file: role_in_path(file.relative_to(root).as_posix()) for file in files}
    folders = {file.parent for file, role in roles.items() if role == "train"}
    if len(folders) > 1:
        names = some(sorted(folder.relative_to(root) for folder in folders))
        raise DataError(f"{root} has a training split in each of {names}; pass one of them")
    others = [file.name for file, role in roles.items() if folders and not role]
    kept = [file for file, role in roles.items() if role or not folders]
    return kept, (f"Passed over: {some(others)}.",) if others else ()


def image_column(schema: Any, name: str, options: ReadOptions) -> str | None:
    """The column of bytes, or of `bytes` and `path` together."""
    found = [field.name for field in schema if "binary" in str(field.type)]
    titles = Table(name, dict.fromkeys(schema.names, ()), str)
    if options.image_column:
        wanted = titles.column(options.image_column)
        return wanted if wanted in found else None
    if len(found := [n for n in found if not names_masks(n)] or found) > 1:
        raise titles.undecided("image", found)
    return found[0] if found else None


def plain_columns(schema: Any) -> list[str]:
    """Those that may be labels or splits. Embeddings and the like are never loaded."""
    kinds = {field.name: str(field.type) for field in schema}
    heavy = ("binary", "struct", ": float", ": double", ": list", "extension")
    return [name for name, kind in kinds.items() if not any(word in kind for word in heavy)]


def arrow_table(name: str, table: Any, schema: Any) -> Table:
    """With the class names that Hugging Face keeps in the schema."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        names = {title: f["names"] for title, f in features.items() if "names" in f}
    except (KeyError, TypeError, ValueError):
        names = {}
    if not table.num_columns:
        raise DataError(f"{name} has no column of labels, only {some(schema.names)}")
    return Table(name, table.to_pydict(), lambda row: f"{name} row {row}", names)


def content_of(cell: Any, folder: Path) -> Content:
    """An image's bytes or, where a row has only its path, that."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or (cell.get("path") and str(folder / cell["path"]))
    return cell if cell and isinstance(cell, bytes | str) else ValueError("it holds no image")


def _paths(parquet: Any, column: str) -> list[str | None]:
    if "path: " not in str(parquet.schema_arrow.field(column).type):
        return [None] * parquet.metadata.num_rows
    cells = parquet.read([f"{column}.path"]).column(0).to_pylist()
    return [cell and cell["path"] for cell in cells]


class _Shards:
    """A key is a file's number and a row of it. Only a batch of images is in memory at a time."""

    def __init__(self, files: Sequence[Path], column: str) -> None:
        self._files, self._column = files, column

    def stream(self, keys: Sequence[tuple[int, int]]) -> Iterator[tuple[int, Content]]:
        positions = {key: position for position, key in enumerate(keys)}
        ordered = sorted(positions)
        for number in sorted({number for number, _ in keys}):
            with _opened(self._files[number]) as parquet:
                end = 0
                for index in range(parquet.num_row_groups):
                    group = parquet.metadata.row_group(index)
                    row, end = end, end + group.num_rows
                    if bisect_left(ordered, (number, row)) == bisect_left(ordered, (number, end)):
                        continue
                    step = _BATCH_BYTES * group.num_rows // (1 + group.total_byte_size)
                    batches = parquet.iter_batches(
                        max(1, min(step, 1024)), [index], [self._column], use_threads=False
                    )
                    for cell in (cell for batch in batches for cell in batch.column(0)):
                        if (position := positions.get((number, row))) is not None:
                            yield position, content_of(cell.as_py(), self._files[number].parent)
                        row += 1

    def state(self, keys: Sequence[tuple[int, int]]) -> tuple[str, int]:
        used = [self._files[number] for number in sorted({number for number, _ in keys})]
        return files_state(used, self._column, keys)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise DataError("Parquet needs pyarrow: pip install 'dctoolkit[parquet]'") from error
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as parquet:
            yield parquet
    except (pyarrow.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"{path} is not a whole Parquet file: {cause}") from error

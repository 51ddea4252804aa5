"""A Hugging Face `Dataset` or `DatasetDict`, read as the encoded files that it holds."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dctoolkit.data.files import table_source
from dctoolkit.data.image_files import Content
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.parquet import arrow_table, content_of, image_column, plain_columns
from dctoolkit.data.split import Source
from dctoolkit.data.split_names import Role
from dctoolkit.data.tables.table import joined
from dctoolkit.data.trees import files_state

_BATCH_ROWS = 64


def holds_files(dataset: Any) -> bool:
    """Whether it has an `Image` column that no transform or format of the user's changes."""
    kind: Any = getattr(sys.modules.get("datasets"), "Dataset", ())
    if not isinstance(dataset, kind) or dataset.format["type"]:
        return False
    return any(type(feature).__name__ == "Image" for feature in dataset.features.values())


def hugging_face_source(splits: Mapping[Role, Any], options: ReadOptions) -> Source:
    tables, keys, paths, roles = [], [], [], []
    images, loose = {}, []
    for role, dataset in splits.items():
        arrow, schema = dataset.with_format("arrow"), dataset.features.arrow_schema
        name = f"the {role} split" if len(splits) > 1 else "the Dataset"
        table = arrow_table(name, arrow.select_columns(plain_columns(schema))[:], schema)
        tables.append(replace(table, class_names=class_names(dataset)))
        if not (column := image_column(schema, name, options)):
            raise table.undecided("image", [])
        images[role] = arrow.select_columns([column])
        for batch in images[role].iter(1024):
            data, names = (batch.column(0).combine_chunks().field(f) for f in ("bytes", "path"))
            paths += names.to_pylist()
            loose += names.filter(data.is_null()).drop_null().to_pylist()
        keys += [(role, row) for row in range(len(dataset))]
        roles += [role] * len(dataset)
    store = _Rows(images, loose)
    origin = f"the Dataset {next(iter(splits.values()))._fingerprint}"
    names = [path and Path(path).name for path in paths]
    return table_source(origin, store, joined(tables), keys, names, roles, options)


def class_names(dataset: Any) -> dict[str, Sequence[str]]:
    """The names of each `ClassLabel` column's numbers."""
    features = getattr(dataset, "features", None)
    columns = features.items() if isinstance(features, Mapping) else ()
    return {title: feature.names for title, feature in columns if hasattr(feature, "names")}


class _Rows:
    def __init__(self, splits: Mapping[Role, Any], loose: Sequence[str]) -> None:
        """`loose` are the files of the rows that hold only a path."""
        self._splits, self._loose = splits, loose

    def stream(self, keys: Sequence[tuple[Role, int]]) -> Iterator[tuple[int, Content]]:
        for role, images in self._splits.items():
            wanted = sorted((row, at) for at, (own, row) in enumerate(keys) if own == role)
            for start in range(0, len(wanted), _BATCH_ROWS):
                rows, positions = zip(*wanted[start : start + _BATCH_ROWS], strict=True)
                cells = images[list(rows)].column(0).to_pylist()
                yield from zip(positions, (content_of(c, Path()) for c in cells), strict=True)

    def state(self, keys: Sequence[tuple[Role, int]]) -> tuple[str, int]:
        prints = [images._fingerprint for images in self._splits.values()]
        token, loose = files_state(self._loose, prints, keys)
        rows = sum(map(len, self._splits.values()))
        held = sum(s.data.nbytes * len(s) // max(1, len(s.data)) for s in self._splits.values())
        return token, (loose + held) * len(keys) // rows

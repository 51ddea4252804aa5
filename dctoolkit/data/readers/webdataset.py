"""WebDataset shards: each image has a file of the same name, `.cls` or `.json`, with its label."""

import json
import posixpath
from collections.abc import Sequence
from typing import Any

from dctoolkit.data.files import table_source
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.split import Source
from dctoolkit.data.split_names import role_in_path
from dctoolkit.data.tables.table import Table
from dctoolkit.data.tables.text import as_labels
from dctoolkit.data.trees import Tree
from dctoolkit.errors import DataError

_SIDECARS = (".cls", ".label", ".class", ".json", ".txt")


def sidecar_kind(tree: Tree) -> str | None:
    """The extension of the label files, if most of the images have one."""
    files, stems = set(tree.listing.files), [_stem(name) for name in tree.images]
    most = (kind for kind in _SIDECARS if 2 * sum(s + kind in files for s in stems) > len(stems))
    return next(most, None)


def webdataset_source(tree: Tree, kind: str, options: ReadOptions) -> Source:
    images = tree.images
    if wanted := options.image_column:
        images = [name for name in images if name.endswith(f".{wanted}")]
    if len({_stem(name) for name in images}) < len(images) or not images:
        raise DataError(
            f"a sample in {tree.path} must have one image; name its extension with --image-column"
        )
    records: list[Any] = [{}] * len(images)
    files = set(tree.listing.files)
    rows = [row for row, name in enumerate(images) if _stem(name) + kind in files]
    for index, content in tree.stream([_stem(images[row]) + kind for row in rows]):
        name = _stem(images[rows[index]]) + kind
        try:
            text = (content if isinstance(content, bytes) else tree.read(name)).decode()
            value = json.loads(text) if kind == ".json" else text.strip()
        except (ValueError, RecursionError) as error:
            raise DataError(f"cannot read {name} in {tree.path}: {error}") from error
        records[rows[index]] = value if isinstance(value, dict) else {kind[1:]: value}
    titles = dict.fromkeys(title for record in records for title in record)
    columns: dict[str, Sequence[Any]] = {t: as_labels(r.get(t) for r in records) for t in titles}
    table = Table(f"the {kind} files", columns, images.__getitem__)
    roles = [role_in_path(posixpath.dirname(name)) for name in images]
    names = list(map(posixpath.basename, images))  # shards are cut anywhere, so theirs say nothing
    return table_source(str(tree.path), tree, table, images, names, roles, options)


def _stem(name: str) -> str:
    """`7.jpg` and `7.front.jpg` both belong to sample `7`."""
    folder, slash, last = name.rpartition("/")
    return folder + slash + last.partition(".")[0]

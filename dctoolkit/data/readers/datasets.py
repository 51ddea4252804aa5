"""Any map-style `Dataset`, whose items are (image, label, ...) or dicts."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import Subset

from dctoolkit.data import arrays, decode
from dctoolkit.data.class_names import Classes
from dctoolkit.data.image_files import open_image, stored_size
from dctoolkit.data.masks import names_masks
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.hugging_face import class_names
from dctoolkit.data.scale import PixelRules, Survey
from dctoolkit.data.split import Reader, Request, Size, Source, Split
from dctoolkit.data.tables.rows import Rows, labelled_rows
from dctoolkit.data.tables.split_column import split_columns
from dctoolkit.data.tables.table import Table
from dctoolkit.errors import DataError
from dctoolkit.utils import limits

_SAMPLE = 64


def dataset_source(dataset: Any, options: ReadOptions, name: str = "") -> Source:
    if not len(dataset):
        raise DataError("the data set is empty")
    everything, inner = range(len(dataset)), dataset
    while isinstance(inner, Subset):
        inner = inner.dataset
    with torch.random.fork_rng([]):  # a random transform must not move the caller's stream
        first = dataset[0]
    if not isinstance(first, Mapping):

        def pair(index: int) -> tuple[Any, Any]:
            item = dataset[index]
            if not isinstance(item, tuple | list) or len(item) < 2:
                kind = type(item).__name__
                raise DataError(f"sample {index} must be (image, label) or a dict, not {kind}")
            return item[0], item[1]

        names = _names(inner)
        return Source(
            train=_reader(pair, everything, lambda x: arrays.sample_classes(x, names), name)
        )

    key = _image_key(first, options)
    titles = [title for title in first if title != key and not _is_image(first[title])]
    known = dict.fromkeys(titles, _names(inner)) if len(titles) == 1 else {}
    known = {t: n for t, n in (known | class_names(inner)).items() if n}

    def record(index: int) -> tuple[Any, Any]:
        item = dataset[index]
        image = item[key]
        if data := _encoded(image):
            image = open_image(io.BytesIO(data))
        return image, [_kept(item.get(title)) for title in titles]

    def table(records: Sequence[Any]) -> Table:
        columns = {str(title): [r[i] for r in records] for i, title in enumerate(titles)}
        return Table("the data set", dict(columns), "sample {}".format, known, (str(key),))

    if not split_columns(table([record(i)[1] for i in _sample(everything)]), options):
        whole = replace(options, split_column="none")
        label = lambda records: labelled_rows(table(records), whole)[0].classes  # noqa: E731
        return Source(train=_reader(record, everything, label, name))

    def reader(part: Rows) -> Reader:
        return _reader(record, part.rows, lambda _: part.classes, part.name)

    train, test, notes = labelled_rows(table([record(i)[1] for i in everything]), options)
    return Source(train=reader(train), test=reader(test) if test else None, notes=notes)


def _reader(
    item: Callable[[int], tuple[Any, Any]],
    rows: Sequence[int],
    label: Callable[[list[Any]], Classes],
    name: str,
) -> Reader:
    """Reads every item once. The images keep their number of channels and their value space."""

    @cache
    def measure() -> tuple[Size, bool]:
        sample = [item(index)[0] for index in _sample(rows)]
        sizes = [_size_of(image) for image in sample]
        # Tensors of one size were made that size for a network, so they keep it.
        prepared = len(set(sizes)) == 1 and not isinstance(sample[0], Image.Image)
        return decode.typical_size(sizes), prepared

    def load(size: Size, rules: PixelRules, request: Request) -> tuple[Any, list[Any], Survey]:
        images: Any = None
        labels, survey, grey = [], Survey(), True
        for position, index in enumerate(rows):
            image, own = item(index)
            try:
                array = _to_array(image, size, rules, survey)
            except (DataError, OSError, ValueError, SyntaxError, EOFError) as error:
                raise DataError(f"cannot read sample {index}: {error}") from error
            if not position:
                images = arrays.allocate((len(rows), *array.shape), array.dtype)
            if (len(array), array.dtype) != (images.shape[1], images.dtype):
                raise DataError(
                    f"sample {index} has {len(array)} channels of {array.dtype}, "
                    f"but sample {rows[0]} has {images.shape[1]} of {images.dtype}"
                )
            images[position] = array
            labels.append(own)
            grey = grey and isinstance(image, Image.Image) and _is_grey(image)
            if position % 512 == 0:
                request.progress.update("Reading images", position / len(rows))
        return images[:, :1] if grey else images, labels, survey

    def read(request: Request) -> Split:
        native, prepared = (request.size, True) if request.size else measure()
        size = native if prepared else decode.default_size(native)
        limits.check_size(size, len(rows))
        # Faint bytes are left to `to_split`, which keeps them in the values that the items have.
        guess = replace(request.rules or PixelRules(), brightest=255)
        images, labels, survey = load(size, guess, request)
        if (rules := replace(survey.rules(request.rules), brightest=255)) != guess:
            images, labels, _ = load(size, rules, request)
        split = arrays.to_split(images, label(labels), request)
        levels = rules.levels or split.rules.levels
        rules = replace(split.rules, levels=levels, background=rules.background)
        return replace(split, rules=rules, keys=[str(index) for index in rows])

    return Reader(read, measure, name)


def _sample(rows: Sequence[int]) -> Sequence[int]:
    return rows[:: max(1, len(rows) // _SAMPLE)]


def _kept(value: Any) -> Any:
    """What may be a label, without holding on to an item's other contents."""
    return None if isinstance(value, bytes | Mapping) else value


def _encoded(value: Any) -> bytes | None:
    data = value.get("bytes") if isinstance(value, Mapping) else value
    return data if isinstance(data, bytes) and stored_size(data) else None


def _is_image(value: Any) -> bool:
    nested = isinstance(value, list) and value and isinstance(value[0], list)
    pixels = isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 2
    return bool(pixels or nested or _encoded(value))


def _image_key(item: Mapping[Any, Any], options: ReadOptions) -> Any:
    titles = Table("the data set", dict.fromkeys(map(str, item), ()), str)
    if options.image_column:
        return titles.column(options.image_column)
    found = [key for key, value in item.items() if _is_image(value)]
    if len(found := [key for key in found if not names_masks(str(key))] or found) != 1:
        raise titles.undecided("image", found)
    return found[0]


def _size_of(image: Any) -> Size:
    if isinstance(image, Image.Image):
        return decode.upright_size(image)
    return _batch_of_one(image).shape[2:]


def _batch_of_one(image: Any) -> NDArray[Any]:
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    return arrays.channels_first(np.asarray(image)[None])


def _to_array(image: Any, size: Size, rules: PixelRules, survey: Survey) -> NDArray[Any]:
    if isinstance(image, Image.Image):
        return decode.to_rgb(image, size, rules, survey)
    batch = _batch_of_one(image)
    if batch.dtype.kind == "f":
        return arrays.fit(batch, size, rules)[0]
    fitted = batch if batch.shape[2:] == size else arrays.fit(batch, size, rules).round()
    return fitted[0].astype(batch.dtype)


def _is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _names(dataset: Any) -> Sequence[str]:
    """Torchvision's `classes`, unless a label transform may have changed what the numbers mean."""
    names = getattr(dataset, "classes", ())
    trusted = isinstance(names, list | tuple) and not getattr(dataset, "target_transform", None)
    return [str(name) for name in names] if trusted else ()

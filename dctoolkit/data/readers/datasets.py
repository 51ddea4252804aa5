"""Any map-style torch `Dataset` of (image, label, ...) items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import Subset

from dctoolkit.data import arrays, decode
from dctoolkit.data.split import Request, Split
from dctoolkit.errors import DataError
from dctoolkit.utils import limits

_SIZE_SAMPLE = 64


def read_dataset(dataset: Any, request: Request) -> Split:
    """Read every item once. The images keep their number of channels and their value space."""
    count = len(dataset)
    if not count:
        raise DataError("the data set is empty")
    sample = [_item(dataset, i)[0] for i in range(0, count, max(1, count // _SIZE_SAMPLE))]
    sizes = [_size_of(image) for image in sample]
    # Tensors of one size were made that size for a network, so they keep it.
    prepared = len(set(sizes)) == 1 and not isinstance(sample[0], Image.Image)
    size = request.size or (sizes[0] if prepared else decode.default_size(sizes))
    limits.check_size(size, count)

    first = _to_array(sample[0], size)
    images = arrays.allocate((count, *first.shape), first.dtype)
    labels, grey = [], True
    for index in range(count):
        image, label = _item(dataset, index)
        try:
            array = _to_array(image, size)
        except (DataError, *decode.UNREADABLE) as error:
            raise DataError(f"cannot read sample {index}: {error}") from error
        if (len(array), array.dtype) != (len(first), first.dtype):
            raise DataError(
                f"sample {index} has {len(array)} channels of {array.dtype}, "
                f"but sample 0 has {len(first)} of {first.dtype}"
            )
        images[index] = array
        labels.append(label)
        grey = grey and isinstance(image, Image.Image) and _is_grey(image)
        if index % 512 == 0:
            request.progress.update("Reading images", index / count)
    return arrays.to_split(
        images[:, :1] if grey else images, labels, size, request, _names(dataset)
    )


def _item(dataset: Any, index: int) -> tuple[Any, Any]:
    item = dataset[index]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise DataError(f"sample {index} must be (image, label), not {type(item).__name__}")
    return item[0], item[1]


def _size_of(image: Any) -> tuple[int, int]:
    if isinstance(image, Image.Image):
        return image.height, image.width
    return _batch_of_one(image).shape[2:]


def _batch_of_one(image: Any) -> NDArray[Any]:
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    return arrays.channels_first(np.asarray(image)[None])


def _to_array(image: Any, size: tuple[int, int]) -> NDArray[Any]:
    if isinstance(image, Image.Image):
        return decode.to_rgb(image, size)
    batch = _batch_of_one(image)
    if batch.dtype.kind == "f":
        return arrays.fit(batch, size)[0]
    return (batch if batch.shape[2:] == size else arrays.fit(batch, size).round())[0].astype(
        batch.dtype
    )


def _is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _names(dataset: Any) -> Sequence[str]:
    """Torchvision's `classes`, unless a label transform may have changed what the numbers mean."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", ())
    trusted = isinstance(names, list | tuple) and not getattr(dataset, "target_transform", None)
    return [str(name) for name in names] if trusted else ()

"""Images that arrive as numbers: any integer or float array, channels first or last."""

import math
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import DTypeLike, NDArray

from dctoolkit.data.class_names import Classes, checked_labels, number_classes
from dctoolkit.data.decode import too_long
from dctoolkit.data.scale import FAINT, PixelRules, Survey, other_scale, to_bytes
from dctoolkit.data.split import Range, Request, Size, Split
from dctoolkit.errors import DataError
from dctoolkit.utils import limits
from dctoolkit.utils.storage import cache_folder

_IN_MEMORY_BYTES = 2**29
_CHUNK_VALUES = 2**22


def sample_classes(labels: Sequence[Any], names: Sequence[str] = ()) -> Classes:
    """`names` name the integer labels, if known."""
    return number_classes(checked_labels(labels, "sample {}".format), names)


def read_array(images: NDArray[Any], classes: Classes, request: Request) -> Split:
    """Fit a batch of images to the size wanted, and bring them to bytes."""
    if len(images) != len(classes.numbers) or not len(images):
        raise DataError(f"there are {len(images):,} images and {len(classes.numbers):,} labels")
    return to_split(channels_first(images), classes, request)


def to_split(images: NDArray[Any], classes: Classes, request: Request) -> Split:
    """`images` have their channels first."""
    size, channels = request.size or images.shape[2:], images.shape[1]
    limits.check_size(size, len(images))
    request.check_classes(classes.names, channels * size[0] * size[1])

    if images.dtype.kind == "f":
        rules, span = request.rules or PixelRules(), _float_range(images, request)
        low, high = (np.array(ends, np.float32)[:, None, None] for ends in span)
    else:
        rules, low, high, top = _integer_scale(images, request.rules)
        span = (low / top,) * channels, (high / top,) * channels
    pixels = allocate((len(images), channels, *size), np.uint8)
    for rows in _chunks(images):
        chunk = images[rows]
        if chunk.dtype != np.uint8 or chunk.shape[2:] != size or high != 255:
            chunk = to_bytes(fit(chunk, size, rules), low, high)
        pixels[rows] = chunk
    return Split(
        pixels=torch.from_numpy(pixels),
        labels=torch.tensor(classes.numbers),
        classes=classes.names,
        values=classes.values,
        named=classes.named,
        range=span,
        rules=rules,
    )


def channels_first(images: NDArray[Any]) -> NDArray[Any]:
    """View a batch as (count, channels, height, width). The shorter end axis is the channels."""
    if images.dtype.kind not in "buif":
        raise DataError(f"images must be numbers, not {images.dtype}")
    if images.ndim == 3:
        return images[:, None]
    if images.ndim == 4 and 0 < min(images.shape[1], images.shape[3]) <= limits.MAX_CHANNELS:
        return images if images.shape[1] <= images.shape[3] else images.transpose(0, 3, 1, 2)
    raise DataError(
        f"an image must be H×W, C×H×W or H×W×C with at most {limits.MAX_CHANNELS} channels, "
        f"not {images.shape[1:]}"
    )


def fit(images: NDArray[Any], size: Size, rules: PixelRules) -> NDArray[np.float32]:
    """Scale a batch to cover `size` and crop its centre, or pad long images with their mean."""
    height, width = images.shape[2:]
    if (height, width) == size:
        return images.astype(np.float32)
    if too_long((height, width), size, rules):
        ratio = min(size[0] / height, size[1] / width)
        rows, columns = (max(1, round(side * ratio)) for side in (height, width))
        whole = _scaled(images, (rows, columns))
        canvas = np.tile(whole.mean((2, 3), keepdims=True), size)
        top, left = (size[0] - rows) // 2, (size[1] - columns) // 2
        canvas[:, :, top : top + rows, left : left + columns] = whole
        return canvas
    ratio = min(height / size[0], width / size[1])
    rows, columns = (max(1, round(side * ratio)) for side in size)
    top, left = (height - rows) // 2, (width - columns) // 2
    return _scaled(images[:, :, top : top + rows, left : left + columns], size)


def _scaled(images: NDArray[Any], size: Size) -> NDArray[np.float32]:
    floats = torch.from_numpy(images.astype(np.float32))
    return F.interpolate(floats, size, mode="bilinear", antialias=True).numpy()


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array in memory or, if it is large, in a nameless file that goes when it does."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= _IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        return np.memmap(file, np.dtype(dtype), "w+", shape=shape)


def _integer_scale(
    images: NDArray[Any], given: PixelRules | None
) -> tuple[PixelRules, Any, Any, int]:
    """The rules, the values for bytes 0 and 255, and the value that a user's floats call 1."""
    if images.dtype.kind == "b":
        return given or PixelRules(), 0, 1, 1
    survey, words = Survey(), images.dtype.str[1:] == "u2"
    deep = words or images.min() < 0 or images.max() > 255
    if given and images.dtype != np.uint8 and not words:  # plain integers follow the set's scale
        if deep and not given.levels:
            raise other_scale(images.min(), images.max(), 0, 255)
        deep = bool(given.levels)
    for rows in _chunks(images):
        if deep:
            survey.see_deep(images[rows])
        elif survey.brightest <= FAINT:
            survey.see_bytes(images[rows])
    rules = survey.rules(given)
    low, high = (rules.levels or (0, 65535)) if deep else (0, rules.brightest)
    return rules, low, high, 65535 if words else 1 if deep else 255


def _float_range(images: NDArray[Any], request: Request) -> Range:
    """0 to 1 for images that fill a fair part of it, and otherwise their own extremes."""
    channels, survey = images.shape[1], Survey()
    low, high = np.full(channels, np.inf), np.full(channels, -np.inf)
    for rows in _chunks(images):
        finite = np.isfinite(images[rows]).all((1, 2, 3))
        if not finite.all():
            raise DataError(f"sample {rows.start + finite.argmin()} has NaN or infinite pixels")
        low = np.minimum(low, images[rows].min((0, 2, 3)))
        high = np.maximum(high, images[rows].max((0, 2, 3)))
        survey.see_deep(images[rows])

    if request.range is not None and len(request.range[0]) == channels:
        _check_same_space(low, high, request.range)
        return request.range
    current = (request.rules or PixelRules()).version > 1
    if current:
        survey.refuse_outliers()
    if low.min() >= -1e-4 and high.max() <= 1 + 1e-4:
        faint = current and 0 < high.max() - low.min() < 1 / 4
        start, end = (float(low.min()), float(high.max())) if faint else (0.0, 1.0)
        return (start,) * channels, (end,) * channels
    return tuple(low.tolist()), tuple(np.where(high > low, high, low + 1).tolist())


def _check_same_space(low: NDArray[Any], high: NDArray[Any], wanted: Range) -> None:
    """Refuse test data that is normalised when the set is not, or the other way round."""
    start, end = np.array(wanted)
    slack = (end - start) / 4
    outside = (low < start - slack).any() or (high > end + slack).any()
    shrunk = low.min() >= 0 and high.max() <= 1 and (start.min() < -0.5 or end.max() > 2)
    faint = 0 < high.max() - low.min() < (end - start).min() / 16
    if outside or shrunk or faint:
        raise other_scale(low.min(), high.max(), start.min(), end.max())


def _chunks(images: NDArray[Any]) -> list[slice]:
    step = max(1, _CHUNK_VALUES // images[0].size)
    return [slice(start, start + step) for start in range(0, len(images), step)]

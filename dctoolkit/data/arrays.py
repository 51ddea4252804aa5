"""Images that arrive as numbers: any integer or float array, channels first or last."""

import math
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import DTypeLike, NDArray

from dctoolkit.data.split import Label, Range, Request, Split
from dctoolkit.errors import DataError
from dctoolkit.utils import limits
from dctoolkit.utils.storage import cache_folder

_IN_MEMORY_BYTES = 2**29
_CHUNK_VALUES = 2**22


def read_array(
    images: NDArray[Any], labels: Sequence[Any], request: Request, names: Sequence[str] = ()
) -> Split:
    """Bring a batch of images of one size to bytes. `names` name the integer labels, if known."""
    if len(images) != len(labels) or not len(images):
        raise DataError(f"there are {len(images):,} images and {len(labels):,} labels")
    images = channels_first(images)
    size = request.size or images.shape[2:]
    limits.check_size(size, len(images))
    return to_split(images, labels, size, request, names)


def to_split(
    images: NDArray[Any],
    labels: Sequence[Any],
    size: tuple[int, int],
    request: Request,
    names: Sequence[str],
) -> Split:
    """Fit channels-first images to `size`, quantise them, and number their labels."""
    given = [_plain_label(label, index) for index, label in enumerate(labels)]
    if len({type(label) for label in given}) > 1:
        raise DataError("the labels mix numbers and text")
    values = sorted(set(given))
    limits.check_set(len(values), request.ipc, images.shape[1] * size[0] * size[1])

    span = _byte_range(images, request.range)
    low, high = (np.array(ends, np.float32)[:, None, None] for ends in span)
    pixels = allocate((len(images), images.shape[1], *size), np.uint8)
    for rows in _chunks(images):
        chunk = images[rows]
        if chunk.dtype != np.uint8 or chunk.shape[2:] != size:
            chunk = ((fit(chunk, size) - low) / (high - low) * 255).round().clip(0, 255)
        pixels[rows] = chunk

    numbers = {value: number for number, value in enumerate(values)}
    named = len(set(names)) == len(names) and all(v in range(len(names)) for v in values)
    return Split(
        pixels=torch.from_numpy(pixels),
        labels=torch.tensor([numbers[label] for label in given]),
        classes=tuple(str(names[int(value)] if named else value) for value in values),
        values=tuple(values),
        named=named or isinstance(values[0], str),
        range=span if images.dtype.kind == "f" else None,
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


def fit(images: NDArray[Any], size: tuple[int, int]) -> NDArray[np.float32]:
    """Crop a batch to the centre with the proportions of `size`, and scale it to that."""
    height, width = images.shape[2:]
    if (height, width) == size:
        return images.astype(np.float32)
    ratio = min(height / size[0], width / size[1])
    rows, columns = (max(1, round(side * ratio)) for side in size)
    top, left = (height - rows) // 2, (width - columns) // 2
    centre = images[:, :, top : top + rows, left : left + columns].astype(np.float32)
    return F.interpolate(torch.from_numpy(centre), size, mode="bilinear", antialias=True).numpy()


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array in memory or, if it is large, in a nameless file that goes when it does."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= _IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        return np.memmap(file, np.dtype(dtype), "w+", shape=shape)


def _byte_range(images: NDArray[Any], wanted: Range | None) -> Range:
    """The values that bytes 0 and 255 stand for."""
    channels = images.shape[1]
    if images.dtype == np.uint8:
        return (0.0,) * channels, (255.0,) * channels
    low, high = np.full(channels, np.inf), np.full(channels, -np.inf)
    for rows in _chunks(images):
        finite = np.isfinite(images[rows]).all((1, 2, 3))
        if not finite.all():
            raise DataError(f"sample {rows.start + finite.argmin()} has NaN or infinite pixels")
        low = np.minimum(low, images[rows].min((0, 2, 3)))
        high = np.maximum(high, images[rows].max((0, 2, 3)))

    if images.dtype.kind != "f":
        top = {"b1": 1, "u2": 65535}.get(images.dtype.str[1:], 255)
        if low.min() < 0 or high.max() > top:
            raise DataError(f"{images.dtype} pixels must lie in 0 to {top}; convert them to floats")
        return (0.0,) * channels, (float(top),) * channels
    if wanted is not None and len(wanted[0]) == channels:
        _check_same_space(low, high, wanted)
        return wanted
    if low.min() >= -1e-4 and high.max() <= 1 + 1e-4:
        return (0.0,) * channels, (1.0,) * channels
    return tuple(low.tolist()), tuple(np.where(high > low, high, low + 1).tolist())


def _check_same_space(low: NDArray[Any], high: NDArray[Any], wanted: Range) -> None:
    """Refuse test data that is normalised when the set is not, or the other way round."""
    start, end = np.array(wanted)
    slack = (end - start) / 4
    outside = (low < start - slack).any() or (high > end + slack).any()
    shrunk = low.min() >= 0 and high.max() <= 1 and (start.min() < -0.5 or end.max() > 2)
    if outside or shrunk:
        raise DataError(
            f"these images run from {low.min():.3g} to {high.max():.3g} but the set's run from "
            f"{start.min():.3g} to {end.max():.3g}; give both the same transform"
        )


def _chunks(images: NDArray[Any]) -> list[slice]:
    step = max(1, _CHUNK_VALUES // images[0].size)
    return [slice(start, start + step) for start in range(0, len(images), step)]


def _plain_label(label: Any, index: int) -> Label:
    if hasattr(label, "item") and math.prod(label.shape) == 1:
        label = label.item()
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str):
        return str(label)
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    raise DataError(f"the label of sample {index} must be one integer or a string, not {label!r}")

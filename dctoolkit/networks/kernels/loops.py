"""A block's passes, compiled by Numba: a few images at a time go all the way, within the cache.

Arrays are laid out as in `winograd`. `affine` is (2, block, lane), the norm's scale and shift;
`moments` is (image, 2, block, lane), each plane's mean and inverse deviation; `pooled` is
(image, row, column, block, lane), which torch knows as channels-last.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import njit

from dctoolkit.networks.kernels.vectors import LANES, full, gate, inverse_root, load, store
from dctoolkit.networks.kernels.winograd import (
    Array,
    clear,
    convolve,
    convolve_backward,
    inner,
    transform_filters,
    weight_gradient,
)

_EPSILON = 1e-5  # as in nn.GroupNorm


class Scratch(NamedTuple):
    """Working memory for one shape of block. Its planes hold the images that go together."""

    planes: Array
    convolved: Array
    spectra: Array
    products: Array
    taps: Array
    filters: Array
    transposed: Array
    d_planes: Array
    d_convolved: Array
    d_filters: Array


def compiled(function: Callable[..., None]) -> Any:
    """Numba keeps the machine code beside this file, or else in the user's cache folder.

    It notices changes to this file only, so delete `__pycache__` after editing its neighbours.
    """
    options = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # neither can be written
        return njit(**options)(function)


@inner
def _copy_in(x: Array, pixels: Array, first: int, images: int, planes: Array) -> None:
    """Put images inside the planes' borders, from `x` if laid out as `pooled`, else `pixels`."""
    for image in range(images):
        for row in range(x.shape[1]):
            for column in range(x.shape[2]):
                for block in range(x.shape[3]):
                    value = load(x, (first + image, row, column, block))
                    store(planes, (image, block, row + 1, column + 1), value)
        for channel in range(pixels.shape[1]):
            block, lane = channel // LANES, channel % LANES
            for row in range(pixels.shape[2]):
                for column in range(pixels.shape[3]):
                    number = pixels[first + image, channel, row, column]
                    planes[image, block, row + 1, column + 1, lane] = number


@inner
def _move_out(planes: Array, first: int, images: int, x: Array, pixels: Array) -> None:
    """The reverse of `_copy_in`, which leaves the planes zero."""
    for image in range(images):
        for row in range(x.shape[1]):
            for column in range(x.shape[2]):
                for block in range(x.shape[3]):
                    value = load(planes, (image, block, row + 1, column + 1))
                    store(x, (first + image, row, column, block), value)
        for channel in range(pixels.shape[1]):
            block, lane = channel // LANES, channel % LANES
            for row in range(pixels.shape[2]):
                for column in range(pixels.shape[3]):
                    number = planes[image, block, row + 1, column + 1, lane]
                    pixels[first + image, channel, row, column] = number
    clear(planes)


@inner
def _moments(y: Array, image: int, block: int, height: int, width: int) -> tuple[Any, Any]:
    """In one pass, measured from the middle pixel so that a large mean costs no precision."""
    origin, total, squares = load(y, (image, block, height // 2, width // 2)), full(0), full(0)
    for row in range(height):
        row_total, row_squares = full(0), full(0)
        for column in range(width):
            value = load(y, (image, block, row, column)) - origin
            row_total, row_squares = row_total + value, row_squares + value * value
        total, squares = total + row_total, squares + row_squares
    mean = total * full(1 / (height * width))
    variance = squares * full(1 / (height * width)) - mean * mean
    return origin + mean, inverse_root(gate(variance, variance) + full(_EPSILON))


@compiled
def forward(
    source: tuple[Array, Array],
    size: tuple[int, int],
    weight: Array,
    saved: tuple[Array, Array, Array],
    pooled: Array,
    scratch: Scratch,
) -> None:
    """Fill `pooled`. `saved` is `affine`, `convolved` (empty if not to be kept) and `moments`."""
    (affine, convolved, moments), planes = saved, scratch.planes
    transform_filters(weight, False, scratch.taps, scratch.filters)
    for first in range(0, len(pooled), len(planes)):
        images = min(len(planes), len(pooled) - first)
        y = convolved[first:] if len(convolved) else scratch.convolved
        _copy_in(source[0], source[1], first, images, planes)
        convolve(images, planes, scratch.filters, y, scratch.spectra, scratch.products)
        for image in range(images):
            for block in range(y.shape[1]):
                mean, inverse = _moments(y, image, block, size[0], size[1])
                store(moments, (first + image, 0, block), mean)
                store(moments, (first + image, 1, block), inverse)
                gain = load(affine, (0, block)) * inverse
                offset = load(affine, (1, block)) - mean * gain
                for row in range(pooled.shape[1]):
                    for column in range(pooled.shape[2]):
                        total = full(0)
                        for corner in range(4):
                            at = (image, block, 2 * row + (corner >> 1), 2 * column + (corner & 1))
                            value = load(y, at) * gain + offset
                            total = total + gate(value, value)
                        store(pooled, (first + image, row, column, block), total * full(0.25))


@inner
def _norm_backward(
    image: int,
    block: int,
    size: tuple[int, int],
    saved: tuple[Array, Array, Array],
    d_pooled: Array,
    d_affine: Array,
    d_y: Array,
) -> None:
    """Through pooling, ReLU and the norm, for one block of one image."""
    (affine, y, moments), (height, width), slot = saved, size, image % len(d_y)
    mean, inverse = load(moments, (image, 0, block)), load(moments, (image, 1, block))
    gain = load(affine, (0, block)) * inverse
    offset = load(affine, (1, block)) - mean * gain
    d_shift, d_scale = full(0), full(0)
    for row in range(height // 2):
        for column in range(width // 2):
            incoming = load(d_pooled, (image, row, column, block)) * full(0.25)
            total, moment = full(0), full(0)
            for corner in range(4):
                value = load(y, (image, block, 2 * row + (corner >> 1), 2 * column + (corner & 1)))
                passed = gate(value * gain + offset, incoming)
                total, moment = total + passed, moment + passed * (value - mean)
            d_shift, d_scale = d_shift + total, d_scale + moment
    d_scale = d_scale * inverse
    store(d_affine, (0, block), load(d_affine, (0, block)) + d_scale)
    store(d_affine, (1, block), load(d_affine, (1, block)) + d_shift)

    # The norm takes out of the gradient its mean, and its projection on the normalised input.
    share, quarter = gain * full(-1 / (height * width)), gain * full(0.25)
    slope = share * inverse * d_scale
    level = share * d_shift - slope * mean
    for row in range(height):
        for column in range(width):
            value = load(y, (image, block, row, column))
            gradient = value * slope + level
            if row | 1 < height and column | 1 < width:  # pooling drops an odd side's last pixel
                incoming = load(d_pooled, (image, row >> 1, column >> 1, block))
                gradient = gradient + gate(value * gain + offset, incoming) * quarter
            store(d_y, (slot, block, row, column), gradient)


@compiled
def backward(
    source: tuple[Array, Array],
    size: tuple[int, int],
    weight: Array,
    saved: tuple[Array, Array, Array],
    d_pooled: Array,
    d_source: tuple[Array, Array],
    d_weight: Array,
    d_affine: Array,
    wanted: tuple[bool, bool],
    scratch: Scratch,
) -> None:
    """Add to `d_affine`; and fill `d_source` and `d_weight`, each if `wanted`."""
    planes, _, spectra, products, taps, _, transposed, d_planes, d_y, d_filters = scratch
    if wanted[0]:
        transform_filters(weight, True, taps, transposed)
    for first in range(0, len(d_pooled), len(planes)):
        images = min(len(planes), len(d_pooled) - first)
        for image in range(first, first + images):
            for block in range(d_y.shape[1]):
                _norm_backward(image, block, size, saved, d_pooled, d_affine, d_y)
        if wanted[1]:
            _copy_in(source[0], source[1], first, images, planes)
        convolve_backward(
            images, planes, transposed, d_y, d_planes, d_filters, wanted, spectra, products
        )
        if wanted[0]:
            _move_out(d_planes, first, images, d_source[0], d_source[1])
    if wanted[1]:
        weight_gradient(d_filters, taps, d_weight)

"""3×3 convolution by Winograd's F(4×4, 3×3), and its gradients, compiled by Numba.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. A 4×4 tile of
outputs costs 36 multiplications per pair of channels instead of 144.

Channels come in blocks of `LANES`. Planes are (image, block, row, column, lane), with a border of
zeros where they are read. Spectra are (6, 6, block, tile, lane), and hold a run of tiles that fits
the cache. Filters are (6, 6, output block, input channel, lane). Both have one spare entry on their
fourth axis, which keeps the 36 frequencies from competing for the same cache lines.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numba.extending import register_jitable

from dctoolkit.networks.kernels.vectors import (
    LANES,
    ROWS,
    full,
    load,
    no_sums,
    outer_product,
    store,
    tile_transform,
)

TILE, SPAN = 4, 6
Array = np.ndarray

F = TypeVar("F", bound=Callable[..., object])


def inner(function: F) -> F:
    """For one that only compiled code calls. It allocates nothing, so counts no references."""
    return register_jitable(_nrt=False, error_model="numpy")(function)


def _evaluate(terms: int) -> Array:
    """The matrix that evaluates a polynomial's coefficients at five points and at infinity."""
    return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), np.eye(terms)[-1]])


# Rows are scaled to small whole numbers, many of them ±1, and the filters make up for it.
_SCALES = np.array([4, -6, -6, 24, 24, 1])[:, None]
_INTO, _OUT_OF = (np.linalg.inv(_evaluate(SPAN)).T * _SCALES).round(), _evaluate(TILE).T
FILTER = _evaluate(3) / _SCALES

_read, _read_gradient = tile_transform(_INTO, 2, 0), tile_transform(_OUT_OF.T, 2, 0)
_write, _add_gradient = tile_transform(_OUT_OF, 0, 2), tile_transform(_INTO.T, 0, 2, adding=True)
_read_taps, _write_taps = tile_transform(FILTER, 0, 0), tile_transform(FILTER.T, 0, 0)
_add_tiles, _add_channels = outer_product(3), outer_product(4)


@inner
def transform_filters(weight: Array, transposed: bool, taps: Array, filters: Array) -> None:
    """From (outputs, channels, 3, 3), with those two swapped if `transposed`. `taps` is scratch."""
    outputs = weight.shape[1] if transposed else weight.shape[0]
    for out in range(filters.shape[2]):
        for channel in range(filters.shape[3] - 1):
            for lane in range(LANES):
                output = min(out * LANES + lane, outputs - 1)  # spare lanes are never read
                a, b = (channel, output) if transposed else (output, channel)
                for i in range(3):
                    for j in range(3):
                        taps[i, j, lane] = weight[a, b, i, j]
            _read_taps(taps, (0, 0), filters, (0, 0, out, channel))


@inner
def weight_gradient(d_filters: Array, taps: Array, d_weight: Array) -> None:
    """Move the filters' gradient to `d_weight`, and leave it zero."""
    for out in range(d_filters.shape[2]):
        for channel in range(d_weight.shape[1]):
            _write_taps(d_filters, (0, 0, out, channel), taps, (0, 0))
            for lane in range(LANES):
                for i in range(3):
                    for j in range(3):
                        d_weight[out * LANES + lane, channel, i, j] = taps[i, j, lane]
    clear(d_filters)


@inner
def clear(array: Array) -> None:
    for i in range(array.shape[0]):
        for j in range(array.shape[1]):
            for k in range(array.shape[2]):
                for m in range(array.shape[3]):
                    store(array, (i, j, k, m), full(0))


@inner
def _tiles(outputs: Array, images: int) -> int:
    return images * outputs.shape[2] * outputs.shape[3] // TILE**2


@inner
def _corner(outputs: Array, tile: int) -> tuple[int, int, int]:
    """The image, row and column at which a tile starts."""
    down, across = outputs.shape[2] // TILE, outputs.shape[3] // TILE
    return tile // (down * across), tile // across % down * TILE, tile % across * TILE


@inner
def _read_tiles(inputs: Array, outputs: Array, first: int, count: int, spectra: Array) -> None:
    for block in range(inputs.shape[1]):
        for tile in range(count):
            image, row, column = _corner(outputs, first + tile)
            _read(inputs, (image, block, row, column), spectra, (0, 0, block, tile))


@inner
def _multiply(spectra: Array, filters: Array, count: int, products: Array) -> None:
    channels = filters.shape[3] - 1
    for i in range(SPAN):
        for j in range(SPAN):
            for out in range(filters.shape[2]):
                for tile in range(0, count, ROWS):
                    sums = no_sums()
                    for block in range(channels // LANES):
                        for lane in range(LANES):
                            weights = load(filters, (i, j, out, block * LANES + lane))
                            sums = _add_tiles(spectra, (i, j, block, tile, lane), weights, sums)
                    for lane in range(channels % LANES):  # only an image's own channels
                        weights = load(filters, (i, j, out, channels - channels % LANES + lane))
                        last = (i, j, channels // LANES, tile, lane)
                        sums = _add_tiles(spectra, last, weights, sums)
                    for row in range(ROWS):
                        store(products, (i, j, out, tile + row), sums[row])


@inner
def _add_filter_gradient(spectra: Array, products: Array, count: int, d_filters: Array) -> None:
    for i in range(SPAN):
        for j in range(SPAN):
            for out in range(d_filters.shape[2]):
                for channel in range(0, d_filters.shape[3] - 1, ROWS):
                    sums, block, lane = no_sums(), channel // LANES, channel % LANES
                    for tile in range(count):
                        gradient = load(products, (i, j, out, tile))
                        sums = _add_channels(spectra, (i, j, block, tile, lane), gradient, sums)
                    for row in range(ROWS):
                        at = (i, j, out, channel + row)
                        store(d_filters, at, load(d_filters, at) + sums[row])


@inner
def convolve(
    images: int, inputs: Array, filters: Array, outputs: Array, spectra: Array, products: Array
) -> None:
    """Fill the first `images` of `outputs`, whose sides are whole tiles."""
    tiles, run = _tiles(outputs, images), spectra.shape[3] - 1
    for first in range(0, tiles, run):
        count = min(run, tiles - first)
        _read_tiles(inputs, outputs, first, count, spectra)
        _multiply(spectra, filters, count, products)
        for block in range(outputs.shape[1]):
            for tile in range(count):
                image, row, column = _corner(outputs, first + tile)
                _write(products, (0, 0, block, tile), outputs, (image, block, row, column))


@inner
def convolve_backward(
    images: int,
    inputs: Array,
    transposed: Array,
    d_outputs: Array,
    d_inputs: Array,
    d_filters: Array,
    wanted: tuple[bool, bool],
    spectra: Array,
    products: Array,
) -> None:
    """Add to `d_inputs` and `d_filters`, each if `wanted`."""
    tiles, run = _tiles(d_outputs, images), spectra.shape[3] - 1
    for first in range(0, tiles, run):
        count = min(run, tiles - first)
        for block in range(d_outputs.shape[1]):
            for tile in range(count):
                image, row, column = _corner(d_outputs, first + tile)
                at = (image, block, row, column)
                _read_gradient(d_outputs, at, products, (0, 0, block, tile))
        if wanted[1]:
            _read_tiles(inputs, d_outputs, first, count, spectra)
            _add_filter_gradient(spectra, products, count, d_filters)
        if wanted[0]:
            _multiply(products, transposed, count, spectra)
            for block in range(d_inputs.shape[1]):
                for tile in range(count):
                    image, row, column = _corner(d_outputs, first + tile)
                    at = (image, block, row, column)
                    _add_gradient(spectra, (0, 0, block, tile), d_inputs, at)

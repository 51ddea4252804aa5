"""Entropy coding of quantised DCT coefficients, from the low frequencies to the high.

The coefficients of one diagonal are coded together, in all images at once. Each takes its table of
probabilities from the size of its neighbours on earlier diagonals, which saves 7% over a table for
each frequency. The coder is constriction's ANS. Its probabilities come from integers alone, so that
every machine decodes the same. `docs/file-format.md` describes the bytes.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from constriction import stream
from numpy.typing import NDArray

Array = NDArray[Any]

LARGEST = 2**15 - 1
_EDGES = np.array([0, 1, *(n << shift for shift in range(14) for n in (2, 3)), LARGEST + 1])
"""1, 2, 3, 4, 6, 8, 12...: the buckets of a scale with two steps to an octave."""
_BUCKET = np.arange(len(_EDGES) - 1, dtype=np.uint8).repeat(np.diff(_EDGES))
_BUCKETS = len(_EDGES) - 1
_NEIGHBOURS = {
    3: [(0, 1), (1, 0)],
    2: [(0, 2), (1, 1), (2, 0)],
    1: [(0, 3), (1, 2), (2, 1), (3, 0), (-1, 2), (2, -1)],
}
"""For each weight, how many rows up and columns left its neighbours lie."""
_PRIOR_WEIGHT, _UNIT, _CAP = 8, 256, 127
_RAREST = 96  # a table's entries span this many quarters of an octave
_TOTAL = 2**24  # the coder's probabilities are whole parts of this


def pack(values: Array) -> bytes:
    """The bytes for int16 coefficients of shape (channels, height, width, images)."""
    channels, height, width, _ = values.shape
    priors, sizes = np.zeros((channels, height + width - 1), np.uint8), _sizes(values.shape)
    sizes[:, :height, :width] = np.abs(values).clip(max=_CAP)
    counts, groups = np.zeros((_BUCKETS, _BUCKETS)), []
    for c, diagonal, rows, columns in _diagonals(values.shape):
        wave = values[c, rows, columns].ravel()
        priors[c, diagonal] = _BUCKET[min(LARGEST, int(np.ceil(np.abs(wave).mean() * _UNIT)))]
        if priors[c, diagonal]:
            order, lengths = _by_table(sizes[c], rows, columns, priors[c, diagonal])
            for table, group in enumerate(np.split(wave[order], lengths.cumsum()[:-1])):
                if len(group):
                    counts[table] += np.bincount(_BUCKET[np.abs(group)], minlength=_BUCKETS)
                    groups.append((table, group))
    tables = _tables(counts)
    models, coder = _models(tables), stream.stack.AnsCoder()
    for table, group in reversed(groups):
        largest, model = models[table]
        coder.encode_reverse(group.astype(np.int32) + largest, model)
    side = zlib.compress(tables.tobytes() + priors.tobytes(), 9)
    return struct.pack("<I", len(side)) + side + coder.get_compressed().astype("<u4").tobytes()


def unpack(data: bytes, shape: tuple[int, ...]) -> Array:
    """The coefficients of this shape that `pack` made these bytes of."""
    (length,), (channels, height, width, count) = struct.unpack_from("<I", data), shape
    wanted = _BUCKETS**2 + channels * (height + width - 1)
    side = np.frombuffer(zlib.decompressobj().decompress(data[4 : 4 + length], wanted + 1), "u1")
    tables, priors = np.split(side, [_BUCKETS**2])
    if len(side) != wanted or tables.max() > _RAREST + 1 or priors.max() >= _BUCKETS:
        raise ValueError("the tables of its coded images do not fit them")
    models, priors = _models(tables.reshape(_BUCKETS, -1)), priors.reshape(channels, -1)
    coder = stream.stack.AnsCoder(np.frombuffer(data[4 + length :], "<u4").astype(np.uint32))
    values, sizes = np.zeros(shape, np.int16), _sizes(shape)
    for c, diagonal, rows, columns in _diagonals(shape):
        if priors[c, diagonal]:
            order, lengths = _by_table(sizes[c], rows, columns, priors[c, diagonal])
            groups = zip(models, lengths.tolist(), strict=True)
            wave = np.empty(len(order), np.int16)
            wave[order] = np.concatenate([coder.decode(m, n) - top for (top, m), n in groups if n])
            values[c, rows, columns] = wave.reshape(-1, count)
            sizes[c, rows, columns] = np.abs(wave).clip(max=_CAP).reshape(-1, count)
    if not coder.is_empty():
        raise ValueError("its coded images do not end where they should")
    return values


def _sizes(shape: tuple[int, ...]) -> Array:
    """Room for the magnitudes. A neighbour past any edge lands in a margin of zeros."""
    channels, height, width, count = shape
    return np.zeros((channels, height + 3, width + 3, count), np.uint8)


def _diagonals(shape: tuple[int, ...]) -> Iterator[tuple[int, int, Array, Array]]:
    channels, height, width, _ = shape
    for channel in range(channels):
        for diagonal in range(height + width - 1):
            rows = np.arange(max(0, diagonal - width + 1), min(height, diagonal + 1))
            yield channel, diagonal, rows, diagonal - rows


def _by_table(sizes: Array, rows: Array, columns: Array, prior: int) -> tuple[Array, Array]:
    """The order that sorts a diagonal's values by their table, and how many each table has."""
    total = np.zeros((len(rows), sizes.shape[2]), np.int16)
    weights = np.full(len(rows), _PRIOR_WEIGHT)
    for weight, offsets in _NEIGHBOURS.items():
        for up, left in offsets:
            total += sizes[rows - up, columns - left] * np.int16(weight)
            weights += weight * ((rows >= up) & (columns >= left))
    sums = np.arange(total.max() + 1) * _UNIT + _PRIOR_WEIGHT * _EDGES[prior]
    lookup = _BUCKET[(sums // weights[:, None]).clip(max=LARGEST)]
    tables = np.concatenate([own.take(row) for own, row in zip(lookup, total, strict=True)])
    return tables.argsort(kind="stable"), np.bincount(tables, minlength=_BUCKETS)


def _tables(counts: Array) -> Array:
    """For each bucket, how often one of its values occurs, on a log scale; 0 if none does."""
    each = counts / np.diff(_EDGES) * np.where(np.arange(_BUCKETS), 1, 2) + 1e-30  # 0 has no sign
    quarters = np.rint(4 * np.log2(each / each.max(1, keepdims=True))).clip(-_RAREST)
    return np.where(counts, quarters + _RAREST + 1, 0).astype(np.uint8)


def _models(tables: Array) -> list[tuple[int, Any]]:
    """For each table, its largest magnitude and the coder's model of -largest to largest."""
    models = []
    for table in tables.astype(np.int64):
        largest = int(_EDGES[np.flatnonzero(table).max(initial=1) + 1]) - 1
        entries = table[_BUCKET[np.abs(np.arange(-largest, largest + 1))]]
        weights = np.array([16, 19, 23, 27])[entries % 4] << entries // 4
        # The coder adds 1 to each share, and scales nothing when they have this very sum.
        shares = weights * (_TOTAL - len(weights)) // weights.sum()
        shares[largest] += _TOTAL - len(weights) - shares.sum()
        models.append((largest, stream.model.Categorical(shares.astype(float), perfect=False)))
    return models

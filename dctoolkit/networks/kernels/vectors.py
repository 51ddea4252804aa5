"""Vectors of 16 floats for Numba, which keeps them in registers on any processor.

Numba's own vectoriser cannot hold a tile of sums in registers, and leaves a matrix product several
times slower. Arrays here are C-contiguous float32, an index is a tuple with an entry for each axis
but the last, and nothing checks bounds.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
ROWS = 8 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 4
"""The vectors that a matrix product sums at once: enough to hide the latency of an addition."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_FUSED = ("contract",)  # lets a product and a sum become one instruction


class _Vector(types.Type):
    pass


_VECTOR = _Vector("vector")
_SUMS = types.UniTuple(_VECTOR, ROWS)
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _VECTOR if a == b == _VECTOR else None)
    lower_builtin(symbol, _Vector, _Vector)(
        lambda _, builder, __, args: getattr(builder, instruction)(*args, flags=_FUSED)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _constant(value: float) -> ir.Constant:
    return ir.Constant(_FLOATS, [float(value)] * LANES)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_constant(0), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _pointer(context: Any, builder: Any, kinds: Any, args: Any, *steps: tuple[int, int]) -> Any:
    """To the element at `args`, an array and an index, moved by each (axis, distance) in turn."""
    given = zip(cgutils.unpack_tuple(builder, args[1]), kinds[1], strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [cgutils.intp_t(0)] * (kinds[0].ndim - len(index))
    for axis, distance in steps:
        index[axis] = builder.add(index[axis], cgutils.intp_t(distance))
    array = context.make_array(kinds[0])(context, builder, args[0])
    shape = [*cgutils.unpack_tuple(builder, array.shape)[:-1], cgutils.intp_t(LANES)]
    return cgutils.get_item_pointer2(context, builder, array.data, shape, None, "C", index)


def _load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


def _store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, _pointer(context, builder, signature.args, args))

    return _VECTOR(array, index), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _store(builder, _pointer(context, builder, signature.args, args), args[2])

    return types.void(array, index, value), build


@intrinsic
def full(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _VECTOR(types.float32), lambda _, builder, __, args: _spread(builder, args[0])


@intrinsic
def gate(_: Any, switch: Any, value: Any) -> Any:
    """`value`, with zero wherever `switch` is zero or less. NaN lets it through."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        off = builder.fcmp_ordered("<=", args[0], _constant(0))
        return builder.select(off, _constant(0), args[1])

    return _VECTOR(switch, value), build


@intrinsic
def inverse_root(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32")
        return builder.fdiv(_constant(1), builder.call(root, args))

    return _VECTOR(value), build


@intrinsic
def no_sums(_: Any) -> Any:
    """A tuple of `ROWS` vectors of zeros."""
    zeros = [_constant(0)] * ROWS
    return _SUMS(), lambda context, builder, *_: context.make_tuple(builder, _SUMS, zeros)


def outer_product(axis: int) -> Any:
    """`add(array, index, vector, sums)` adds to each sum `vector` times one number of `array`.

    The numbers start at `index`, which here names the last axis too, and run along `axis`.
    """

    @intrinsic
    def add(_: Any, array: Any, index: Any, vector: Any, sums: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            totals = []
            for row, total in enumerate(cgutils.unpack_tuple(builder, args[3])):
                number = builder.load(_pointer(context, builder, signature.args, args, (axis, row)))
                product = builder.fmul(_spread(builder, number), args[2], flags=_FUSED)
                totals.append(builder.fadd(total, product, flags=_FUSED))
            return context.make_tuple(builder, _SUMS, totals)

        return _SUMS(array, index, vector, sums), build

    return add


def tile_transform(matrix: np.ndarray, source: int, target: int, adding: bool = False) -> Any:
    """`apply(array, index, out, out_index)` writes or adds M X Mᵀ for a square X of vectors.

    X's rows and columns are axis `source` and the next; the result's are `target` and the next.
    """
    height, width = matrix.shape

    def times(builder: Any, values: Sequence[Any]) -> list[Any]:
        def add(total: Any, term: tuple[float, Any]) -> Any:
            product = builder.fmul(term[1], _constant(term[0]), flags=_FUSED)
            return product if total is None else builder.fadd(total, product, flags=_FUSED)

        rows = ([term for term in zip(row, values, strict=True) if term[0]] for row in matrix)
        return [reduce(add, sorted(row, key=lambda term: term[0] != 1), None) for row in rows]

    @intrinsic
    def apply(_: Any, array: Any, index: Any, out: Any, out_index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def at(first: int, axis: int, row: int, column: int) -> Any:
                steps = (axis, row), (axis + 1, column)
                return _pointer(context, builder, signature.args[first:], args[first:], *steps)

            columns = [
                times(builder, [_load(builder, at(0, source, i, j)) for i in range(width)])
                for j in range(width)
            ]
            for i in range(height):
                for j, value in enumerate(times(builder, [column[i] for column in columns])):
                    pointer = at(2, target, i, j)
                    total = builder.fadd(_load(builder, pointer), value) if adding else value
                    _store(builder, pointer, total)

        return types.void(array, index, out, out_index), build

    return apply

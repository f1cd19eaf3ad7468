"""Small matrices inside a kernel: room for them, and their product."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keras_ctr._cpu.kernels import lanes
from keras_ctr._cpu.kernels.compiling import kernel_with
from keras_ctr._cpu.kernels.lanes import INTEGERS, LANES, VECTOR, address, call_llvm, load, store

Array = np.ndarray

MATRIX = types.Array(types.float32, 2, "A", readonly=True)
RESULT = types.Array(types.float32, 2, "A")


@kernel_with(types.intp(types.intp))
def whole_lanes(width: int) -> int:
    return -(-width // LANES) * LANES


@kernel_with(RESULT(types.intp, types.intp))
def room(rows: int, width: int) -> Array:
    """A matrix of zeros, widened to whole lanes, whose rows start on cache lines."""
    stride = whole_lanes(width) | LANES  # rows a power of two apart would compete for a few cache sets
    flat = np.zeros(rows * stride + LANES, np.float32)
    start = -np.intp(flat.ctypes.data) % (4 * LANES) // 4
    return flat[start : start + rows * stride].reshape(rows, stride)[:, : whole_lanes(width)]


@kernel_with(types.none(MATRIX, RESULT))
def copy(source: Array, target: Array) -> None:
    """Into the target's top left corner. The source may be any view."""
    for row in range(source.shape[0]):
        if source.strides[1] == 4:
            for column in range(0, source.shape[1], LANES):
                store(target, row, column, load(source, row, column))
        else:
            for column in range(source.shape[1]):
                target[row, column] = source[row, column]


def _row_or_last(builder: Any, matrix: Any, top: Any, offset: int) -> Any:
    last = builder.sub(builder.extract_value(matrix.shape, 0), top.type(1))
    return call_llvm(builder, "llvm.smin.i64", top.type, builder.add(top, top.type(offset)), last)


@intrinsic
def _transpose_square(_: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, target = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 1))
        top, left = values[2:]
        rows = [address(builder, source, _row_or_last(builder, source, top, r), left) for r in range(LANES)]
        vectors, half = [builder.load(row, align=4) for row in rows], LANES // 2
        zips = [INTEGERS([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
        for _ in range(4):  # log2(16) rounds of zipping the top half's rows with the bottom half's
            vectors = [
                builder.shuffle_vector(vectors[r], vectors[r + half], z) for r in range(half) for z in zips
            ]
        for r, vector in enumerate(vectors):
            builder.store(vector, address(builder, target, builder.add(left, left.type(r)), top), align=4)

    return types.none(source, target, types.intp, types.intp), emit


@kernel_with(types.none(MATRIX, RESULT))
def transpose(source: Array, target: Array) -> None:
    """Both are whole lanes wide. The target's spare columns repeat the source's last row."""
    for row in range(0, source.shape[0], LANES):
        for column in range(0, source.shape[1], LANES):
            _transpose_square(source, target, row, column)


@kernel_with(RESULT(MATRIX))
def widened(source: Array) -> Array:
    target = room(*source.shape)
    copy(source, target)
    return target


def _tiles(height: int, vectors: int) -> Any:
    """`vectors` times 16 columns of a product, `height` rows at a time, with the sums in registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, out = (context.make_array(signature.args[i])(context, builder, values[i]) for i in range(3))
        first_column, adds, ahead, last_line = values[3:]
        index = first_column.type
        count, depth = cgutils.unpack_tuple(builder, a.shape)
        row_bytes, column_bytes = cgutils.unpack_tuple(builder, a.strides)
        columns = [builder.add(first_column, index(LANES * v)) for v in range(vectors)]
        sums = [cgutils.alloca_once(builder, VECTOR) for _ in range(height * vectors)]
        cursor = cgutils.alloca_once_value(builder, ahead)
        with cgutils.for_range_slice(builder, index(0), count, index(height)) as (top, _):
            rows = [_row_or_last(builder, a, top, r) for r in range(height)]
            places = [address(builder, out, row, column) for row in rows for column in columns]
            for each in sums:
                builder.store(VECTOR(0.0), each)
            with builder.if_then(adds):
                for each, place in zip(sums, places, strict=True):
                    builder.store(builder.load(place, align=4), each)
            with cgutils.for_range(builder, depth) as step:
                line = call_llvm(builder, "llvm.smin.i64", index, builder.load(cursor), last_line)
                lanes.prefetch_at(builder, builder.inttoptr(line, VECTOR.as_pointer()))
                builder.store(builder.add(line, index(4 * LANES)), cursor)
                right = [builder.load(address(builder, b, step.index, column), align=4) for column in columns]
                along = cgutils.pointer_add(builder, a.data, builder.mul(step.index, column_bytes))
                for r, row in enumerate(rows):
                    left = builder.load(cgutils.pointer_add(builder, along, builder.mul(row, row_bytes)))
                    for each, vector in zip(sums[r * vectors :], right, strict=False):
                        terms = (lanes.repeated(builder, left), vector, builder.load(each))
                        builder.store(lanes.fused_multiply_add(builder, *terms), each)
            for each, place in zip(sums, places, strict=True):
                builder.store(builder.load(each), place, align=4)
        return builder.load(cursor)

    @intrinsic
    def tiles(_: Any, a: Any, b: Any, out: Any, first_column: Any, adds: Any, ahead: Any, last: Any) -> Any:
        return types.intp(a, b, out, types.intp, types.boolean, types.intp, types.intp), emit

    return tiles


@intrinsic
def _has_wide_registers(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.boolean, lanes.has_wide_registers(context))

    return types.boolean(), emit


_four_wide, _three_wide, _two_wide, _one_wide = _tiles(5, 4), _tiles(8, 3), _tiles(8, 2), _tiles(8, 1)
_narrow = _tiles(6, 1)


@kernel_with(types.none(MATRIX, MATRIX, RESULT, types.boolean, MATRIX))
def product_fetching(a: Array, b: Array, out: Array, adds: bool, upcoming: Array) -> None:
    """`product`, which meanwhile brings `upcoming` into the cache: a line a step, so that nothing waits."""
    column, ahead = 0, np.intp(upcoming.ctypes.data)
    last = ahead + max(len(upcoming) * upcoming.strides[0] - 1, 0)
    while column < out.shape[1]:
        left = (out.shape[1] - column) // LANES
        vectors = 3 if left == 5 else min(4, left)  # one alone is slow
        if not _has_wide_registers():
            vectors = 1
            ahead = _narrow(a, b, out, column, adds, ahead, last)
        elif vectors == 4:
            ahead = _four_wide(a, b, out, column, adds, ahead, last)
        elif vectors == 3:
            ahead = _three_wide(a, b, out, column, adds, ahead, last)
        elif vectors == 2:
            ahead = _two_wide(a, b, out, column, adds, ahead, last)
        else:
            ahead = _one_wide(a, b, out, column, adds, ahead, last)
        column += vectors * LANES


@kernel_with(types.none(MATRIX, MATRIX, RESULT, types.boolean))
def product(a: Array, b: Array, out: Array, adds: bool) -> None:
    """`out = a @ b`, or `out += a @ b`. `a` may be any view; `b` and `out` are whole lanes wide."""
    product_fetching(a, b, out, adds, b)

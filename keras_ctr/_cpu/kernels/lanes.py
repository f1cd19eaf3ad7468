"""A Numba type for 16 floats that are worked on at once. LLVM maps it to whatever vectors a processor has.

Numba's own vectoriser gives up on loops as short as an embedding.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

Lanes = Any  # in annotations

VECTOR = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FUSING = ("contract",)  # allows multiply-adds, and leaves NaN and infinity as they are


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def repeated(builder: Any, scalar: Any) -> Any:
    vector = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(
        builder.insert_element(vector, scalar, cgutils.int32_t(0)), vector, INTEGERS(0)
    )


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def fused_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, c)


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        value if kind == _lanes else repeated(builder, context.cast(builder, value, kind, types.float32))
        for value, kind in zip(values, signature.args, strict=True)
    ]


def _binary(emit: Callable[..., Any]) -> Any:
    """An operation on two values, of which either may be a plain number."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        return _lanes(left, right), lambda *call: emit(call[1], *_vectors(*call))

    return operation


def _define(instruction: str, *operators: Any) -> None:
    operation = _binary(lambda builder, *values: getattr(builder, instruction)(*values, flags=_FUSING))
    for each in operators:
        overload(each)(lambda a, b: (lambda a, b: operation(a, b)) if _lanes in (a, b) else None)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)

# A NaN on the left stays a NaN.
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
# where_positive(test, value): `value` in the lanes where `test` is above zero, and zero in the others.
where_positive = _binary(
    lambda builder, test, value: builder.select(
        builder.fcmp_ordered(">", test, VECTOR(0.0)), value, VECTOR(0.0)
    )
)


@intrinsic
def positive_bits(_: Any, value: Any) -> Any:
    """A bit for each lane that is above zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", values[0], VECTOR(0.0)), ir.IntType(LANES))

    return types.uint16(value), emit


@intrinsic
def where_set(_: Any, bits: Any, number: Any) -> Any:
    """`number` in the lanes whose bit is set, and zero in the others."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_set = builder.bitcast(values[0], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(is_set, repeated(builder, values[1]), VECTOR(0.0))

    return _lanes(types.uint16, types.float32), emit


@intrinsic
def filled(_: Any, number: Any) -> Any:
    return _lanes(number), lambda *call: _vectors(*call)[0]


@intrinsic
def total(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name, single = f"llvm.vector.reduce.fadd.v{LANES}f32", VECTOR.element
        return call_llvm(builder, name, single, single(-0.0), *values, fastmath=("reassoc",))

    return types.float32(value), emit


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """`e^x = 2^n e^r` for a whole n and a small r, to float32's precision. x is held within ±87."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        multiply_add = partial(fused_multiply_add, builder)
        (x,) = values
        for comparison, limit in (("<", VECTOR(-87.0)), (">", VECTOR(87.0))):
            x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)
        rounder = VECTOR(1.5 * 2**23 + 127)  # adding it leaves n + 127, the exponent of 2^n, in the low bits
        rounded = multiply_add(x, VECTOR(1.442695041), rounder)
        n = builder.fsub(rounded, rounder)
        r = multiply_add(
            n, VECTOR(2.12194440e-4), multiply_add(n, VECTOR(-0.693359375), x)
        )  # ln 2, in two parts
        square, series = builder.fmul(r, r), VECTOR(1 / 720)
        for odd, even in ((1 / 120, 1 / 24), (1 / 6, 1 / 2), (1.0, 1.0)):  # two terms a step halve the wait
            series = multiply_add(series, square, multiply_add(r, VECTOR(odd), VECTOR(even)))
        power = builder.shl(builder.bitcast(rounded, INTEGERS), INTEGERS(23))
        return builder.fmul(series, builder.bitcast(power, VECTOR))

    return _lanes(value), emit


def address(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Of the floats from `matrix[row, column]` on. A row's floats must be adjacent."""
    start = cgutils.pointer_add(
        builder, matrix.data, builder.mul(row, builder.extract_value(matrix.strides, 0))
    )
    return builder.bitcast(builder.gep(start, [column]), VECTOR.as_pointer())


def _place(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """The address that a load or store names, the floats left in its row, and the lanes that they fill."""
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    left = builder.trunc(builder.sub(builder.extract_value(matrix.shape, 1), column), cgutils.int32_t)
    inside = builder.icmp_signed("<", INTEGERS(list(range(LANES))), repeated(builder, left))
    return address(builder, matrix, row, column), left, inside


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + 16]`, with zeros past the row's end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, _, inside = _place(context, builder, signature, values)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return call_llvm(builder, name, VECTOR, pointer, cgutils.int32_t(4), inside, VECTOR(0.0))

    return _lanes(matrix, row, column), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Sets `matrix[row, column : column + 16]`, and nothing past the row's end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, left, inside = _place(context, builder, signature, values)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(values[3], pointer, align=4)
            with part:
                if has_wide_registers(context):
                    name = f"llvm.masked.store.v{LANES}f32.p0"
                    call_llvm(builder, name, ir.VoidType(), values[3], pointer, cgutils.int32_t(4), inside)
                else:
                    _store_in_halves(builder, values[3], pointer, left)

    return types.none(matrix, row, column, _lanes), emit


def has_wide_registers(context: Any) -> bool:
    return "+avx512f" in context.codegen().magic_tuple()[2]


def _store_in_halves(builder: Any, value: Any, pointer: Any, count: Any) -> None:
    """Stores `count` floats as 8, 4, 2 and 1. Without AVX-512 a masked store is slower."""
    count = call_llvm(builder, "llvm.smax.i32", count.type, count, count.type(0))
    start = builder.bitcast(pointer, VECTOR.element.as_pointer())
    for width in (8, 4, 2, 1):
        places = ir.VectorType(ir.IntType(32), width)
        low, high = (
            builder.shuffle_vector(value, value, places(list(range(at, at + width)))) for at in (0, width)
        )
        is_stored = builder.icmp_signed("!=", builder.and_(count, count.type(width)), count.type(0))
        with builder.if_then(is_stored):
            place = builder.gep(start, [builder.and_(count, count.type(-2 * width))])
            builder.store(low, builder.bitcast(place, low.type.as_pointer()), align=4)
        value = builder.select(is_stored, high, low)


def prefetch_at(builder: Any, pointer: Any) -> None:
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(cgutils.int32_t, (0, 2, 1)))


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Asks for `matrix[row, column]` to be brought into the cache. Any row is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        prefetch_at(builder, _place(context, builder, signature, values)[0])

    return types.none(matrix, row, column), emit

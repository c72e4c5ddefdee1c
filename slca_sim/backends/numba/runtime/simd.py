"""Explicit vector instructions and raw pointers for Numba.

LLVM's own vectoriser uses half of an AVX-512 register, keeps no tile of sums in registers, and reorders no sum
without fastmath. These intrinsics emit portable LLVM vector code, as wide as the CPU's registers. Vectors also have
`+`, `-`, `*` and `/`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable
from numpy.typing import DTypeLike

from slca_sim.backends.numba.runtime.jit import Compiled, intrinsic
from slca_sim.backends.numba.runtime.llvm import (
    I32,
    I64,
    VECTOR_BYTES,
    Definition,
    Operation,
    Typing,
    VectorType,
    emit_fold,
    emit_larger,
    emit_load,
    emit_math,
    emit_splat,
    emit_store,
    emit_store_first,
    emitting,
)

Vector: TypeAlias = Any  # one SIMD register of the kernel's dtype, which exists only in compiled code

PIECE_BYTES = 16  # what `copy_piece` moves


def numbers_per_vector(dtype: DTypeLike) -> int:
    """`vector_length`, for Python."""
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def whole_vectors(count: int, dtype: DTypeLike) -> int:
    """`count` rounded up to fill vectors."""
    return count + -count % numbers_per_vector(dtype)


@intrinsic
def at(typing: Typing, pointer: types.CPointer, offset: types.Integer) -> Definition:
    """The pointer moved on by `offset` elements."""
    return pointer(pointer, types.int64), emitting(lambda builder, base, index: builder.gep(base, [index]))


@intrinsic
def vector_length(typing: Typing, pointer: types.CPointer) -> Definition:
    """How many of the pointer's elements fill a vector."""
    return types.int64(pointer), emitting(lambda builder, _: I64(VectorType(pointer.dtype).count))


@intrinsic
def load(typing: Typing, pointer: types.CPointer, index: types.Integer) -> Definition:
    vector = VectorType(pointer.dtype)
    return vector(pointer, types.int64), emitting(lambda builder, base, i: emit_load(builder, base, i, vector.llvm))


@intrinsic
def store(typing: Typing, pointer: types.CPointer, index: types.Integer, vector: VectorType) -> Definition:
    return types.void(pointer, types.int64, VectorType(pointer.dtype)), emitting(emit_store)


@intrinsic
def store_first(
    typing: Typing, pointer: types.CPointer, index: types.Integer, vector: VectorType, count: types.Integer
) -> Definition:
    """Store at most `count` elements."""
    return types.void(pointer, types.int64, VectorType(pointer.dtype), types.int64), emitting(emit_store_first)


@intrinsic
def splat(typing: Typing, pointer: types.CPointer, value: types.Number) -> Definition:
    """`value` in every element. The pointer only gives the dtype."""
    vector = VectorType(pointer.dtype)
    generate = emitting(lambda builder, _, scalar: emit_splat(builder, scalar, vector.count))
    return vector(pointer, pointer.dtype), generate


@intrinsic
def fma(typing: Typing, left: VectorType, right: VectorType, addend: VectorType) -> Definition:
    """`left · right + addend`."""
    return left(left, left, left), emitting(lambda builder, *vectors: emit_math(builder, "fmuladd", *vectors))


@intrinsic
def sqrt(typing: Typing, vector: VectorType) -> Definition:
    return vector(vector), emitting(lambda builder, value: emit_math(builder, "sqrt", value))


@intrinsic
def if_greater(typing: Typing, left: VectorType, right: VectorType, then: VectorType, other: VectorType) -> Definition:
    """`then` in the elements where `left > right`, and `other` in the rest, which include those with a NaN."""

    def emit(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, *choices: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", first, second), *choices)

    return left(left, left, left, left), emitting(emit)


@intrinsic
def larger(typing: Typing, left: VectorType, right: VectorType) -> Definition:
    """The larger in each element, or `right` where either is NaN."""
    return left(left, left), emitting(emit_larger)


@intrinsic
def exceeds(typing: Typing, left: VectorType, right: VectorType) -> Definition:
    """One bit an element, set where `left > right` or either is NaN."""

    def emit(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
        flags = builder.fcmp_unordered(">", first, second)
        return builder.zext(builder.bitcast(flags, ir.IntType(left.count)), I64)

    return types.int64(left, left), emitting(emit)


@intrinsic
def lowest_bit(typing: Typing, bits: types.Integer) -> Definition:
    """The position of the lowest bit that is set."""
    return types.int64(types.int64), emitting(lambda builder, value: builder.cttz(value, cgutils.true_bit))


@intrinsic
def group_sums(typing: Typing, vector: VectorType, members: types.Integer) -> Definition:
    """In each element, the sum over its group of `members` elements, which must be a power of two."""

    def emit(builder: ir.IRBuilder, value: ir.Value, size: ir.Value) -> ir.Value:
        sums = cgutils.alloca_once_value(builder, value)
        for distance in vector.distances:
            with builder.if_then(builder.icmp_signed(">", size, I64(distance))):
                builder.store(emit_fold(builder, builder.load(sums), distance, ir.IRBuilder.fadd), sums)
        return builder.load(sums)

    return vector(vector, types.int64), emitting(emit)


@intrinsic
def piece_length(typing: Typing, pointer: types.CPointer) -> Definition:
    """How many of the pointer's elements `copy_piece` moves."""
    return types.int64(pointer), emitting(lambda builder, _: I64(8 * PIECE_BYTES // pointer.dtype.bitwidth))


@intrinsic
def copy_piece(typing: Typing, out: types.CPointer, source: types.CPointer) -> Definition:
    """Copy `PIECE_BYTES` with one load and one store."""
    piece = ir.VectorType(I32, 8 * PIECE_BYTES // I32.width)

    def emit(builder: ir.IRBuilder, target: ir.Value, origin: ir.Value) -> None:
        emit_store(builder, target, I64(0), emit_load(builder, origin, I64(0), piece))

    return types.void(out, out), emitting(emit)


@intrinsic
def add_piece(typing: Typing, out: types.CPointer, source: types.CPointer) -> Definition:
    """Add `PIECE_BYTES` of `source` to `out`."""
    piece = ir.VectorType(VectorType(out.dtype).llvm.element, 8 * PIECE_BYTES // out.dtype.bitwidth)

    def emit(builder: ir.IRBuilder, target: ir.Value, origin: ir.Value) -> None:
        terms = (emit_load(builder, pointer, I64(0), piece) for pointer in (target, origin))
        emit_store(builder, target, I64(0), builder.fadd(*terms))

    return types.void(out, out), emitting(emit)


def _reduction(combine: Operation) -> Compiled:
    """An intrinsic that combines all the elements of a vector into one float64."""

    @intrinsic
    def reduce(typing: Typing, vector: VectorType) -> Definition:
        def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
            for distance in reversed(vector.distances):
                value = emit_fold(builder, value, distance, combine)
            return builder.fpext(builder.extract_element(value, I32(0)), ir.DoubleType())

        return types.float64(vector), emitting(emit)

    return reduce


total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(emit_larger)


def _define_operator(symbol: Callable[..., object], emit: Operation) -> None:
    @type_callable(symbol)
    def typer(typing: Typing) -> Callable[[types.Type, types.Type], types.Type | None]:
        return lambda left, right: left if isinstance(left, VectorType) and left == right else None

    lower_builtin(symbol, VectorType, VectorType)(emitting(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)

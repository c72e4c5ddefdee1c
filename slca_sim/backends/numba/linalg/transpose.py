"""Transposing, one square of vectors at a time."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from slca_sim.backends.numba.linalg.matrix import Matrix, part, row
from slca_sim.backends.numba.runtime.jit import intrinsic, kernel, routine
from slca_sim.backends.numba.runtime.llvm import (
    I32,
    I64,
    Definition,
    Typing,
    VectorType,
    emit_load,
    emit_splat,
    emit_store,
    emitting,
)
from slca_sim.backends.numba.runtime.simd import vector_length
from slca_sim.backends.numba.runtime.structs import Packed, Prototype, Words, unpacker
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel


class _Transposition(NamedTuple):
    out: Matrix
    source: Matrix
    rows: int
    columns: int


_unpack_transposition = unpacker(_Transposition)


def negated_transpose(array: np.ndarray, dtype: np.dtype) -> Matrix:
    """A copy of `−array.T`, laid out as by `Matrix.empty`."""
    rows, columns = array.shape
    source = Matrix(np.ascontiguousarray(array, dtype), np.arange(rows) * columns)
    job = _Transposition(out=Matrix.empty(columns, rows, dtype), source=source, rows=rows, columns=columns)
    run_kernel(_negate_and_transpose, dtype, [[Packed(dtype, job)]], Queue.of(0))
    return job.out


@kernel
def _negate_and_transpose(job_words: Words, prototype: Prototype) -> None:
    job = _unpack_transposition(job_words, 0, prototype)
    transpose(job.out, job.source, job.rows, job.columns, -1.0)


@routine
def transpose(out: Matrix, source: Matrix, rows: int, columns: int, sign: float) -> None:
    """`out = sign · sourceᵀ`, for a source of this shape. It reads and writes nothing beyond."""
    length = vector_length(out.values)
    whole_rows = rows & -length
    whole_columns = columns & -length
    for first_row in range(0, whole_rows, length):
        for first_column in range(0, whole_columns, length):
            _transpose_square(part(out, first_column, first_row), part(source, first_row, first_column), sign)
    for index in range(rows):
        for column in range(whole_columns if index < whole_rows else 0, columns):
            row(out, column)[index] = sign * row(source, index)[column]


@intrinsic
def _transpose_square(typing: Typing, out: types.NamedTuple, source: types.NamedTuple, sign: types.Float) -> Definition:
    real = out.types[0].dtype
    vector = VectorType(real).llvm

    def emit(builder: ir.IRBuilder, target: ir.Value, origin: ir.Value, factor: ir.Value) -> None:
        def row_of(matrix: ir.Value, index: int) -> ir.Value:
            values, offsets = cgutils.unpack_tuple(builder, matrix)
            return builder.gep(values, [builder.load(builder.gep(offsets, [I64(index)]))])

        signs = emit_splat(builder, factor, vector.count)
        vectors = [emit_load(builder, row_of(origin, index), I64(0), vector) for index in range(vector.count)]
        for _ in VectorType(real).distances:
            vectors = _emit_interleaving(builder, vectors)
        for index, column in enumerate(vectors):
            emit_store(builder, row_of(target, index), I64(0), builder.fmul(column, signs))

    return types.void(out, out, real), emitting(emit)


def _emit_interleaving(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """Interleave the square's halves. That moves one bit from each number's row to its column, and one back."""
    count = len(vectors)
    half = count // 2
    orders = [
        ir.Constant(ir.VectorType(I32, count), [first + place // 2 + place % 2 * count for place in range(count)])
        for first in (0, half)
    ]
    return [
        builder.shuffle_vector(upper, lower, order)
        for upper, lower in zip(vectors[:half], vectors[half:], strict=True)
        for order in orders
    ]

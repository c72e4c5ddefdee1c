"""A symmetric matrix times one vector, from the lower triangle alone. Each number that is read serves twice.

The triangle is kept in bands of as many rows as a vector has numbers. A band's rows lie end to end, and each reaches
through the band's square on the diagonal.
"""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils, types

from slca_sim.backends.numba.linalg.groups import Selection, gather, neuron_in
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.vectors import clear
from slca_sim.backends.numba.runtime.jit import inlined, intrinsic, routine
from slca_sim.backends.numba.runtime.llvm import (
    HAS_AVX512,
    I32,
    I64,
    Definition,
    Typing,
    VectorType,
    emit_load,
    emit_math,
    emit_splat,
    emit_store,
    emitting,
)
from slca_sim.backends.numba.runtime.simd import at, vector_length
from slca_sim.backends.numba.runtime.structs import Reals

ROWS_AT_ONCE = 8 if HAS_AVX512 else 4  # each takes two registers


@inlined
def _band(triangle: Reals, first_row: int) -> Reals:
    return at(triangle, first_row * (first_row + vector_length(triangle)) // 2)


@routine
def gather_triangle(triangle: Reals, matrix: Matrix, chosen: Selection) -> None:
    """Copy the chosen rows and columns, with zeros in their padding. Each row overwrites what the last one spilt."""
    members = chosen.members
    length = vector_length(triangle)
    for first in range(0, chosen.padded, length):
        width = first + length
        groups = min(chosen.groups, (width + members - 1) // members)
        columns = Selection(
            first_neurons=chosen.first_neurons,
            groups=groups,
            members=members,
            neurons=groups * members,
            padded=width,
        )
        for index in range(length):
            out = at(_band(triangle, first), index * width)
            if first + index < chosen.neurons:
                gather(out, row(matrix, neuron_in(chosen, first + index)), columns)
            else:
                clear(out, width)


@routine
def symmetric_product(out: Reals, triangle: Reals, values: Reals, padded: int, backwards: bool) -> None:
    """`out += matrix @ values`. The order of the bands changes only the rounding."""
    length = vector_length(out)
    for done in range(0, padded, length):
        first = padded - length - done if backwards else done
        _add_band(out, _band(triangle, first), values, first)


class _Band(NamedTuple):
    """The arguments of `_add_band`, as LLVM values."""

    out: ir.Value
    rows: ir.Value
    values: ir.Value
    first_row: ir.Value


@intrinsic
def _add_band(
    typing: Typing, out: types.CPointer, band: types.CPointer, values: types.CPointer, first_row: types.Integer
) -> Definition:
    vector = VectorType(out.dtype).llvm

    def emit(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        operands = _Band(*arguments)
        dots = []
        own = emit_load(builder, operands.out, operands.first_row, vector)
        for first in range(0, vector.count, ROWS_AT_ONCE):
            more_dots, own = _emit_rows(builder, operands, range(vector.count)[first : first + ROWS_AT_ONCE], own)
            dots += more_dots
        emit_store(builder, operands.out, operands.first_row, builder.fadd(own, _emit_totals(builder, dots)))

    return types.void(out, out, out, types.int64), emitting(emit)


def _emit_rows(builder: ir.IRBuilder, band: _Band, indices: range, own: ir.Value) -> tuple[list[ir.Value], ir.Value]:
    """Add these rows, each times its value, to `out` before the band, and to `own` within it.

    Returns their dot products with the values before the band, not yet summed across the vector, and the new `own`.
    """
    vector = own.type
    width = builder.add(band.first_row, I64(vector.count))
    rows = [builder.gep(band.rows, [builder.mul(width, I64(index))]) for index in indices]
    values = builder.gep(band.values, [band.first_row])
    factors = [emit_splat(builder, builder.load(builder.gep(values, [I64(index)])), vector.count) for index in indices]
    dots = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in indices]
    with cgutils.for_range_slice(builder, I64(0), band.first_row, I64(vector.count)) as (column, _):
        others = emit_load(builder, band.values, column, vector)
        summed = emit_load(builder, band.out, column, vector)
        for start, factor, dot in zip(rows, factors, dots, strict=True):
            weights = emit_load(builder, start, column, vector)
            builder.store(emit_math(builder, "fmuladd", weights, others, builder.load(dot)), dot)
            summed = emit_math(builder, "fmuladd", weights, factor, summed)
        emit_store(builder, band.out, column, summed)
    for start, factor in zip(rows, factors, strict=True):
        own = emit_math(builder, "fmuladd", emit_load(builder, start, band.first_row, vector), factor, own)
    return [builder.load(dot) for dot in dots], own


def _emit_totals(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> ir.Value:
    """One vector that holds the total of each. Every round merges them in pairs, as a transposition would."""
    count = len(vectors)
    indices = ir.VectorType(I32, count)
    distance = 1
    while len(vectors) > 1:
        # Elements with this bit set come from the second of a pair.
        kept = [element + (count if element & distance else 0) for element in range(count)]
        orders = (ir.Constant(indices, kept), ir.Constant(indices, [element ^ distance for element in kept]))
        vectors = [
            builder.fadd(*(builder.shuffle_vector(first, second, order) for order in orders))
            for first, second in zip(vectors[::2], vectors[1::2], strict=True)
        ]
        distance *= 2
    return vectors[0]

"""The innermost loop of the matrix product, as LLVM code: one tile of sums stays in registers while the terms run."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types

from slca_sim.backends.numba.runtime.jit import Compiled, intrinsic
from slca_sim.backends.numba.runtime.llvm import (
    CACHE_LINE,
    HAS_AVX512,
    I32,
    I64,
    VECTOR_BYTES,
    Definition,
    Typing,
    VectorType,
    emit_call,
    emit_load,
    emit_math,
    emit_splat,
    emit_store,
    emit_store_first,
    emitting,
)


class TileShape(NamedTuple):
    rows: int
    vectors: int  # at most


# Sized to the 32 registers of AVX-512, or the 16 of AVX2.
SINGLE = TileShape(rows=1, vectors=16 if HAS_AVX512 else 12)
SHORT = TileShape(rows=2, vectors=8 if HAS_AVX512 else 4)
TALL = TileShape(rows=8 if HAS_AVX512 else 4, vectors=3)

_PREFETCH_TO_READ = (0, 2, 1)  # not to write; into the second-level cache; data, not code


class _Operands(NamedTuple):
    """The arguments of `product.product`, as LLVM values."""

    out: ir.Value
    left: ir.Value
    columns: ir.Value
    right: ir.Value
    rows: ir.Value
    terms: ir.Value
    width: ir.Value


_TermLoop: TypeAlias = Callable[[ir.IRBuilder, ir.Value], AbstractContextManager[ir.Value]]


@contextmanager
def _first_terms(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    with cgutils.for_range(builder, count) as term:
        yield term.index


@contextmanager
def _marked_terms(builder: ir.IRBuilder, marks: ir.Value) -> Iterator[ir.Value]:
    """A loop over the bits that are set, of which there must be one."""
    remaining = cgutils.alloca_once_value(builder, marks)
    body = builder.append_basic_block("marked")
    after = builder.append_basic_block("unmarked")
    builder.branch(body)
    builder.position_at_end(body)
    bits = builder.load(remaining)
    yield builder.cttz(bits, cgutils.true_bit)
    others = builder.and_(bits, builder.sub(bits, I64(1)))
    builder.store(others, remaining)
    builder.cbranch(builder.icmp_unsigned("!=", others, I64(0)), body, after)
    builder.position_at_end(after)


def _tile(shape: TileShape, loop: _TermLoop = _first_terms) -> Compiled:
    """An intrinsic for the product's corner that fits in `shape`, with one loop for each count of vectors."""

    @intrinsic
    def tile(
        typing: Typing,
        out: types.NamedTuple,
        left: types.NamedTuple,
        columns: types.CPointer,
        right: types.NamedTuple,
        rows: types.Integer,
        terms: types.Integer,
        width: types.Integer,
    ) -> Definition:
        vector = VectorType(out.types[0].dtype).llvm

        def emit(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
            operands = _Operands(*arguments)
            needed = builder.sdiv(builder.add(operands.width, I64(vector.count - 1)), I64(vector.count))
            done = builder.append_basic_block("done")
            switch = builder.switch(needed, done)
            for count in range(1, shape.vectors + 1):
                case = builder.append_basic_block(f"vectors{count}")
                switch.add_case(I64(count), case)
                builder.position_at_end(case)
                _emit_tile(builder, operands, vector, TileShape(shape.rows, count), loop)
                builder.branch(done)
            builder.position_at_end(done)

        return types.void(out, out, columns, out, types.int64, types.int64, types.int64), emitting(emit)

    return tile


def _emit_tile(
    builder: ir.IRBuilder, operands: _Operands, vector: ir.VectorType, shape: TileShape, loop: _TermLoop
) -> None:
    starts = [I64(index * vector.count) for index in range(shape.vectors)]
    # A tile's rows beyond the matrix repeat the first, and so store the same values again.
    rows = [
        builder.select(builder.icmp_signed("<", I64(index), operands.rows), I64(index), I64(0))
        for index in range(shape.rows)
    ]
    left_rows = [_emit_row(builder, operands.left, index) for index in rows]
    sums = [_emit_sums(builder, _emit_row(builder, operands.out, index), starts, vector) for index in rows]

    with loop(builder, operands.terms) as term:
        right_row = _emit_row(builder, operands.right, term)
        column = builder.load(builder.gep(operands.columns, [term]))
        right_vectors = [emit_load(builder, right_row, start, vector) for start in starts]
        if shape.rows == TALL.rows:
            _emit_prefetch(builder, right_row, vector, shape.vectors)
        for left_row, row_sums in zip(left_rows, sums, strict=True):
            factor = emit_splat(builder, builder.load(builder.gep(left_row, [column])), vector.count)
            for summed, right_vector in zip(row_sums, right_vectors, strict=True):
                builder.store(emit_math(builder, "fmuladd", factor, right_vector, builder.load(summed)), summed)

    for index, row_sums in zip(rows, sums, strict=True):
        out_row = _emit_row(builder, operands.out, index)
        for start, summed in zip(starts[:-1], row_sums[:-1], strict=True):
            emit_store(builder, out_row, start, builder.load(summed))
        remaining = builder.sub(operands.width, starts[-1])
        emit_store_first(builder, out_row, starts[-1], builder.load(row_sums[-1]), remaining)


def _emit_row(builder: ir.IRBuilder, matrix: ir.Value, index: ir.Value) -> ir.Value:
    values, rows = cgutils.unpack_tuple(builder, matrix)
    return builder.gep(values, [builder.load(builder.gep(rows, [index]))])


def _emit_sums(
    builder: ir.IRBuilder, out_row: ir.Value, starts: list[ir.Value], vector: ir.VectorType
) -> list[ir.Value]:
    """Variables that start from what the row holds. LLVM keeps them in registers."""
    return [cgutils.alloca_once_value(builder, emit_load(builder, out_row, start, vector)) for start in starts]


def _emit_prefetch(builder: ir.IRBuilder, right_row: ir.Value, vector: ir.VectorType, count: int) -> None:
    """Ask for this row's part of the next panel, whose rows lie in strides that the hardware does not foresee."""
    for ahead in range(count, 2 * count, CACHE_LINE // VECTOR_BYTES):
        address = builder.bitcast(builder.gep(right_row, [I64(ahead * vector.count)]), cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(I32, _PREFETCH_TO_READ))


single_tile = _tile(SINGLE)
short_tile = _tile(SHORT)
tall_tile = _tile(TALL)
marked_tile = _tile(SINGLE, _marked_terms)  # its `terms` has one bit for each term

"""The one matrix product, in which almost all the time is spent.

    C[c_rows[r] + j] += Σ_q A[a_rows[r] + a_cols[q]] · B[b_rows[q] + j]        for j < width

Every row and column is named by its offset, so the same loop adds the active rows of `W`, multiplies dense batches,
and cross-correlates an image without copying its patches. A tile of `C` stays in registers while `q` runs. Each
entry sums over `q` in order whatever the tile, so a sample's result does not depend on its neighbours in a batch.
Rows of `B` and `C` may be read, but not written, up to a vector past `width`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from slca_sim.backends.numba.jit import inlined, intrinsic, routine
from slca_sim.backends.numba.simd import (
    I32,
    I64,
    WIDE,
    VectorType,
    at,
    call,
    call_math,
    emit_load,
    emit_splat,
    emit_store,
    lanes,
)
from slca_sim.backends.numba.structs import Ints, Reals

# Tiles as (rows, most vectors), sized to the 32 registers of AVX-512 or the 16 of AVX2.
SINGLE, SHORT, TALL = ((1, 16), (2, 8), (8, 3)) if WIDE else ((1, 12), (2, 4), (4, 3))
DEPTH = 128  # terms in one pass of a tall tile: their rows of B stay in the first-level cache
STREAMS = 32  # the same where there are few tiles, so that reading B is the cost, and the prefetcher must keep up


def _tile(height: int, most: int) -> Any:
    """An intrinsic for `rows <= height` rows and `width <= most` vectors, with one loop for each count of vectors."""

    @intrinsic
    def tile(
        typing: Any, c: Any, c_rows: Any, a: Any, a_rows: Any, rows: Any, a_cols: Any, b: Any, b_rows: Any, terms: Any,
        width: Any,
    ) -> Any:  # fmt: skip
        vector = VectorType(c.dtype).llvm

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            needed = builder.sdiv(builder.add(arguments[-1], I64(vector.count - 1)), I64(vector.count))
            done = builder.append_basic_block("done")
            switch = builder.switch(needed, done)
            for count in range(1, most + 1):
                block = builder.append_basic_block(f"vectors{count}")
                switch.add_case(I64(count), block)
                builder.position_at_end(block)
                _emit_tile(builder, vector, height, count, *arguments)
                builder.branch(done)
            builder.position_at_end(done)

        whole = types.int64
        return types.void(c, c_rows, c, a_rows, whole, a_cols, c, b_rows, whole, whole), generate

    return tile


def _emit_tile(builder: Any, vector: ir.VectorType, height: int, count: int, *arguments: Any) -> None:
    c, c_rows, a, a_rows, rows, a_cols, b, b_rows, terms, width = arguments
    columns = [I64(column * vector.count) for column in range(count)]

    def row_of(base: Any, offsets: Any, index: Any) -> Any:
        return builder.gep(base, [builder.load(builder.gep(offsets, [index]))])

    # Spare rows of the tile repeat the first, and so store the same values again.
    chosen = [builder.select(builder.icmp_signed("<", I64(row), rows), I64(row), I64(0)) for row in range(height)]
    sources = [row_of(a, a_rows, row) for row in chosen]
    starts = [[emit_load(builder, row_of(c, c_rows, row), column, vector) for column in columns] for row in chosen]
    sums = [[cgutils.alloca_once_value(builder, value) for value in row] for row in starts]
    with cgutils.for_range(builder, terms) as loop:
        right = row_of(b, b_rows, loop.index)
        offset = builder.load(builder.gep(a_cols, [loop.index]))
        values = [emit_load(builder, right, column, vector) for column in columns]
        if height == TALL[0]:
            # The next panel of B lies in strides that the hardware does not foresee.
            for ahead in range(count, 2 * count, 64 // (vector.count * (4 if vector.element == ir.FloatType() else 8))):
                address = builder.bitcast(builder.gep(right, [I64(ahead * vector.count)]), cgutils.voidptr_t)
                call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))
        for source, slots in zip(sources, sums, strict=True):
            left = emit_splat(builder, builder.load(builder.gep(source, [offset])), vector.count)
            for slot, value in zip(slots, values, strict=True):
                builder.store(call_math(builder, "fmuladd", left, value, builder.load(slot)), slot)
    for row, slots in zip(chosen, sums, strict=True):
        target = row_of(c, c_rows, row)
        for column, slot in zip(columns, slots, strict=True):
            emit_store(
                builder,
                target,
                column,
                builder.load(slot),
                builder.sub(width, column) if column is columns[-1] else None,
            )


_single = _tile(*SINGLE)
_short = _tile(*SHORT)
_tall = _tile(*TALL)


@inlined
def _panel(width: int, most: int, lane_count: int) -> int:
    """Columns in each of the fewest equal panels of at most `most` vectors."""
    if width <= most * lane_count:
        return width
    vectors = (width + lane_count - 1) // lane_count
    panels = (vectors + most - 1) // most
    return lane_count * ((vectors + panels - 1) // panels)


@intrinsic
def _only_row(typing: Any) -> Any:
    """The offsets of a matrix that is one row."""
    return types.CPointer(types.int64)(), lambda context, builder, *_: cgutils.global_constant(
        builder, "only_row", I64(0)
    )


@routine
def row_product(c: Reals, left: tuple[Reals, Ints], right: tuple[Reals, Ints], terms: int, width: int) -> None:
    """The case of one row, with `left = (A, a_cols)`. It is bound by how fast the rows of `B` can be read."""
    (a, a_cols) = left
    (b, b_rows) = right
    step = _panel(width, SINGLE[1], lanes(c))
    for j in range(0, width if terms else 0, max(step, 1)):
        _single(at(c, j), _only_row(), a, _only_row(), 1, a_cols, at(b, j), b_rows, terms, min(step, width - j))


@routine
def product(
    out: tuple[Reals, Ints],
    left: tuple[Reals, Ints, Ints],
    right: tuple[Reals, Ints],
    rows: int,
    terms: int,
    width: int,
) -> None:
    """`out = (C, c_rows)`, `left = (A, a_rows, a_cols)` and `right = (B, b_rows)`."""
    (c, c_rows) = out
    (a, a_rows, a_cols) = left
    (b, b_rows) = right
    if rows == 0 or width == 0:
        return
    if rows == 1:
        row_product(at(c, c_rows[0]), (at(a, a_rows[0]), a_cols), right, terms, width)
    elif rows <= SHORT[0]:
        step = _panel(width, SHORT[1], lanes(c))
        for j in range(0, width, step):
            _short(at(c, j), c_rows, a, a_rows, rows, a_cols, at(b, j), b_rows, terms, min(step, width - j))
    else:
        step = _panel(width, TALL[1], lanes(c))
        most = DEPTH if rows > 2 * TALL[0] else STREAMS
        for q in range(0, terms, most):
            cols = at(a_cols, q)
            lines = at(b_rows, q)
            depth = min(most, terms - q)
            for j in range(0, width, step):
                wide = min(step, width - j)
                for r in range(0, rows, TALL[0]):
                    _tall(at(c, j), at(c_rows, r), a, at(a_rows, r), rows - r, cols, at(b, j), lines, depth, wide)

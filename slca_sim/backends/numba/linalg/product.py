"""The one matrix product, in which almost all the time is spent.

    out[r][j] += Σ_k left[r][columns[k]] · right[k][j]        for r < rows, k < terms and j < width

Every row and column is named by its offset, so the same loop adds the active rows of `W`, multiplies dense batches,
and cross-correlates an image without copying its patches. A tile of `out` stays in registers while `k` runs. Each
entry sums over `k` in order whatever the tile, so a sample's result does not depend on its neighbours in a batch.
Rows of `right` and `out` may be read, but not written, up to a vector past `width`.
"""

from numba.core import cgutils, types

from slca_sim.backends.numba.linalg.matrix import Matrix, part, row
from slca_sim.backends.numba.linalg.tiles import SHORT, SINGLE, TALL, marked_tile, short_tile, single_tile, tall_tile
from slca_sim.backends.numba.runtime.jit import inlined, intrinsic, routine
from slca_sim.backends.numba.runtime.llvm import I64, Definition, Typing, emitting
from slca_sim.backends.numba.runtime.simd import at, exceeds, load, splat, vector_length
from slca_sim.backends.numba.runtime.structs import Ints, Reals

CACHED_TERMS = 128  # in one pass of a tall tile: their rows of `right` stay in the first-level cache
STREAMED_TERMS = 32  # the same where there are few tiles, so that the prefetcher must keep up with reading `right`
SHORT_TERMS = 16  # the same for a short tile, which only waits for `right`
FEW_ROWS = 2 * TALL.rows
MARKED_TERMS = 32  # in one pass of the sparse product, whose panels are wide


@inlined
def _panel_width(width: int, most_vectors: int, length: int) -> int:
    """Columns in each of the fewest equal panels that fit a tile. `length` is that of a vector."""
    if width <= most_vectors * length:
        return width
    vectors = (width + length - 1) // length
    panels = (vectors + most_vectors - 1) // most_vectors
    return length * ((vectors + panels - 1) // panels)


@intrinsic
def only_row(typing: Typing) -> Definition:
    """The offsets of a matrix that is one row."""
    return types.CPointer(types.int64)(), emitting(lambda builder: cgutils.global_constant(builder, "only_row", I64(0)))


@routine
def row_product(out: Reals, left: Reals, columns: Ints, right: Matrix, terms: int, width: int) -> None:
    """The case of one row. It is bound by how fast the rows of `right` can be read."""
    if terms == 0 or width == 0:
        return
    factors = Matrix(left, only_row())
    panel = _panel_width(width, SINGLE.vectors, vector_length(out))
    for j in range(0, width, panel):
        single_tile(
            Matrix(at(out, j), only_row()), factors, columns, part(right, 0, j), 1, terms, min(panel, width - j)
        )


@routine
def product(out: Matrix, left: Matrix, columns: Ints, right: Matrix, rows: int, terms: int, width: int) -> None:
    if rows == 0 or width == 0:
        return
    if rows == 1:
        row_product(row(out, 0), row(left, 0), columns, right, terms, width)
    elif rows <= SHORT.rows:
        panel = _panel_width(width, SHORT.vectors, vector_length(out.values))
        for k in range(0, terms, SHORT_TERMS):
            depth = min(SHORT_TERMS, terms - k)
            for j in range(0, width, panel):
                short_tile(part(out, 0, j), left, at(columns, k), part(right, k, j), rows, depth, min(panel, width - j))
    else:
        panel = _panel_width(width, TALL.vectors, vector_length(out.values))
        most_terms = CACHED_TERMS if rows > FEW_ROWS else STREAMED_TERMS
        for k in range(0, terms, most_terms):
            depth = min(most_terms, terms - k)
            for j in range(0, width, panel):
                right_panel = part(right, k, j)
                breadth = min(panel, width - j)
                for r in range(0, rows, TALL.rows):
                    tall_tile(part(out, r, j), part(left, r, 0), at(columns, k), right_panel, rows - r, depth, breadth)


@routine
def sparse_product(out: Matrix, left: Matrix, columns: Ints, right: Matrix, rows: int, terms: int, width: int) -> None:
    """For a `left` with many zeros, and `columns` that count 0, 1, 2, ...

    Each row adds only its own terms, but all take turns on a piece of `right` that stays in the first-level cache.
    """
    panel = _panel_width(width, SINGLE.vectors, vector_length(out.values))
    for k in range(0, terms, MARKED_TERMS):
        depth = min(MARKED_TERMS, terms - k)
        for j in range(0, width, panel):
            right_panel = part(right, k, j)
            breadth = min(panel, width - j)
            for r in range(rows):
                factors = part(left, r, k)
                marks = _mark_nonzero(row(factors, 0), depth)
                if marks:
                    marked_tile(part(out, r, j), factors, columns, right_panel, 1, marks, breadth)


@inlined
def _mark_nonzero(values: Reals, count: int) -> int:
    """One bit for each of fewer than 64 numbers."""
    zero = splat(values, 0.0)
    marks = 0
    for i in range(0, count, vector_length(values)):
        marks |= (exceeds(load(values, i), zero) | exceeds(zero, load(values, i))) << i
    return marks & ((1 << count) - 1)

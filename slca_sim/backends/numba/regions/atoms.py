"""Single atoms against a canvas, where they lie: the dot products of a set, and the picture that its code draws.

An atom is cut into pieces of half a cache line, each within one line of its window, so no patch is ever copied. A line
of a usual kernel would leave a wider vector half empty. Neighbouring slots with one window share each piece of it.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numpy.typing import DTypeLike

from slca_sim.backends.numba.linalg.vectors import list_nonzero
from slca_sim.backends.numba.regions.partition import Partition
from slca_sim.backends.numba.runtime.jit import Compiled, intrinsic, routine
from slca_sim.backends.numba.runtime.llvm import (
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
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned

Offsets: TypeAlias = Annotated[Any, "int32"]  # like `Ints`, in half the cache

PIECE_BYTES = 32
BUNDLE = 4  # slots whose dot products are taken together
MOST_DRAWN = 8  # atoms that are summed in registers before their window is touched


class Atoms(NamedTuple):
    values: Reals  # a row of pieces for each atom, and last a row of zeros
    offsets: Ints  # of each piece on the canvas, from the start of the window
    pieces: int
    length: int  # of a row
    sharing: int  # 1, 2 or 4: so many slots in a row have one window

    @classmethod
    def of(cls, partition: Partition, dtype: DTypeLike) -> "Atoms":
        operator = partition.operator
        piece = PIECE_BYTES // np.dtype(dtype).itemsize
        count, taps = operator.atoms.shape
        # A window as wide as its canvas is one long line.
        lines = 1 if operator.window[1] == partition.canvas_width else operator.window[0]
        line = taps // lines
        offsets = np.add.outer(np.arange(lines) * partition.line, np.arange(0, line, piece))
        values = aligned((count + 1, lines, offsets.shape[1] * piece), dtype)
        values[:count, :, :line] = operator.atoms.reshape(count, lines, line)
        return cls(
            values=values,
            offsets=offsets.ravel(),
            pieces=offsets.size,
            length=offsets.size * piece,
            sharing=math.gcd(operator.members, BUNDLE),
        )


class Slots(NamedTuple):
    """Which atom each neuron of a set has, and where."""

    starts: Offsets  # of its window on the canvas
    rows: Offsets  # where its atom begins in `Atoms.values`


@routine
def correlate(atoms: Atoms, slots: Slots, out: Reals, canvas: Reals, first: int, end: int) -> None:
    """`out = Φ·canvas` for these slots, and up to a bundle beyond them.

    It goes backwards, and so begins with the atoms that `draw` has left in the cache.
    """
    for slot in range(first + (end - first - 1) // BUNDLE * BUNDLE, first - 1, -BUNDLE):
        starts = at(slots.starts, slot)
        rows = at(slots.rows, slot)
        if atoms.sharing == 1:
            _dots_of_singles(at(out, slot), canvas, starts, rows, atoms)
        elif atoms.sharing == 2:
            _dots_of_pairs(at(out, slot), canvas, starts, rows, atoms)
        else:
            _dots_of_four(at(out, slot), canvas, starts, rows, atoms)


@routine
def draw(atoms: Atoms, slots: Slots, a: Reals, canvas: Reals, count: int, active: Ints) -> int:
    """`canvas += Φᵀa`. Returns how many of the slots are active; `active` is scratch."""
    found = list_nonzero(active, a, count)
    first = 0
    while first < found:
        start = slots.starts[active[first]]
        end = first + 1
        while end < min(found, first + MOST_DRAWN) and slots.starts[active[end]] == start:
            end += 1
        _draw_together(at(canvas, start), a, slots.rows, at(active, first), end - first, atoms)
        first = end
    return found


def _dots(sharing: int) -> Compiled:
    """An intrinsic for one bundle, whose slots share their windows in runs of this length."""

    @intrinsic
    def dots(
        typing: Typing,
        out: types.CPointer,
        canvas: types.CPointer,
        starts: types.CPointer,
        rows: types.CPointer,
        atoms: types.NamedTuple,
    ) -> Definition:
        piece = _piece_type(canvas)

        def emit(builder: ir.IRBuilder, results: ir.Value, pixels: ir.Value, *arguments: ir.Value) -> None:
            window_starts, atom_rows, bundle = arguments
            basis = Atoms(*cgutils.unpack_tuple(builder, bundle))
            windows = [_emit_moved(builder, pixels, window_starts, I64(slot)) for slot in range(0, BUNDLE, sharing)]
            weights = [_emit_moved(builder, basis.values, atom_rows, I64(slot)) for slot in range(BUNDLE)]
            emit_store(builder, results, I64(0), _emit_dots(builder, basis, piece, windows, weights))

        return types.void(out, canvas, starts, rows, atoms), emitting(emit)

    return dots


def _emit_dots(
    builder: ir.IRBuilder, basis: Atoms, piece: ir.VectorType, windows: list[ir.Value], atoms: list[ir.Value]
) -> ir.Value:
    sharing = len(atoms) // len(windows)
    sums = [cgutils.alloca_once_value(builder, ir.Constant(piece, None)) for _ in atoms]
    with cgutils.for_range(builder, basis.pieces) as loop:
        offset = _emit_item(builder, basis.offsets, loop.index)
        seen = [emit_load(builder, window, offset, piece) for window in windows]
        for slot, (atom, summed) in enumerate(zip(atoms, sums, strict=True)):
            weights = emit_load(builder, atom, builder.mul(loop.index, I64(piece.count)), piece)
            builder.store(emit_math(builder, "fmuladd", seen[slot // sharing], weights, builder.load(summed)), summed)
    return _emit_totals(builder, [builder.load(summed) for summed in sums])


@intrinsic
def _draw_together(
    typing: Typing,
    window: types.CPointer,
    a: types.CPointer,
    rows: types.CPointer,
    chosen: types.CPointer,
    count: types.Integer,
    atoms: types.NamedTuple,
) -> Definition:
    """Add the atoms of the first `count` chosen slots to their common window, with one loop for each count."""
    piece = _piece_type(window)

    def emit(builder: ir.IRBuilder, pixels: ir.Value, code: ir.Value, *arguments: ir.Value) -> None:
        atom_rows, listed, length, bundle = arguments
        basis = Atoms(*cgutils.unpack_tuple(builder, bundle))
        done = builder.append_basic_block("done")
        switch = builder.switch(length, done)
        for size in range(1, MOST_DRAWN + 1):
            case = builder.append_basic_block(f"atoms{size}")
            switch.add_case(I64(size), case)
            builder.position_at_end(case)
            slots = [_emit_item(builder, listed, I64(index)) for index in range(size)]
            weights = [_emit_moved(builder, basis.values, atom_rows, slot) for slot in slots]
            factors = [emit_splat(builder, _emit_item(builder, code, slot), piece.count) for slot in slots]
            _emit_drawing(builder, basis, pixels, weights, factors)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(window, a, rows, chosen, types.int64, atoms), emitting(emit)


def _emit_drawing(
    builder: ir.IRBuilder, basis: Atoms, window: ir.Value, atoms: list[ir.Value], factors: list[ir.Value]
) -> None:
    """The canvas is read last, since the window before may still be on its way there."""
    piece = factors[0].type
    with cgutils.for_range(builder, basis.pieces) as loop:
        weights = [emit_load(builder, atom, builder.mul(loop.index, I64(piece.count)), piece) for atom in atoms]
        summed = builder.fmul(factors[0], weights[0])
        for factor, more in zip(factors[1:], weights[1:], strict=True):
            summed = emit_math(builder, "fmuladd", factor, more, summed)
        offset = _emit_item(builder, basis.offsets, loop.index)
        emit_store(builder, window, offset, builder.fadd(emit_load(builder, window, offset, piece), summed))


def _emit_totals(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """One vector with the sum of each."""
    if vectors[0].type.count > BUNDLE:
        halves = (range(BUNDLE), range(BUNDLE, 2 * BUNDLE))
        vectors = [_emit_sum_of_picks(builder, vector, vector, halves) for vector in vectors]
    evens_and_odds = (range(0, 2 * BUNDLE, 2), range(1, 2 * BUNDLE, 2))
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_emit_sum_of_picks(builder, left, right, evens_and_odds) for left, right in pairs]
    return vectors[0]


def _emit_sum_of_picks(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, picks: Sequence[range]) -> ir.Value:
    """Two choices among the elements of both vectors, added."""
    orders = [ir.Constant(ir.VectorType(I32, len(pick)), list(pick)) for pick in picks]
    return builder.fadd(*(builder.shuffle_vector(left, right, order) for order in orders))


def _emit_item(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.load(builder.gep(pointer, [index]))


def _emit_moved(builder: ir.IRBuilder, pointer: ir.Value, offsets: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(pointer, [_emit_item(builder, offsets, index)])


def _piece_type(pointer: types.CPointer) -> ir.VectorType:
    return ir.VectorType(VectorType(pointer.dtype).llvm.element, 8 * PIECE_BYTES // pointer.dtype.bitwidth)


_dots_of_singles = _dots(1)
_dots_of_pairs = _dots(2)
_dots_of_four = _dots(4)

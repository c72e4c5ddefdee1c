"""Single atoms against a canvas, where they lie: the dot products of a set, and the picture that its code draws.

An atom is cut into pieces of half a cache line, each within one line of its window, so no patch is ever copied. A line
of a usual kernel would leave a wider vector half empty. Neighbouring slots of a set that belong to one group share
each piece of the canvas.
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
    drawn = 0
    for index in range(found):
        if active[index] < drawn:
            continue
        slot = active[index] & -atoms.sharing
        drawn = slot + atoms.sharing
        starts = at(slots.starts, slot)
        rows = at(slots.rows, slot)
        if atoms.sharing == 1:
            _draw_single(at(a, slot), canvas, starts, rows, atoms)
        elif atoms.sharing == 2:
            _draw_pair(at(a, slot), canvas, starts, rows, atoms)
        else:
            _draw_four(at(a, slot), canvas, starts, rows, atoms)
    return found


class _Operands(NamedTuple):
    """The arguments of the intrinsics here, as LLVM values."""

    numbers: ir.Value  # one a slot: the dot products, or the code
    canvas: ir.Value
    starts: ir.Value
    rows: ir.Value
    atoms: dict[str, ir.Value]  # the fields of `Atoms`

    def window(self, builder: ir.IRBuilder, slot: int) -> ir.Value:
        return builder.gep(self.canvas, [_emit_item(builder, self.starts, I64(slot))])

    def atom(self, builder: ir.IRBuilder, slot: int) -> ir.Value:
        return builder.gep(self.atoms["values"], [_emit_item(builder, self.rows, I64(slot))])


def _on_slots(sharing: int, *, draws: bool) -> Compiled:
    """An intrinsic that draws `sharing` slots, or takes the dot products of a bundle."""

    @intrinsic
    def apply(
        typing: Typing,
        numbers: types.CPointer,
        canvas: types.CPointer,
        starts: types.CPointer,
        rows: types.CPointer,
        atoms: types.NamedTuple,
    ) -> Definition:
        piece = ir.VectorType(VectorType(canvas.dtype).llvm.element, 8 * PIECE_BYTES // canvas.dtype.bitwidth)

        def emit(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
            *pointers, bundle = arguments
            fields = dict(zip(Atoms._fields, cgutils.unpack_tuple(builder, bundle), strict=True))
            emit_loop = _emit_drawing if draws else _emit_dots
            emit_loop(builder, _Operands._make([*pointers, fields]), piece, sharing)

        return types.void(numbers, canvas, starts, rows, atoms), emitting(emit)

    return apply


def _emit_dots(builder: ir.IRBuilder, operands: _Operands, piece: ir.VectorType, sharing: int) -> None:
    windows = [operands.window(builder, slot) for slot in range(0, BUNDLE, sharing)]
    atoms = [operands.atom(builder, slot) for slot in range(BUNDLE)]
    sums = [cgutils.alloca_once_value(builder, ir.Constant(piece, None)) for _ in atoms]
    with cgutils.for_range(builder, operands.atoms["pieces"]) as loop:
        offset = _emit_item(builder, operands.atoms["offsets"], loop.index)
        seen = [emit_load(builder, window, offset, piece) for window in windows]
        for slot, (atom, summed) in enumerate(zip(atoms, sums, strict=True)):
            weights = emit_load(builder, atom, builder.mul(loop.index, I64(piece.count)), piece)
            builder.store(emit_math(builder, "fmuladd", seen[slot // sharing], weights, builder.load(summed)), summed)
    emit_store(builder, operands.numbers, I64(0), _emit_totals(builder, [builder.load(summed) for summed in sums]))


def _emit_drawing(builder: ir.IRBuilder, operands: _Operands, piece: ir.VectorType, sharing: int) -> None:
    window = operands.window(builder, 0)
    atoms = [operands.atom(builder, slot) for slot in range(sharing)]
    codes = [_emit_item(builder, operands.numbers, I64(slot)) for slot in range(sharing)]
    factors = [emit_splat(builder, code, piece.count) for code in codes]
    with cgutils.for_range(builder, operands.atoms["pieces"]) as loop:
        offset = _emit_item(builder, operands.atoms["offsets"], loop.index)
        pixels = emit_load(builder, window, offset, piece)
        for atom, factor in zip(atoms, factors, strict=True):
            weights = emit_load(builder, atom, builder.mul(loop.index, I64(piece.count)), piece)
            pixels = emit_math(builder, "fmuladd", factor, weights, pixels)
        emit_store(builder, window, offset, pixels)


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


_dots_of_singles = _on_slots(1, draws=False)
_dots_of_pairs = _on_slots(2, draws=False)
_dots_of_four = _on_slots(4, draws=False)
_draw_single = _on_slots(1, draws=True)
_draw_pair = _on_slots(2, draws=True)
_draw_four = _on_slots(4, draws=True)

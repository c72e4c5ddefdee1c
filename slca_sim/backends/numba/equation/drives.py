"""The drives `Φx` of many frames: one product, of which a band is computed by whichever thread is free or needs it.

So while one thread steps a lone sample through a video, the others compute the drives ahead of it. An input
that holds still through a band, as a background does, is multiplied once for all its rows.
"""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix, part, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import clear, copy
from slca_sim.backends.numba.runtime.jit import intrinsic, routine
from slca_sim.backends.numba.runtime.llvm import I64, Definition, Typing, emitting
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, integers
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, take

BAND = 64  # rows


class Drives(NamedTuple):
    out: Matrix
    x: Matrix
    transposed_atoms: Matrix
    taps: int
    neurons: int
    queue: Queue  # of the rows that are to be computed; it is never stopped, so a band that is taken is finished
    finished: Ints  # a flag for each band

    @classmethod
    def of(cls, lowest: PreparedLayer, x: np.ndarray) -> "Drives":
        """Yet to be computed, for the rows of `x`."""
        if not lowest.operator.dense:
            return cls.given(lowest.drive(x))
        rows, taps = x.shape
        return cls(
            out=Matrix.empty(rows, lowest.operator.neurons, lowest.dtype),
            x=Matrix(np.ascontiguousarray(x, lowest.dtype), np.arange(rows) * taps),
            transposed_atoms=lowest.transposed_atoms,
            taps=taps,
            neurons=lowest.operator.neurons,
            queue=Queue.of(rows),
            finished=integers(math.ceil(rows / BAND)),
        )

    @classmethod
    def given(cls, out: Matrix) -> "Drives":
        """With nothing left to compute."""
        return cls(out, ABSENT, ABSENT, taps=0, neurons=0, queue=Queue.of(0), finished=integers(0))

    @property
    def bands_left(self) -> int:
        return int((self.finished == 0).sum())


class BandMemory(NamedTuple):
    """One thread's, with room for every input."""

    motion: Reals  # 0 for an input that is the same in every row of the band
    taps: Ints  # the inputs of the next product
    tap_rows: Ints  # their offsets in `transposed_atoms`

    @classmethod
    def fitting(cls, drives: Drives, dtype: DTypeLike) -> "BandMemory":
        return cls(motion=aligned(drives.taps, dtype), taps=integers(drives.taps), tap_rows=integers(drives.taps))


@intrinsic
def _publish(typing: Typing, flag: types.CPointer) -> Definition:
    """Set a flag. A thread that sees it set also sees all that this one wrote before."""
    return types.void(flag), emitting(lambda builder, pointer: builder.store_atomic(I64(1), pointer, "release", 8))


@intrinsic
def _is_published(typing: Typing, flag: types.CPointer) -> Definition:
    def emit(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
        return builder.icmp_signed("!=", builder.load_atomic(pointer, "acquire", align=8), I64(0))

    return types.boolean(flag), emitting(emit)


@routine
def compute_band(drives: Drives, memory: BandMemory) -> bool:
    """The next that no thread has taken. False if there is none."""
    first = take(drives.queue, BAND)
    if first == NO_WORK:
        return False
    rows = min(BAND, drives.queue.length - first)
    x = part(drives.x, first, 0)
    out = part(drives.out, first, 0)
    atoms = Matrix(drives.transposed_atoms.values, memory.tap_rows)
    _measure_motion(memory.motion, x, rows, drives.taps)
    clear(row(out, 0), drives.neurons)
    product(out, x, memory.taps, atoms, 1, _list_taps(drives, memory, False), drives.neurons)
    for index in range(1, rows):
        copy(row(out, index), row(out, 0), drives.neurons)
    product(out, x, memory.taps, atoms, rows, _list_taps(drives, memory, True), drives.neurons)
    _publish(at(drives.finished, first // BAND))
    return True


@routine
def _measure_motion(motion: Reals, x: Matrix, rows: int, taps: int) -> None:
    clear(motion, taps)
    first = row(x, 0)
    for index in range(1, rows):
        other = row(x, index)
        for tap in range(taps):
            motion[tap] += abs(other[tap] - first[tap])


@routine
def _list_taps(drives: Drives, memory: BandMemory, moving: bool) -> int:
    """List the inputs that move, or those that don't, and return their count."""
    count = 0
    for tap in range(drives.taps):
        if (memory.motion[tap] != 0) == moving:
            memory.taps[count] = tap
            memory.tap_rows[count] = drives.transposed_atoms.rows[tap]
            count += 1
    return count


@routine
def await_rows(drives: Drives, memory: BandMemory, first: int, count: int) -> None:
    """Compute bands until these rows are there. Once none is left, the wait is for less than one."""
    for band in range(first // BAND, (min(first + count, drives.queue.length) + BAND - 1) // BAND):
        while not _is_published(at(drives.finished, band)):
            compute_band(drives, memory)

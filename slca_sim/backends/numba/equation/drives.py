"""The drives `Φx` of many frames: one product, of which a band is computed by whichever thread is free or needs it.

So while one thread steps a lone sample through a video, the others compute the drives ahead of it.
"""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types

from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix, part, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import clear
from slca_sim.backends.numba.runtime.jit import intrinsic, routine
from slca_sim.backends.numba.runtime.llvm import I64, Definition, Typing, emitting
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, integers
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, take

BAND = 64  # rows


class Drives(NamedTuple):
    out: Matrix
    x: Matrix
    columns: Ints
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
            columns=np.arange(taps),
            transposed_atoms=lowest.transposed_atoms,
            taps=taps,
            neurons=lowest.operator.neurons,
            queue=Queue.of(rows),
            finished=integers(math.ceil(rows / BAND)),
        )

    @classmethod
    def given(cls, out: Matrix) -> "Drives":
        """With nothing left to compute."""
        return cls(out, ABSENT, None, ABSENT, taps=0, neurons=0, queue=Queue.of(0), finished=integers(0))

    @property
    def bands_left(self) -> int:
        return int((self.finished == 0).sum())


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
def compute_band(drives: Drives) -> bool:
    """The next that no thread has taken. False if there is none."""
    first = take(drives.queue, BAND)
    if first == NO_WORK:
        return False
    rows = min(BAND, drives.queue.length - first)
    band = part(drives.out, first, 0)
    for index in range(rows):
        clear(row(band, index), drives.neurons)
    product(band, part(drives.x, first, 0), drives.columns, drives.transposed_atoms, rows, drives.taps, drives.neurons)
    _publish(at(drives.finished, first // BAND))
    return True


@routine
def await_rows(drives: Drives, first: int, count: int) -> None:
    """Compute bands until these rows are there. Once none is left, the wait is for less than one."""
    for band in range(first // BAND, (min(first + count, drives.queue.length) + BAND - 1) // BAND):
        while not _is_published(at(drives.finished, band)):
            compute_band(drives)

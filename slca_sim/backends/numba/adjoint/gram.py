"""The gradient with respect to `ΦΦᵀ`: how it is kept, and how it becomes one with respect to `Φ`.

`Φ` is in `ΦΦᵀ` twice, so only that gradient plus its transpose matters, and one triangle holds it. A sample adds to
scattered pairs of groups. Each pair's numbers therefore lie together, as a tile, which usually is one cache line.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.groups import Selection
from slca_sim.backends.numba.linalg.matrix import Matrix, part
from slca_sim.backends.numba.linalg.multiply import BAND, LEAST_SHARED_WORK
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import add_scaled
from slca_sim.backends.numba.runtime.jit import inlined, kernel, section
from slca_sim.backends.numba.runtime.simd import add_piece, at, piece_length, whole_vectors
from slca_sim.backends.numba.runtime.structs import STAGGER, Ints, Packed, Prototype, Reals, Words, aligned, unpacker
from slca_sim.backends.numba.runtime.threads import Queue, is_set, run_kernel


class Triangles(NamedTuple):
    """One for each thread, which must clear it. Entry (i, j) is at `rows[i] + columns[j]`.

    The rows of a band are all as long as its last, with zeros in the tiles above the diagonal.
    """

    copies: int = 0
    size: int = 0  # numbers in each
    band: int = 0  # rows, in whole groups
    values: Reals = None
    rows: Ints = None  # and last, where the last row's group ends
    columns: Ints = None

    @classmethod
    def fitting(cls, layer: LayerData, count: int, dtype: DTypeLike) -> "Triangles":
        members = layer.members
        band = members * math.ceil(BAND / members)
        first_neurons = np.arange(0, layer.neurons, members)
        widths = np.minimum(first_neurons - first_neurons % band + band, layer.neurons)
        lengths = widths * members + STAGGER
        ends = np.cumsum(lengths)
        size = whole_vectors(int(ends[-1]), dtype)
        return cls(
            copies=count,
            size=size,
            band=band,
            values=aligned(count * size, dtype, zeroed=False),
            rows=np.append(np.add.outer(ends - lengths, np.arange(members) * members), ends[-1]),
            columns=np.add.outer(first_neurons * members, np.arange(members)).ravel(),
        )


@inlined
def triangle_of(triangles: Triangles, thread: int) -> Reals:
    return at(triangles.values, thread * triangles.size)


@section
def add_compact_row(out: Reals, compact: Reals, chosen: Selection, groups: int) -> None:
    """Add the first groups of a compact row to a row of a triangle. A usual group is one piece."""
    members = chosen.members
    first_neurons = chosen.first_neurons
    if members == piece_length(out):
        for group in range(groups):
            add_piece(at(out, first_neurons[group] * members), at(compact, group * members))
    else:
        for group in range(groups):
            tile = at(out, first_neurons[group] * members)
            for member in range(members):
                tile[member] += compact[group * members + member]


class _Conversion(NamedTuple):
    """One thread's part. It takes every `threads`-th band, so that its sums repeat bit for bit."""

    thread: int
    threads: int
    triangles: Triangles
    members: int
    taps: int
    minus_atoms: Matrix
    of_atoms: Matrix
    queue: Queue  # of neurons; it only stops the threads


_unpack_conversion = unpacker(_Conversion)


def add_to_atoms(layer: LayerData, triangles: Triangles, of_atoms: list[Matrix]) -> None:
    """Add the triangles' part of the atoms' gradient to the threads' sums. The triangles are used up."""
    dtype = triangles.values.dtype
    taps = layer.geometry.taps
    threads = len(of_atoms) if layer.neurons**2 * taps >= LEAST_SHARED_WORK else 1
    queue = Queue.of(layer.neurons)
    conversions = [
        _Conversion(
            thread=thread,
            threads=threads,
            triangles=triangles,
            members=layer.members,
            taps=taps,
            minus_atoms=layer.minus_atoms,
            of_atoms=of_atoms[thread],
            queue=queue,
        )
        for thread in range(threads)
    ]
    run_kernel(_convert, dtype, [[Packed(dtype, conversion)] for conversion in conversions], queue)


@kernel
def _convert(job_words: Words, prototype: Prototype) -> None:
    """Each band multiplies the atoms twice: as it is, and transposed."""
    job = _unpack_conversion(job_words, 0, prototype)
    triangles = job.triangles
    neurons = job.queue.length
    for first in range(job.thread * triangles.band, neurons, job.threads * triangles.band):
        if is_set(job.queue.stop):
            return
        end = min(first + triangles.band, neurons)
        _total_band(triangles, job.members, first, end)
        rows = at(triangles.rows, first)
        band = Matrix(triangles.values, rows)
        product(part(job.of_atoms, first, 0), band, triangles.columns, job.minus_atoms, end - first, end, job.taps)
        transposed = Matrix(triangles.values, triangles.columns)
        product(job.of_atoms, transposed, rows, part(job.minus_atoms, first, 0), end, end - first, job.taps)


@section
def _total_band(triangles: Triangles, members: int, first: int, end: int) -> None:
    """Sum these rows in the first triangle. The tiles on the diagonal are halved, since both products have them."""
    start = triangles.rows[first]
    summed = at(triangles.values, start)
    for thread in range(1, triangles.copies):
        add_scaled(summed, summed, 1.0, at(triangle_of(triangles, thread), start), triangles.rows[end] - start)
    for neuron in range(first, end, members):
        tile = at(triangles.values, triangles.rows[neuron] + triangles.columns[neuron])
        for index in range(members * members):
            tile[index] *= 0.5

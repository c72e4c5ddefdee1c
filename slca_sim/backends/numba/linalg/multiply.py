"""The product of whole matrices, on several threads."""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.linalg.matrix import Matrix, part, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.transpose import transpose
from slca_sim.backends.numba.linalg.vectors import clear
from slca_sim.backends.numba.runtime.jit import kernel
from slca_sim.backends.numba.runtime.structs import Ints, Packed, Prototype, Words, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, run_kernel, take

BAND = 64  # rows that a thread takes at a time
LEAST_SHARED_WORK = 2**23  # multiply-adds; less is done before a second thread has started


class Multiplication(NamedTuple):
    out: Matrix
    left: Matrix
    columns: Ints
    right: Matrix
    terms: int
    width: int
    symmetric: bool
    queue: Queue  # of rows

    @classmethod
    def of(cls, left: Matrix, right: Matrix, width: int, *, symmetric: bool = False) -> "Multiplication":
        rows = len(left.rows)
        terms = len(right.rows)
        return cls(
            out=Matrix.empty(rows, width, left.values.dtype),
            left=left,
            columns=np.arange(terms),
            right=right,
            terms=terms,
            width=width,
            symmetric=symmetric,
            queue=Queue.of(rows),
        )


unpack_multiplication = unpacker(Multiplication)


def multiply(left: Matrix, right: Matrix, width: int, threads: int, *, symmetric: bool = False) -> Matrix:
    """`left @ right`. A BLAS would leave its threads spinning on the cores that the kernels need next."""
    dtype = left.values.dtype
    rows = len(left.rows)
    job = Multiplication.of(left, right, width, symmetric=symmetric)
    threads = 1 if rows * job.terms * width < LEAST_SHARED_WORK else min(threads, math.ceil(rows / BAND))
    run_kernel(_multiply, dtype, [[Packed(dtype, job)]] * threads, job.queue)
    return job.out


@kernel
def _multiply(job_words: Words, prototype: Prototype) -> None:
    """Of a symmetric result, only the upper triangle is computed, and then mirrored."""
    job = unpack_multiplication(job_words, 0, prototype)
    while True:
        first = take(job.queue, BAND)
        if first == NO_WORK:
            return
        last = min(first + BAND, job.queue.length)
        skipped = first if job.symmetric else 0
        band = part(job.out, first, skipped)
        width = job.width - skipped
        for index in range(last - first):
            clear(row(band, index), width)
        product(
            band, part(job.left, first, 0), job.columns, part(job.right, 0, skipped), last - first, job.terms, width
        )
        if job.symmetric:
            transpose(part(job.out, last, first), part(job.out, first, last), last - first, job.width - last, 1.0)

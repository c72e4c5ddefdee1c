"""Matrices in the layout that kernels read, and their product on several threads."""

from typing import Any, NamedTuple

import numpy as np

from slca_sim.backends.numba.jit import kernel, run_on_threads
from slca_sim.backends.numba.product import product
from slca_sim.backends.numba.simd import at, fetch_add, is_set
from slca_sim.backends.numba.structs import Ints, Packed, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.vectors import clear

BAND = 64  # rows of a product that one thread takes at a time


class Matrix(NamedTuple):
    """Rows padded with zeros to an odd number of cache lines, so that a column spreads over the whole cache."""

    values: Reals
    rows: Ints  # offsets

    @classmethod
    def empty(cls, rows: int, width: int, dtype: Any) -> "Matrix":
        line = 64 // np.dtype(dtype).itemsize
        values = aligned((rows, line * (-(-width // line) | 1)), dtype, zeroed=False)
        values[:, width:] = 0
        return cls(values, np.arange(rows) * values.shape[1])

    @classmethod
    def of(cls, array: np.ndarray, dtype: Any, *, negated: bool = False) -> "Matrix":
        matrix = cls.empty(len(array), array.shape[1], dtype)
        (np.negative if negated else np.positive)(array, out=matrix.values[:, : array.shape[1]])
        return matrix


ABSENT = Matrix(None, None)


class Product(NamedTuple):
    c: Reals
    c_rows: Ints
    a: Reals
    a_rows: Ints
    rows: int
    a_cols: Ints
    b: Reals
    b_rows: Ints
    terms: int
    width: int
    symmetric: bool
    flags: Ints  # stop, and the next band


_unpack_product = unpacker(Product)


@kernel
def _multiply(words: np.ndarray, like: np.ndarray) -> None:
    job = _unpack_product(words, 0, like)
    while not is_set(job.flags):
        first = fetch_add(at(job.flags, 1), BAND)
        if first >= job.rows:
            return
        last = min(first + BAND, job.rows)
        left = first if job.symmetric else 0
        for row in range(first, last):
            clear(at(job.c, job.c_rows[row] + left), job.width - left)
        c_rows = at(job.c_rows, first)
        a_rows = at(job.a_rows, first)
        product(
            (at(job.c, left), c_rows),
            (job.a, a_rows, job.a_cols),
            (at(job.b, left), job.b_rows),
            last - first,
            job.terms,
            job.width - left,
        )
        if job.symmetric:
            for column in range(last, job.width):
                mirrored = at(job.c, job.c_rows[column])
                for row in range(first, last):
                    mirrored[row] = job.c[job.c_rows[row] + column]


def multiply(a: Matrix, b: Matrix, width: int, threads: int, *, symmetric: bool = False) -> Matrix:
    """`a @ b` by our own product. A BLAS would leave its threads spinning on the cores that the kernels need next."""
    dtype = a.values.dtype
    rows = len(a.rows)
    terms = len(b.rows)
    flags = integers(2)
    c = Matrix.empty(rows, width, dtype)
    job = Packed(dtype, Product(*c, *a, rows, np.arange(terms), *b, terms, width, symmetric, flags))
    threads = 1 if rows * terms * width < 2**23 else min(threads, -(-rows // BAND))
    run_on_threads(_multiply, [(job.words, np.empty(0, dtype))] * threads, flags)
    return c

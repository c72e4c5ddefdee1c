"""A matrix as kernels see it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.runtime.jit import inlined
from slca_sim.backends.numba.runtime.llvm import CACHE_LINE
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned


class Matrix(NamedTuple):
    """Row k starts at `values[rows[k]]`. So a choice of rows, or the patches of an image, are a matrix with no copy."""

    values: Reals
    rows: Ints

    @classmethod
    def empty(cls, rows: int, width: int, dtype: DTypeLike) -> "Matrix":
        """Rows padded with zeros to an odd number of cache lines, so that a column spreads over the whole cache."""
        line = CACHE_LINE // np.dtype(dtype).itemsize
        odd_lines = math.ceil(width / line) | 1
        values = aligned((rows, line * odd_lines), dtype, zeroed=False)
        values[:, width:] = 0
        return cls(values, np.arange(rows) * values.shape[1])

    @classmethod
    def of(cls, array: np.ndarray, dtype: DTypeLike, *, negated: bool = False) -> "Matrix":
        """A copy, laid out as by `empty`."""
        rows, width = array.shape
        matrix = cls.empty(rows, width, dtype)
        sign = np.negative if negated else np.positive
        sign(array, out=matrix.values[:, :width])
        return matrix

    @classmethod
    def zeros(cls, rows: int, stride: int, dtype: DTypeLike) -> "Matrix":
        """Rows that lie end to end."""
        return cls(aligned(rows * stride, dtype), np.arange(rows) * stride)


ABSENT = Matrix(values=None, rows=None)


@inlined
def row(matrix: Matrix, index: int) -> Reals:
    return at(matrix.values, matrix.rows[index])


@inlined
def part(matrix: Matrix, first_row: int, first_column: int) -> Matrix:
    """The matrix from this entry on."""
    return Matrix(at(matrix.values, first_column), at(matrix.rows, first_row))

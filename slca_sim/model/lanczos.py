"""The largest eigenvalue of a map that is never spelt out.

SciPy's `eigsh` does the same, but takes longer to import than a small simulation takes to run.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

FEWEST_ITERATIONS = 12
MOST_ITERATIONS = 100
TOLERANCE = 2e-3
LARGEST_SPELT_OUT = 256
# Whatever the spectrum, a Chebyshev polynomial of degree `MOST_ITERATIONS` lifts the top eigenvector 1e8-fold over all
# whose values are this far below. So only a start that is almost at right angles to it can fall further short.
BOUND_MARGIN = 0.01

RowMap: TypeAlias = Callable[[np.ndarray], np.ndarray]  # positive semi-definite, on (rows, size)


def largest_eigenvalue(apply: RowMap, size: int) -> float:
    """A quick estimate. Where the top eigenvalues lie close together it may find a lower one, and be 1% or so short."""
    value, error = _lanczos(apply, size, FEWEST_ITERATIONS)
    return value + error


def eigenvalue_bound(apply: RowMap, size: int) -> float:
    """No less than the top eigenvalue, and at most `BOUND_MARGIN` more. It takes several times as long."""
    if size <= LARGEST_SPELT_OUT:
        return float(np.linalg.eigvalsh(apply(np.eye(size)))[-1])
    value, _error = _lanczos(apply, size, MOST_ITERATIONS)
    return value * (1 + BOUND_MARGIN)


def _lanczos(apply: RowMap, size: int, fewest_iterations: int) -> tuple[float, float]:
    """A value from below, and how far it may be from the nearest eigenvalue."""
    vector = np.random.default_rng(0).standard_normal((1, size))
    vector /= np.linalg.norm(vector)
    previous = np.zeros_like(vector)
    remainder = 0.0
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    for iteration in range(1, MOST_ITERATIONS + 1):
        image = apply(vector) - remainder * previous
        diagonal.append(float(np.vdot(vector, image)))
        image -= diagonal[-1] * vector
        remainder = float(np.linalg.norm(image))
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(off_diagonal, -1))
        error = remainder * abs(vectors[-1, -1])
        exhausted = remainder <= 1e-12 * values[-1]
        if exhausted or (iteration >= fewest_iterations and error <= TOLERANCE * values[-1]):
            break
        off_diagonal.append(remainder)
        previous = vector
        vector = image / remainder
    return float(values[-1]), float(error)

"""The largest eigenvalue of a map that is never spelt out.

SciPy's `eigsh` does the same, but takes longer to import than a small simulation takes to run.
"""

from collections.abc import Callable

import numpy as np

FEWEST_ITERATIONS = 12
MOST_ITERATIONS = 100
TOLERANCE = 2e-3


def largest_eigenvalue(apply: Callable[[np.ndarray], np.ndarray], size: int) -> float:
    """The top eigenvalue of a positive semi-definite map on rows, by Lanczos, plus its error estimate."""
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
        if exhausted or (iteration >= FEWEST_ITERATIONS and error <= TOLERANCE * values[-1]):
            break
        off_diagonal.append(remainder)
        previous = vector
        vector = image / remainder
    return float(values[-1] + error)

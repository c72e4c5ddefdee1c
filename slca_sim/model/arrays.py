"""What lets the equations run unchanged on NumPy and CuPy arrays."""

import sys
from typing import Any

import numpy as np

from slca_sim.checks import Array


def namespace(array: Array) -> Any:
    """The library that `array` belongs to."""
    return sys.modules["cupy"] if type(array).__module__.partition(".")[0] == "cupy" else np


def length(array: Array) -> Array:
    """The Euclidean length along the last axis."""
    xp = namespace(array)
    # NumPy's sum is slow along a short axis.
    return np.sqrt(np.einsum("...i,...i->...", array, array)) if xp is np else xp.sqrt((array * array).sum(axis=-1))


def ratio(numerator: Array, denominator: Array) -> Array:
    """`numerator / denominator` for a denominator that is never negative, and 0 where it is 0."""
    xp = namespace(denominator)
    return xp.where(denominator == 0, 0, numerator / xp.where(denominator == 0, 1, denominator))

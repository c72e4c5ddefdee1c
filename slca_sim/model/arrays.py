"""What lets the equations run unchanged on NumPy and CuPy arrays."""

import sys
from types import ModuleType
from typing import TypeAlias

import numpy as np

from slca_sim.checks import is_on_gpu

# A NumPy array or, in code that every back end shares, a CuPy array, which has the same interface.
Array: TypeAlias = np.ndarray
Shape: TypeAlias = tuple[int, ...]


def namespace(array: Array) -> ModuleType:
    """The library that `array` belongs to. By custom it is held in `xp`."""
    return sys.modules["cupy"] if is_on_gpu(array) else np


def length(array: Array) -> Array:
    """The Euclidean length along the last axis."""
    xp = namespace(array)
    if xp is np:
        # NumPy's sum is slow along a short axis.
        return np.sqrt(np.einsum("...i,...i->...", array, array))
    return xp.sqrt((array * array).sum(axis=-1))


def ratio(numerator: Array | float, denominator: Array) -> Array:
    """`numerator / denominator` for a denominator that is never negative, and 0 where it is 0."""
    xp = namespace(denominator)
    return xp.where(denominator == 0, 0, numerator / xp.where(denominator == 0, 1, denominator))


def batches(count: int, numbers_each: int, budget: int = 2**22) -> list[slice]:
    """Slices of `count` items, each of which holds about `budget` numbers at most."""
    size = max(1, budget // max(1, numbers_each))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def grid_axes(dims: int) -> tuple[str, ...]:
    """Names for the axes of a layer's grid, of which a dense layer has none."""
    return ((), ("position",), ("row", "col"))[dims]


def image_axes(count: int, prefix: str = "", *, dims: int = 0) -> tuple[str, ...]:
    """Names for the axes of a sample or an atom. `dims` is that of a convolution which takes it."""
    if dims == 1:
        return tuple(prefix + name for name in ("length", "channel")[:count])
    named = {1: ("feature",), 2: ("height", "width"), 3: ("height", "width", "channel")}
    return tuple(prefix + name for name in named.get(count, [f"axis_{index}" for index in range(count)]))

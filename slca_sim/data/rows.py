"""Samples that are read when they are asked for."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.checks import Indices
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape


@dataclass(frozen=True, eq=False)
class Rows:
    """An array whose first axis is read on demand, by an int, a slice or an integer array in any order.

    `read` takes increasing, distinct positions and returns a new array of those rows.
    """

    name: str
    shape: Shape
    dtype: np.dtype
    read: Callable[[np.ndarray], np.ndarray]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.name}: {self.shape} {self.dtype}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)

    def __getitem__(self, index: Indices) -> np.ndarray:
        if isinstance(index, slice):
            chosen = range(len(self))[index]
            require_room(self.name, (len(chosen), *self.shape[1:]), self.dtype)
            positions = np.arange(chosen.start, chosen.stop, chosen.step)
        else:
            positions = self._positions(index)
            require_room(self.name, positions.shape + self.shape[1:], self.dtype)
        if positions.size == 0:
            return np.empty(positions.shape + self.shape[1:], self.dtype)
        if positions.ndim == 1 and (positions[1:] > positions[:-1]).all():
            return self.read(positions)
        distinct, order = np.unique(positions, return_inverse=True)
        return self.read(distinct)[order.reshape(positions.shape)]

    def _positions(self, index: Indices) -> np.ndarray:
        positions = np.asarray(None if isinstance(index, tuple) else index)
        if positions.dtype == bool and positions.shape == self.shape[:1]:
            return np.flatnonzero(positions)
        if positions.size and positions.dtype.kind not in "iu":
            raise IndexError(f"{self.name}: samples are chosen by an int, a slice or an integer array")
        positions = positions.astype(np.int64)
        if ((positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"{self.name}: an index is outside its {len(self)} samples")
        return positions % len(self)


def require_room(name: object, shape: Shape, dtype: DTypeLike) -> None:
    """Refuse an array that can't fit, before anything is allocated for it."""
    require_memory(
        math.prod(shape) * np.dtype(dtype).itemsize,
        f"{name}: an array of shape {shape}",
        "Use fewer samples; training reads .npy, HDF5, plain IDX and image folders a batch at a time",
    )


def to_grey(colour: np.ndarray) -> np.ndarray:
    """Luma by ITU-R BT.601, from a last axis of red, green and blue."""
    return colour @ np.array([0.299, 0.587, 0.114])

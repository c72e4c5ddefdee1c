"""What a reader returns: samples that are read when they are asked for, and their labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim.errors import ResourceError


@dataclass(frozen=True, eq=False)
class Rows:
    """An array whose first axis is read on demand, by an int, a slice or an integer array in any order.

    `read` takes increasing, distinct positions and returns a new array of those rows.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[np.ndarray], np.ndarray]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.name}: {self.shape} {self.dtype}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, slice):
            chosen = range(len(self))[index]
            require_memory(self.name, (len(chosen), *self.shape[1:]), self.dtype)
            positions = np.arange(chosen.start, chosen.stop, chosen.step)
        else:
            positions = self._positions(index)
            require_memory(self.name, positions.shape + self.shape[1:], self.dtype)
        if positions.size == 0:
            return np.empty(positions.shape + self.shape[1:], self.dtype)
        if positions.ndim == 1 and (positions[1:] > positions[:-1]).all():
            return self.read(positions)
        distinct, order = np.unique(positions, return_inverse=True)
        return self.read(distinct)[order.reshape(positions.shape)]

    def _positions(self, index: Any) -> np.ndarray:
        positions = np.asarray(None if isinstance(index, tuple) else index)
        if positions.dtype == bool and positions.shape == self.shape[:1]:
            return np.flatnonzero(positions)
        if positions.size and positions.dtype.kind not in "iu":
            raise IndexError(f"{self.name}: samples are chosen by an int, a slice or an integer array")
        positions = positions.astype(np.int64)
        if ((positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"{self.name}: an index is outside its {len(self)} samples")
        return positions % len(self)


def _no_labels() -> None:
    return None


@dataclass(frozen=True, eq=False)
class Contents:
    """Values as stored, samples first. `white` is the value that stands for 1.

    `labels` is a function, so that a fault in the labels troubles only those who ask for them.
    """

    values: np.ndarray | Rows
    labels: Callable[[], np.ndarray | None] = _no_labels
    white: float = 1.0


def require_memory(name: object, shape: tuple[int, ...], dtype: Any) -> None:
    """Refuse an array that can't fit, before anything is allocated for it."""
    needed = math.prod(shape) * np.dtype(dtype).itemsize
    if needed < 2**26:
        return
    import psutil

    free = psutil.virtual_memory().available
    if needed > free:
        raise ResourceError(
            f"{name}: an array of shape {shape} needs {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of memory is "
            "free. Use fewer samples; training reads .npy, HDF5, plain IDX and image folders a batch at a time"
        )


def tidy_labels(labels: Any) -> np.ndarray:
    """Labels as int64 if all are whole numbers, whether stored as numbers or as text; otherwise as they are."""
    labels = np.asarray(labels)
    if labels.dtype.kind in "OS":
        labels = np.array([item.decode() if isinstance(item, bytes) else str(item) for item in labels.tolist()])
    try:
        numbers = labels.astype(np.float64)
    except ValueError:
        return labels
    if labels.dtype.kind == "U" and len(np.unique(numbers)) < len(np.unique(labels)):
        return labels  # "1" and "01" are two classes
    if labels.dtype.kind in "biu":
        return labels.astype(np.int64)
    whole = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)
    return numbers.astype(np.int64) if whole.all() else numbers


def to_grey(colour: np.ndarray) -> np.ndarray:
    """Luma by ITU-R BT.601, from a last axis of red, green and blue."""
    return colour @ np.array([0.299, 0.587, 0.114])

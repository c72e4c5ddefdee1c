"""An array that reads or computes only what is indexed."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# For each axis, a slice with a positive step or an increasing index array; at most one is an array.
Selection = tuple[Any, ...]


class LazyArray(NDArrayOperatorsMixin):
    """Indexes like a NumPy array and gives NumPy arrays. Anything else, such as arithmetic, loads all of it."""

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, read: Callable[[Selection], np.ndarray]
    ) -> None:
        self._name = name
        self.shape = shape
        self.dtype = dtype
        self._read = read
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        parts = tuple(
            part if part is None or part is ... or isinstance(part, slice) else np.asarray(part) for part in parts
        )
        if any(isinstance(part, np.ndarray) and part.dtype == bool and part.ndim != 1 for part in parts):
            return np.asarray(self)[key]
        unnamed = self.ndim - sum(part is not None and part is not ... for part in parts)
        if unnamed < 0:
            raise IndexError(f"too many indices for {self!r}")
        selection: list[Any] = []
        within: list[Any] = []
        for part in parts:
            if part is None or part is ...:
                selection += [slice(0, size, 1) for size in self.shape[len(selection) :][: unnamed if part else 0]]
                within.append(part)
            else:
                listed = any(isinstance(chosen, np.ndarray) for chosen in selection)
                chosen, rest = _split(part, self.shape[len(selection)], may_list=not listed)
                selection.append(chosen)
                within.append(rest)
        selection += [slice(0, size, 1) for size in self.shape[len(selection) :]]
        shape = [
            len(range(size)[one]) if isinstance(one, slice) else len(one)
            for one, size in zip(selection, self.shape, strict=True)
        ]
        return (self._read(tuple(selection)) if all(shape) else np.empty(shape, self.dtype))[tuple(within)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(one, LazyArray) for one in options.get("out", ())):
            raise TypeError(f"{self!r} is read-only; take a copy with [:]")
        return getattr(ufunc, method)(*(one[:] if isinstance(one, LazyArray) else one for one in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __repr__(self) -> str:
        return f"<{self._name} of a stored run: shape {self.shape}, {self.dtype}; index it to read>"


def _split(part: Any, size: int, may_list: bool) -> tuple[Any, Any]:
    """What to read along one axis, and the index into what was read."""
    if isinstance(part, slice):
        chosen = range(size)[part]
        forward = chosen if chosen.step > 0 else chosen[::-1]
        read = slice(forward[0], forward[-1] + 1, forward.step) if forward else slice(0, 0, 1)
        return read, slice(None, None, 1 if chosen.step > 0 else -1)
    wanted = np.arange(size)[part] if part.size else np.zeros(part.shape, np.intp)
    if wanted.size == 0:
        return slice(0, 0, 1), wanted
    distinct = np.unique(wanted)
    if may_list and len(distinct) > 1:
        return distinct, np.searchsorted(distinct, wanted)
    return slice(int(distinct[0]), int(distinct[-1]) + 1, 1), wanted - distinct[0]

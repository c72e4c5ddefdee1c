"""An array that reads or computes only what is indexed."""

import math
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

# For each axis, a slice with a positive step or an increasing index array; at most one is an array.
Selection: TypeAlias = tuple[slice | np.ndarray, ...]
Index: TypeAlias = slice | np.ndarray | EllipsisType | None  # one part of a key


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

    def __getitem__(self, key: object) -> np.ndarray:
        parts = [_as_index(part) for part in (key if isinstance(key, tuple) else (key,))]
        if any(isinstance(part, np.ndarray) and part.dtype == bool and part.ndim != 1 for part in parts):
            return np.asarray(self)[tuple(parts)]
        selection, within = self._plan(parts)
        shape = [len(_positions(chosen, size)) for chosen, size in zip(selection, self.shape, strict=True)]
        block = self._read(selection) if all(shape) else np.empty(shape, self.dtype)
        return block[within]

    def _plan(self, parts: list[Index]) -> tuple[Selection, tuple[Index, ...]]:
        """What to read along each axis, and the key that then takes the result from what was read."""
        unnamed_axes = self.ndim - sum(part is not None and part is not ... for part in parts)
        if unnamed_axes < 0:
            raise IndexError(f"too many indices for {self!r}")
        selection: list[slice | np.ndarray] = []
        within: list[Index] = []
        for part in parts:
            if part is ...:
                selection += _whole_axes(self.shape[len(selection) :][:unnamed_axes])
            if part is None or part is ...:
                within.append(part)
                continue
            has_list = any(isinstance(chosen, np.ndarray) for chosen in selection)
            chosen, rest = _split(part, self.shape[len(selection)], may_list=not has_list)
            selection.append(chosen)
            within.append(rest)
        selection += _whole_axes(self.shape[len(selection) :])
        return tuple(selection), tuple(within)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: Any) -> object:  # noqa: ANN401
        if any(isinstance(one, LazyArray) for one in options.get("out", ())):
            raise TypeError(f"{self!r} is read-only; take a copy with [:]")
        return getattr(ufunc, method)(*(one[:] if isinstance(one, LazyArray) else one for one in inputs), **options)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401 (whatever an array has)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __repr__(self) -> str:
        return f"<{self._name} of a stored run: shape {self.shape}, {self.dtype}; index it to read>"


def _as_index(part: object) -> Index:
    return part if part is None or part is ... or isinstance(part, slice) else np.asarray(part)


def _whole_axes(sizes: tuple[int, ...]) -> list[slice]:
    return [slice(0, size, 1) for size in sizes]


def _positions(chosen: slice | np.ndarray, size: int) -> range | np.ndarray:
    return range(size)[chosen] if isinstance(chosen, slice) else chosen


def _split(part: slice | np.ndarray, size: int, may_list: bool) -> tuple[slice | np.ndarray, slice | np.ndarray]:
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

"""What was built from a model's weights, such as `W` on the card, kept for the next call with the same weights."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

MOST_ENTRIES = 16
MOST_BYTES = 2**28  # of what is kept, and of the host's copies by which it is recognised

Built = TypeVar("Built")


class _Entry(NamedTuple):
    name: Hashable
    frozen: np.ndarray | None  # the source itself, if it is read-only, as a layer's basis is
    values: np.ndarray  # a copy of the source
    built: Any
    size: int

    def matches(self, name: Hashable, source: np.ndarray) -> bool:
        if name != self.name or source.dtype != self.values.dtype:
            return False
        return self._is_the_frozen(source) or np.array_equal(source, self.values)

    def _is_the_frozen(self, source: np.ndarray) -> bool:
        """This spares most calls the comparison."""
        if self.frozen is None or not _is_frozen(source):
            return False
        return source.__array_interface__ == self.frozen.__array_interface__


class Store:
    """The latest entries. The list is replaced and never changed, so threads need no lock."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def get(self, name: Hashable, source: np.ndarray, build: Callable[[], Built]) -> Built:
        """The result of `build`, which may depend only on `name` and the values of `source`. Nobody may change it."""
        entries = self._entries
        entry = next((one for one in entries if one.matches(name, source)), None)
        if entry is None:
            built = build()
            size = source.nbytes + _bytes_of(built)
            if size > MOST_BYTES:
                return built
            entry = _Entry(name, source if _is_frozen(source) else None, source.copy(), built, size)
        latest = [entry, *(one for one in entries if one is not entry)][:MOST_ENTRIES]
        while sum(one.size for one in latest) > MOST_BYTES:
            latest.pop()
        self._entries = latest
        return entry.built

    def clear(self) -> None:
        self._entries = []


def _is_frozen(array: np.ndarray) -> bool:
    owner = array if array.base is None else array.base
    return isinstance(owner, np.ndarray) and owner.flags.owndata and not owner.flags.writeable


def _bytes_of(built: Any) -> int:  # noqa: ANN401 (an array of either kind, a tuple of them, or a number)
    if isinstance(built, tuple):
        return sum(map(_bytes_of, built))
    return built.size * built.dtype.itemsize if hasattr(built, "dtype") else 0

"""Many arrays of which little is ever touched."""

import mmap

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.runtime.llvm import CACHE_LINE

CHUNK_BYTES = 2**26


class Arena:
    """Zeros that take memory only page by page, as they are written.

    NumPy would make a system call for each array, or else ask for huge pages, which are cleared whole.
    """

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)

    def take(self, count: int, dtype: DTypeLike) -> np.ndarray:
        """Like `structs.aligned`."""
        size = count * np.dtype(dtype).itemsize
        with_slack = size + -size % CACHE_LINE + CACHE_LINE
        if with_slack > len(self._free):
            pages = mmap.mmap(-1, max(with_slack, CHUNK_BYTES), access=mmap.ACCESS_COPY)
            self._free = np.frombuffer(pages, np.uint8)
        taken = self._free[:size]
        self._free = self._free[with_slack:]
        return taken.view(dtype)

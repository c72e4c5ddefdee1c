"""A kernel as Python calls it: loaded or built for each kind of arguments, and entered without the GIL."""

import ctypes
import functools
import multiprocessing
import sys
from collections.abc import Callable, Sequence

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from slca_sim.backends.numba.runtime import cache
from slca_sim.backends.numba.runtime.building import PROCESSOR, Binary, build
from slca_sim.backends.numba.runtime.machine_code import Program
from slca_sim.progress import is_watched


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.builds = 0  # how often the cache did not have it
        self._entries: dict[object, _Entry] = {}

    def __call__(self, *arrays: np.ndarray) -> None:
        self.prepared(arrays)(*arrays)

    @property
    def signatures(self) -> list[object]:
        """The kinds of arguments that it is ready for."""
        return list(self._entries)

    def prepared(self, arrays: Sequence[np.ndarray], threads: int = 1) -> Callable[..., None]:
        """The kernel's machine code for arrays like these. A job of several threads also compiles on two cores."""
        kinds = tuple(map(_kind_of, arrays))
        if kinds not in self._entries:
            with global_compiler_lock:
                if kinds not in self._entries:  # another thread may have held the lock for the same
                    self._entries[kinds] = _Entry(self._binary(arrays, threads), len(arrays))
        return self._entries[kinds]

    def _binary(self, arrays: Sequence[np.ndarray], threads: int) -> Binary:
        arguments = tuple(map(numba.typeof, arrays))
        file = cache.KernelFile(self.function, arguments)
        binary = file.load()
        if binary is None:
            _announce()
            binary = build(self.function, arguments, with_helper=threads > 1)
            self.builds += 1
            file.save(binary)
        return binary


@functools.cache
def _announce() -> None:
    """Once, and not in each worker of a sweep."""
    if is_watched() and multiprocessing.parent_process() is None:
        print("Compiling kernels for this CPU, which takes some seconds. They are then cached.", file=sys.stderr)


def _kind_of(array: np.ndarray) -> object:
    """All that Numba's type of it depends on, found much sooner than that type."""
    flags = array.flags
    return array.dtype, array.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable, flags.aligned


class _Entry:
    """Numba's functions take a place for the result and one for an exception, and return a status."""

    def __init__(self, binary: Binary, count: int) -> None:
        self._symbol = binary.symbol
        if any(b"NRT_" in content for content in binary.objects):
            # A few of Numba's own functions refer to its memory manager, which this loads.
            cpu_target.target_context.refresh()
        self._program = Program(binary.objects, PROCESSOR)
        signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * (2 + count))
        self._function = signature(self._program.address(binary.symbol))

    def __call__(self, *arrays: np.ndarray) -> None:
        result = ctypes.byref(ctypes.c_void_p())
        exception = ctypes.byref(ctypes.c_void_p())
        if self._function(result, exception, *map(_header, arrays)) > 0:
            raise RuntimeError(f"the kernel {self._symbol} raised an exception")


def _header(array: np.ndarray) -> ctypes.Array[ctypes.c_ssize_t]:
    """The array as Numba lays it out. The first two words would say who owns it."""
    address = array.__array_interface__["data"][0]
    words = (0, 0, array.size, array.itemsize, address, *array.shape, *array.strides)
    return (ctypes.c_ssize_t * len(words))(*words)

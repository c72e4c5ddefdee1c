"""A strict stand-in for `cupy` and `cupyx`, over which the real host code runs. It is not a GPU, and says so.

It holds only what the back end uses. test_compile.py checks those names and their signatures against CuPy itself.
"""

import ctypes
import re
import struct
import sys
from collections import Counter
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

from slca_sim.backends.cupy import layout
from tests.support.cuda import emulator
from tests.support.cuda.strict_array import Ledger, OutOfMemoryError, apply, ndarray, operand

NAME = "CPU stand-in for CuPy (not a GPU)"
DEFAULT_SHARED_BYTES = 48 * 1024
MOST_THREADS_UNBOUNDED = 1024  # for a kernel without launch bounds, whatever the stand-in's own limit
# A Python int arrives as int64 and a float as double, whatever the kernel expects.
SCALAR_TYPES = {int: np.int64, float: np.float64}


def _poisoned(shape, dtype):
    """Memory that nobody has written, which reads as NaN."""
    data = np.empty(shape, dtype)
    data.reshape(-1).view(np.uint8)[:] = 0xFF
    return data


class Kernel:
    def __init__(self, card, source, name):
        self._card = card
        self._source = source
        generic, self._options = emulator.without_options(source)
        self._library = emulator.library(generic, card.bytes_read is not None)
        self._name = name
        self._index = self._library.names.index(name)
        self._parameters = self._library.parameters[self._index]
        self.max_dynamic_shared_size_bytes = min(DEFAULT_SHARED_BYTES, card.attributes["MaxSharedMemoryPerBlockOptin"])
        bounded = re.search(rf"__launch_bounds__\(.*\)\s+{name}\(", source)
        self._most_threads = card.attributes["MaxThreadsPerBlock"] if bounded else MOST_THREADS_UNBOUNDED

    def __call__(self, grid, block, args, *, shared_mem=0):
        card = self._card
        (blocks,) = grid
        (threads,) = block
        if not (0 < blocks < 2**31 and 0 < threads <= self._most_threads):
            raise RuntimeError(f"CUDA_ERROR_INVALID_VALUE: {blocks} blocks of {threads} threads")
        if not shared_mem <= self.max_dynamic_shared_size_bytes <= card.attributes["MaxSharedMemoryPerBlockOptin"]:
            raise RuntimeError(f"CUDA_ERROR_INVALID_VALUE: {shared_mem} bytes of shared memory")
        if len(args) != len(self._parameters):
            raise TypeError(f"{self._name} takes {len(self._parameters)} arguments, not {len(args)}")
        held = [self._checked(value, kind) for value, kind in zip(args, self._parameters, strict=True)]
        sizes = blocks, threads, card.attributes["WarpSize"], shared_mem
        if card.recorded is not None:
            card.recorded.append((self._source, self._record(args, held, sizes)))
        card.launches[self._name] += 1
        card.blocks[self._name] = max(card.blocks[self._name], blocks)
        card.ledger.busy = True
        addresses = (ctypes.c_void_p * len(held))(*map(ctypes.addressof, held))
        with self._watching(args):
            self._library.launch(self._index, self._options, addresses, *sizes)

    @contextmanager
    def _watching(self, args):
        """Count the bytes that a launch reads from each of its arrays."""
        counts = self._card.bytes_read
        if counts is None:
            yield
            return
        arrays = {place: value._data for place, value in enumerate(args) if type(value) is ndarray}
        read = self._library.watch(arrays.values())
        yield
        for place, count in zip(arrays, read, strict=False):
            counts[self._name, place] += count

    def _checked(self, value, kind):
        """The bytes that the driver would pass. CuPy itself checks none of this."""
        return self._pointer(value, kind) if kind.endswith("*") else self._by_value(value, kind)

    def _by_value(self, value, kind):
        if not isinstance(value, int | float | np.generic | np.ndarray) or np.size(value) != 1:
            raise TypeError(f"{self._name} takes {kind} by value, not {type(value)}")
        value = np.asarray(value, SCALAR_TYPES.get(type(value)))
        if emulator.c_type(value.dtype) != kind:
            raise TypeError(f"{self._name} takes {kind}, but was given {value.dtype}")
        return (ctypes.c_char * value.nbytes).from_buffer_copy(value)

    def _pointer(self, value, kind):
        if value is None:
            return ctypes.c_void_p()
        if type(value) is not ndarray:
            raise TypeError(f"{self._name} takes {kind}, but was given {type(value)}")
        if kind not in value._pointers:
            if not _holds(value, kind.removeprefix("const ").removesuffix("*")):
                raise TypeError(f"{self._name} takes {kind}, but was given an array of {value.dtype}")
            if not value._data.flags.c_contiguous:
                raise TypeError(f"{self._name} would ignore the strides of its {kind}")
            value._pointers[kind] = ctypes.c_void_p(value._data.ctypes.data)
        return value._pointers[kind]

    def _record(self, args, held, sizes):
        """A launch as replay.cpp reads it."""
        options = struct.pack(f"{len(self._options) + 1}q", len(self._options), *self._options)
        parts = [struct.pack("6q", self._index, *sizes, len(args)), options]
        for value, passed, kind in zip(args, held, self._parameters, strict=True):
            is_array = kind.endswith("*")
            if value is None:
                data = b""
            elif is_array:
                data = value._data.tobytes()
            else:
                data = bytes(passed)
            parts += [struct.pack("2q", is_array, len(data)), data]
        return b"".join(parts)


def _holds(array, element):
    """Whether the array's elements are of this C++ type. Structs are held as integers of their alignment."""
    if element not in layout.STRUCTS:
        return emulator.c_type(array.dtype) == element
    dtype = layout.STRUCTS[element]
    return array.dtype == np.dtype(f"i{dtype.alignment}") and array._data.nbytes % dtype.itemsize == 0


class Stream:
    """A side stream. Its copies happen as late as they may, so a result that is read or replaced early is wrong."""

    def __init__(self, card):
        self._card = card
        self._copies = []

    def copy(self, data, out, blocking):
        if self._card.ledger.busy:
            raise RuntimeError("a copy on a side stream races with work that is queued on the main one")
        if out.base is not self._card.pinned.pop(id(out.base), False):
            raise RuntimeError("only a copy to pinned memory is asynchronous")
        self._copies.append((data, out))
        if blocking:
            self.synchronize()

    def synchronize(self):
        if self._card.ledger.busy:
            self._card.overlapped += len(self._copies)
        for data, out in self._copies:
            out[...] = data
        self._copies.clear()


class StandIn:
    """The default has warps of 4 and blocks of 8 threads, which keeps the shared suite quick.

    With `count_reads`, the kernels are built to report every load, which makes them slower.
    """

    def __init__(self, *, warp=4, threads=8, shared_bytes=99 * 1024, memory=2**33, processors=4, count_reads=False):
        assert threads <= warp**2, "as on a card, one warp must be able to add up the sums of all"
        self.attributes = {
            "WarpSize": warp,
            "MaxThreadsPerBlock": threads,
            "MaxSharedMemoryPerBlockOptin": shared_bytes,
            "MultiProcessorCount": processors,
        }
        self.ledger = Ledger(memory)
        self.pinned = {}
        self.launches = Counter()  # by the name of the kernel
        self.blocks = Counter()  # the most in one launch, likewise
        self.bytes_read = Counter() if count_reads else None  # by the name and the place of the argument
        self.overlapped = 0  # copies that were under way while the card had work
        self.recorded = None  # make it a list to collect (source, launch) pairs for the sanitizers
        self.cupy = _module("cupy", ndarray=ndarray, cuda=self._cuda(), **self._creation(), **self._functions())
        self.cupyx = _module("cupyx", empty_pinned=self._empty_pinned)

    @property
    def work(self):
        """Launches, array operations and copies so far, by name. Subtract an earlier one, and take `.total()`."""
        return self.launches + self.ledger.operations

    def install(self, monkeypatch):
        emulator.require_compiler()
        monkeypatch.setitem(sys.modules, "cupy", self.cupy)
        monkeypatch.setitem(sys.modules, "cupyx", self.cupyx)
        return self

    def _empty_pinned(self, shape, dtype=float):
        owner = _poisoned(shape, dtype)
        self.pinned[id(owner)] = owner
        return owner[...]

    def _creation(self):
        def made(data, name):
            self.ledger.queue(name)
            return ndarray(data, self.ledger)

        def array(obj, dtype=None, *, order="K"):
            return made(np.array(obj, dtype, order=order), "array")

        def asarray(a, dtype=None):
            """CuPy would also copy a host array, and so hide one that was left behind."""
            return a.astype(dtype or a.dtype, copy=False) if type(a) is ndarray else array(operand(a), dtype)

        return {
            "array": array,
            "asarray": asarray,
            "empty": lambda shape, dtype=float: ndarray(_poisoned(shape, dtype), self.ledger),
            "zeros": lambda shape, dtype=float: made(np.zeros(shape, dtype), "zeros"),
            "full": lambda shape, fill_value, dtype=None: made(np.full(shape, fill_value, dtype), "full"),
            "eye": lambda N: made(np.eye(N), "eye"),
            "arange": lambda start: made(np.arange(start), "arange"),
            "empty_like": lambda prototype: ndarray(_poisoned(prototype._data.shape, prototype.dtype), self.ledger),
            "zeros_like": lambda a: apply(np.zeros_like, a),
            "full_like": lambda a, fill_value: apply(np.full_like, a, fill_value),
        }

    def _functions(self):
        def elementwise(function):
            return lambda *args: apply(function, *args)

        def flatnonzero(a):
            self.ledger.queue("flatnonzero")
            return ndarray(np.flatnonzero(a.get()), self.ledger)

        def searchsorted(a, v):
            if type(a) is not ndarray:
                raise NotImplementedError("Only int or ndarray are supported for a")
            return apply(np.searchsorted, a, v)

        def module(*, code):
            return SimpleNamespace(get_function=lambda name: Kernel(self, code, name))

        names = ("sqrt", "abs", "floor", "sign", "maximum", "minimum", "where", "ascontiguousarray")
        return {name: elementwise(getattr(np, name)) for name in names} | {
            "flatnonzero": flatnonzero,
            "searchsorted": searchsorted,
            "concatenate": lambda tup, axis=0: apply(lambda *arrays: np.concatenate(arrays, axis), *tup),
            "RawModule": module,
            "get_default_memory_pool": self._pool,
        }

    def _pool(self):
        ledger = self.ledger
        return SimpleNamespace(
            free_bytes=lambda: 0,
            used_bytes=lambda: ledger.used,
            total_bytes=lambda: ledger.peak,
            get_limit=lambda: 0,
            free_all_blocks=lambda: None,
            malloc=None,
        )

    def _cuda(self):
        ledger = self.ledger

        @contextmanager
        def using_allocator(allocator=None):
            ledger.peak = ledger.used
            yield

        runtime = SimpleNamespace(
            getDeviceCount=lambda: 1,
            deviceSynchronize=ledger.wait,
            getDeviceProperties=lambda device: {"name": NAME.encode(), "totalGlobalMem": ledger.capacity},
            driverGetVersion=lambda: 0,
            memGetInfo=lambda: (ledger.capacity - ledger.used, ledger.capacity),
        )
        return SimpleNamespace(
            runtime=runtime,
            nvrtc=SimpleNamespace(getVersion=lambda: (0, 0)),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            Device=lambda: SimpleNamespace(id=0, attributes=self.attributes),
            Stream=lambda *, non_blocking: Stream(self),
            MemoryPool=self._pool,
            using_allocator=using_allocator,
        )


def _module(name, **contents):
    module = ModuleType(name)
    vars(module).update(contents, __spec__=ModuleSpec(name, None), __version__="stand-in")
    return module

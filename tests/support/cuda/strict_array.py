"""The stand-in's `cupy.ndarray`: NumPy's arithmetic behind CuPy's refusals. What is not listed here does not exist.

It also refuses what CuPy allows but gets wrong or slow in silence: indices out of range, and batched products.
"""

import operator
import weakref
from collections import Counter

import numpy as np

SCALARS = (bool, int, float, np.bool_, np.number)


class OutOfMemoryError(MemoryError):
    pass


class Ledger:
    """A pretend card's memory, and a count of what the host has asked of it."""

    def __init__(self, capacity):
        self.capacity = capacity
        self.used = 0
        self.peak = 0
        self.waits = 0  # times that the host waited for the card
        self.busy = False  # work has been queued since then
        self.operations = Counter()  # array operations and copies, by name; views and allocations are free
        self._owners = {}

    def charge(self, data):
        owner = data if data.base is None else data.base
        key = id(owner)
        size = owner.nbytes
        if key in self._owners:
            return
        if self.used + size > self.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes (allocated so far: {self.used:,} bytes).")
        self._owners[key] = weakref.ref(owner, lambda _: self._refund(key, size))
        self.used += size
        self.peak = max(self.peak, self.used)

    def _refund(self, key, size):
        del self._owners[key]
        self.used -= size

    def queue(self, name):
        self.operations[name] += 1
        self.busy = True

    def wait(self):
        self.waits += 1
        self.busy = False


def operand(value):
    if type(value) is ndarray:
        return value._data
    if isinstance(value, SCALARS):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def apply(function, *operands, **options):
    ledger = next((value._ledger for value in operands if type(value) is ndarray), None)
    if ledger is None:
        raise TypeError(f"{function.__name__} needs a cupy.ndarray")
    ledger.queue(function.__name__)
    with np.errstate(all="ignore"):
        return ndarray(np.asarray(function(*map(operand, operands), **options)), ledger)


class ndarray:
    __module__ = "cupy"
    __slots__ = ("_data", "_ledger", "_pointers")
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data, ledger):
        if data.dtype.kind not in "biuf" or not data.dtype.isnative:
            raise ValueError(f"Unsupported dtype {data.dtype}")
        ledger.charge(data)
        self._data = data
        self._ledger = ledger
        self._pointers = {}  # by the C++ type that a kernel has already checked it for

    shape = property(lambda self: self._data.shape)
    dtype = property(lambda self: self._data.dtype)
    size = property(lambda self: self._data.size)
    ndim = property(lambda self: self._data.ndim)
    T = property(lambda self: ndarray(self._data.T, self._ledger))

    def __len__(self):
        return len(self._data)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __bool__(self):
        return bool(self.get())

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            out = np.empty(self.shape, self.dtype, order)
        if not isinstance(out, np.ndarray) or out.dtype != self.dtype or out.shape != self.shape:
            raise TypeError("out must be a NumPy array of the same dtype and shape")
        if not out.flags.forc:
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        self._ledger.operations["get"] += 1
        if stream is not None:
            stream.copy(self._data, out, blocking)
        else:
            self._ledger.wait()
            out[...] = self._data
        return out

    def reshape(self, *shape):
        return self._view_or_copy(self._data.reshape(*shape), "reshape")

    def copy(self):
        return apply(np.copy, self, order="C")

    def astype(self, dtype, *, copy=True):
        if not copy and self.dtype == dtype:
            return self
        return apply(np.ndarray.astype, self, dtype=dtype)

    def sum(self, axis=None, *, keepdims=False):
        return apply(np.sum, self, axis=axis, keepdims=keepdims)

    def max(self, axis=None):
        return apply(np.max, self, axis=axis)

    def min(self, axis=None):
        return apply(np.min, self, axis=axis)

    def dot(self, b, out=None):
        if type(b) is not ndarray or self.ndim != 2 or b.ndim != 2:
            raise TypeError("a product needs two 2-D device arrays; any other takes CuPy's slow batched path")
        return apply(np.dot, self, b) if out is None else apply(np.dot, self, b, out)

    def __matmul__(self, other):
        return self.dot(other)

    def _view_or_copy(self, data, name):
        if data.size and not np.may_share_memory(data, self._data):
            self._ledger.queue(name)
        return ndarray(data, self._ledger)

    def _key(self, key):
        parts = list(key) if isinstance(key, tuple) else [key]
        for index, part in enumerate(parts):
            if type(part) is ndarray:
                # NumPy raises for an index out of range, where CuPy would wrap it round.
                parts[index] = part.get() if part.dtype == bool else part._data
        return tuple(parts)

    def __getitem__(self, key):
        return self._view_or_copy(np.asarray(self._data[self._key(key)]), "getitem")

    def __setitem__(self, key, value):
        self._ledger.queue("setitem")
        with np.errstate(all="ignore"):
            self._data[self._key(key)] = operand(value)

    def __neg__(self):
        return apply(operator.neg, self)

    def __invert__(self):
        return apply(operator.invert, self)


def _add_operators():
    def forward(function):
        return lambda self, other: apply(function, self, other)

    def backward(function):
        return lambda self, other: apply(function, other, self)

    for name in ("add", "sub", "mul", "truediv", "mod", "pow", "and", "or"):
        setattr(ndarray, f"__{name}__", forward(getattr(operator, f"__{name}__")))
        setattr(ndarray, f"__r{name}__", backward(getattr(operator, f"__{name}__")))
        setattr(ndarray, f"__i{name}__", forward(getattr(operator, f"__i{name}__")))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        setattr(ndarray, f"__{name}__", forward(getattr(operator, name)))


_add_operators()

"""Named bundles of pointers and numbers, which Python packs and kernels unpack.

A kernel that took its fifty arrays as arguments would be slow to compile and to call, and would be compiled anew for
each number of layers. So a bundle is declared as a `NamedTuple`, crosses as one array of 64-bit words, and is a
`NamedTuple` of typed pointers again on the other side. Its fields are numbers, pointers or other bundles.
"""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias, cast, get_origin

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numpy.typing import DTypeLike

from slca_sim.backends.numba.runtime.jit import Compiled, intrinsic
from slca_sim.backends.numba.runtime.llvm import CACHE_LINE, I64, Definition, Typing

# Each is a contiguous array or None in Python, and a pointer in a kernel.
Reals: TypeAlias = Annotated[Any, "real"]  # of the kernel's dtype
Doubles: TypeAlias = Annotated[Any, "float64"]
Ints: TypeAlias = Annotated[Any, "int64"]

Words: TypeAlias = np.ndarray  # int64 (bundles, fields): what `Packed` makes
Prototype: TypeAlias = np.ndarray  # empty: it tells a kernel its dtype
Annotation: TypeAlias = Any  # of a bundle's field

STAGGER = 16  # numbers left between long rows, so that they don't all compete for the same sets of the cache
_SLACK = 2 * CACHE_LINE  # bytes
_NUMBERS = {int: types.int64, bool: types.boolean, float: types.float64}


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike, *, zeroed: bool = True) -> np.ndarray:
    """An array that starts on a cache line, with slack behind it so that a kernel may read a whole last vector."""
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    size = count * np.dtype(dtype).itemsize
    allocate = np.zeros if zeroed else np.empty
    raw = allocate(CACHE_LINE + size + _SLACK, np.uint8)
    start = -_address(raw) % CACHE_LINE
    raw[start + size :] = 0
    return raw[start : start + size].view(dtype).reshape(shape)


def integers(size: int) -> np.ndarray:
    return np.zeros(size, np.int64)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class Packed:
    """Bundles of one type as `words`, one a row. It keeps their arrays alive, and checks each against its field."""

    def __init__(self, dtype: DTypeLike, *bundles: NamedTuple) -> None:
        self.bundles = bundles
        self.dtype = np.dtype(dtype)
        self.words: Words = np.array([list(self._words(bundle)) for bundle in bundles], np.int64)

    def _words(self, bundle: NamedTuple) -> Iterator[int]:
        for (name, kind), value in zip(type(bundle).__annotations__.items(), bundle, strict=True):
            if kind is float:
                yield struct.unpack("q", struct.pack("d", value))[0]
            elif kind is int or kind is bool:
                yield int(value)
            elif not isinstance(kind, type):
                yield self._pointer(name, kind.__metadata__[0], value)
            elif type(value) is kind:
                yield from self._words(cast(NamedTuple, value))
            else:
                raise TypeError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")

    def _pointer(self, name: str, element: str, array: np.ndarray | None) -> int:
        if array is None:
            return 0
        if array.dtype != (self.dtype if element == "real" else element) or not array.flags.c_contiguous:
            raise TypeError(f"{name} must be a contiguous array of {element}, not of {array.dtype}")
        return _address(array)


def unpacker(bundle: type[NamedTuple]) -> Compiled:
    """A kernel function `unpack(words, row, prototype)`. Any pointer of the kernel's dtype serves as the prototype."""

    @intrinsic
    def unpack(typing: Typing, words: types.Array, row: types.Integer, prototype: types.Array) -> Definition:
        result = _numba_type(bundle, prototype.dtype)

        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            array = context.make_array(words)(context, builder, arguments[0])
            row_length = builder.extract_value(array.shape, 1)
            start = builder.gep(array.data, [builder.mul(arguments[1], row_length)])
            loads = (builder.load(builder.gep(start, [I64(index)])) for index in itertools.count())
            return _emit_value(context, builder, result, loads)

        return result(words, types.int64, prototype), generate

    return unpack


def _numba_type(kind: Annotation, real: types.Type) -> types.Type:
    if get_origin(kind) is Annotated:
        element = kind.__metadata__[0]
        return types.CPointer(real if element == "real" else getattr(types, element))
    if kind in _NUMBERS:
        return _NUMBERS[kind]
    return types.BaseTuple.from_types([_numba_type(field, real) for field in kind.__annotations__.values()], kind)


def _emit_value(context: BaseContext, builder: ir.IRBuilder, kind: types.Type, words: Iterator[ir.Value]) -> ir.Value:
    """Build a value from as many of the next words as it takes."""
    if isinstance(kind, types.NamedTuple | types.NamedUniTuple):
        return context.make_tuple(builder, kind, [_emit_value(context, builder, field, words) for field in kind.types])
    word = next(words)
    if kind == types.boolean:
        return builder.icmp_signed("!=", word, I64(0))
    if kind == types.float64:
        return builder.bitcast(word, ir.DoubleType())
    if kind == types.int64:
        return word
    return builder.inttoptr(word, context.get_value_type(kind))

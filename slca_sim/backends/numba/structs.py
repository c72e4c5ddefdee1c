"""Named bundles of pointers and numbers, which Python packs and kernels unpack.

A kernel that took its fifty arrays as arguments would be slow to compile and to call, and would be compiled anew for
each number of layers. So a bundle is declared as a `NamedTuple`, crosses as one array of 64-bit words, and is a
`NamedTuple` of typed pointers again on the other side.
"""

import struct
from typing import Annotated, Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types

from slca_sim.backends.numba.jit import intrinsic

Reals: TypeAlias = Annotated[Any, "real"]  # a pointer to the kernel's dtype
Doubles: TypeAlias = Annotated[Any, "float64"]
Ints: TypeAlias = Annotated[Any, "int64"]
Vector: TypeAlias = Any  # one SIMD register of the kernel's dtype

ALIGNMENT = 64


def aligned(shape: int | tuple[int, ...], dtype: Any, *, zeroed: bool = True) -> np.ndarray:
    """An array that starts on a cache line, with slack behind it so that a kernel may read a whole last vector."""
    size = (
        int(np.prod(shape)) * np.dtype(dtype).itemsize if isinstance(shape, tuple) else shape * np.dtype(dtype).itemsize
    )
    raw = (np.zeros if zeroed else np.empty)(size + 3 * ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % ALIGNMENT
    raw[start + size :] = 0
    return raw[start : start + size].view(dtype).reshape(shape)


def integers(size: int) -> np.ndarray:
    return np.zeros(size, np.int64)


class Packed:
    """Bundles as `words`, one a row. It keeps their arrays alive, and checks each against its declared type."""

    def __init__(self, dtype: Any, *bundles: Any) -> None:
        self.bundles = bundles
        self.dtype = np.dtype(dtype)
        kinds = type(bundles[0]).__annotations__
        self.words = np.array(
            [[self._word(name, kinds[name], getattr(one, name)) for name in kinds] for one in bundles], np.int64
        )

    def _word(self, name: str, kind: Any, value: Any) -> int:
        if kind is float:
            return struct.unpack("q", struct.pack("d", value))[0]
        if kind in (int, bool):
            return int(value)
        if value is None:
            return 0
        element = kind.__metadata__[0]
        if value.dtype != (self.dtype if element == "real" else element) or not value.flags.c_contiguous:
            raise TypeError(f"{name} must be a contiguous array of {element}, not of {value.dtype}")
        return value.__array_interface__["data"][0]


def unpacker(bundle: Any) -> Any:
    """A kernel function `unpack(words, row, like)`, where `like` is any array or pointer of the kernel's dtype."""
    kinds = list(bundle.__annotations__.values())

    @intrinsic
    def unpack(typing: Any, words: Any, row: Any, like: Any) -> Any:
        plain = {int: types.int64, bool: types.boolean, float: types.float64}
        elements = {"real": like.dtype, "float64": types.float64, "int64": types.int64}
        members = [plain.get(kind) or types.CPointer(elements[kind.__metadata__[0]]) for kind in kinds]
        result = types.NamedTuple(members, bundle)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            word = ir.IntType(64)
            data = context.make_array(words)(context, builder, arguments[0]).data
            first = builder.mul(arguments[1], word(len(kinds)))
            values = []
            for index, member in enumerate(members):
                value = builder.load(builder.gep(data, [builder.add(first, word(index))]))
                if member == types.boolean:
                    value = builder.icmp_signed("!=", value, word(0))
                elif member == types.float64:
                    value = builder.bitcast(value, ir.DoubleType())
                elif member != types.int64:
                    value = builder.inttoptr(value, context.get_value_type(member))
                values.append(value)
            return context.make_tuple(builder, result, values)

        return result(words, types.int64, like), generate

    return unpack

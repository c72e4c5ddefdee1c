"""Explicit vector instructions and raw pointers for Numba.

LLVM's own vectoriser uses half of an AVX-512 register, keeps no tile of sums in registers, and reorders no sum
without fastmath. These intrinsics emit portable LLVM vector code, as wide as the CPU's registers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model

from slca_sim.backends.numba.jit import intrinsic, overload

WIDE = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
VECTOR_BYTES = 64 if WIDE else 32
I32 = ir.IntType(32)
I64 = ir.IntType(64)


def lane_count(dtype: Any) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def whole_vectors(count: int, dtype: Any) -> int:
    """`count` rounded up to fill vectors."""
    return count + -count % lane_count(dtype)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.count})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.count)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def call_math(builder: Any, name: str, *vectors: Any) -> Any:
    vector = vectors[0].type
    return call(builder, f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}", vector, *vectors)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, len(order)), order))


def emit_splat(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, I32(0)), [0] * count)


def emit_load(builder: Any, pointer: Any, index: Any, vector: ir.VectorType) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [index]), vector.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, index: Any, value: Any, count: Any = None) -> None:
    """Store a vector, or only its first `count` lanes."""
    address = builder.bitcast(builder.gep(pointer, [index]), value.type.as_pointer())
    lanes = value.type.count
    if count is None:
        builder.store(value, address, align=4)
        return
    with builder.if_else(builder.icmp_signed(">=", count, I64(lanes)), likely=True) as (whole, part):
        with whole:
            builder.store(value, address, align=4)
        with part:
            positions = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
            mask = builder.icmp_signed("<", positions, emit_splat(builder, builder.trunc(count, I32), lanes))
            name = f"llvm.masked.store.v{lanes}{value.type.element.intrinsic_name}.p0"
            call(builder, name, ir.VoidType(), value, address, I32(4), mask)


def _emitting(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: emit(builder, *arguments)


@intrinsic
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """The pointer moved on by `offset` elements."""
    return pointer(pointer, types.int64), _emitting(lambda builder, base, index: builder.gep(base, [index]))


@intrinsic
def lanes(typing: Any, like: Any) -> Any:
    return types.int64(like), _emitting(lambda builder, _: I64(VectorType(like.dtype).count))


@intrinsic
def load(typing: Any, pointer: Any, index: Any) -> Any:
    vector = VectorType(pointer.dtype)
    return vector(pointer, types.int64), _emitting(lambda builder, base, i: emit_load(builder, base, i, vector.llvm))


@intrinsic
def store(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    return types.void(pointer, types.int64, VectorType(pointer.dtype)), _emitting(emit_store)


@intrinsic
def store_first(typing: Any, pointer: Any, index: Any, value: Any, count: Any) -> Any:
    """Store at most `count` lanes."""
    return types.void(pointer, types.int64, VectorType(pointer.dtype), types.int64), _emitting(emit_store)


@intrinsic
def splat(typing: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the dtype of the pointer `like`."""
    vector = VectorType(like.dtype)
    return vector(like, like.dtype), _emitting(lambda builder, _, scalar: emit_splat(builder, scalar, vector.count))


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a·b + c`."""
    return a(a, a, a), _emitting(lambda builder, *vectors: call_math(builder, "fmuladd", *vectors))


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    return a(a), _emitting(lambda builder, vector: call_math(builder, "sqrt", vector))


@intrinsic
def choose(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a > b`, and `otherwise` in the rest."""
    return a(a, a, a, a), _emitting(lambda builder, x, y, *pair: builder.select(builder.fcmp_ordered(">", x, y), *pair))


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), _emitting(_emit_larger)


def _emit_larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def exceeds(typing: Any, a: Any, b: Any) -> Any:
    """One bit a lane, set where `a > b` or either is NaN."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_unordered(">", x, y), ir.IntType(a.count)), I64)

    return types.int64(a, a), _emitting(emit)


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), _emitting(lambda builder, value: builder.cttz(value, cgutils.true_bit))


def _emit_fold(builder: Any, vector: Any, distance: int, combine: Callable[..., Any]) -> Any:
    return combine(builder, vector, _shuffle(builder, vector, [lane ^ distance for lane in range(vector.type.count)]))


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, a: Any) -> Any:
        def emit(builder: Any, vector: Any) -> Any:
            for level in reversed(range(a.count.bit_length() - 1)):
                vector = _emit_fold(builder, vector, 1 << level, combine)
            value = builder.extract_element(vector, I32(0))
            return builder.fpext(value, ir.DoubleType()) if a.dtype.bitwidth == 32 else value

        return types.float64(a), _emitting(emit)

    return reduce


total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(_emit_larger)


@intrinsic
def group_sums(typing: Any, a: Any, members: Any) -> Any:
    """In each lane, the sum over its group of `members` lanes, which must be a power of two."""

    def emit(builder: Any, vector: Any, size: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, vector)
        for level in range(a.count.bit_length() - 1):
            with builder.if_then(builder.icmp_signed(">", size, I64(1 << level))):
                builder.store(_emit_fold(builder, builder.load(slot), 1 << level, ir.IRBuilder.fadd), slot)
        return builder.load(slot)

    return a(a, types.int64), _emitting(emit)


@intrinsic
def copy_16_bytes(typing: Any, target: Any, source: Any) -> Any:
    short = ir.VectorType(I32, 4)
    emit = _emitting(
        lambda builder, to, origin: emit_store(builder, to, I64(0), emit_load(builder, origin, I64(0), short))
    )
    return types.void(target, target), emit


@intrinsic
def fetch_add(typing: Any, counter: Any, amount: Any) -> Any:
    """Add atomically, and return the value before. Threads take work from a queue with it."""
    emit = _emitting(lambda builder, pointer, value: builder.atomic_rmw("add", pointer, value, "monotonic"))
    return types.int64(counter, types.int64), emit


@intrinsic
def is_set(typing: Any, flag: Any) -> Any:
    """Read a flag that another thread may set."""
    emit = _emitting(
        lambda builder, pointer: builder.icmp_signed("!=", builder.load_atomic(pointer, "monotonic", 8), I64(0))
    )
    return types.boolean(flag), emit


def _define(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return a(a, a), _emitting(emit)

    @overload(symbol, jit_options={"forceinline": True, "_nrt": False})
    def select(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if isinstance(a, VectorType) and a == b else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)

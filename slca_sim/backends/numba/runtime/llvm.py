"""What intrinsics are written with: the type of a SIMD vector, and functions that emit LLVM code for it.

An intrinsic is called with the types of its arguments. It returns its signature, and a function that emits its code.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba.core import cgutils, types, typing
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.extending import models, register_model

Typing: TypeAlias = typing.Context
Generate: TypeAlias = Callable[[BaseContext, ir.IRBuilder, typing.Signature, Sequence[ir.Value]], ir.Value | None]
Definition: TypeAlias = tuple[typing.Signature, Generate]
Operation: TypeAlias = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
IS_X86 = _TRIPLE.startswith("x86_64")
HAS_AVX512 = "+avx512f" in _FEATURES
VECTOR_BYTES = 64 if HAS_AVX512 else 32
CACHE_LINE = 64  # bytes
I32 = ir.IntType(32)
I64 = ir.IntType(64)
_ALIGNMENT = 4  # bytes: a vector may start at any element


class VectorType(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.count})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.count)

    @property
    def distances(self) -> list[int]:
        """1, 2, 4, ...: folding a vector by each of these in turn combines all its elements."""
        return [2**level for level in range(self.count.bit_length() - 1)]


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def emitting(emit: Callable[..., ir.Value | None]) -> Generate:
    """Numba's form of `emit(builder, *arguments)`."""
    return lambda context, builder, signature, arguments: emit(builder, *arguments)


def emit_call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_math(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    vector = vectors[0].type
    return emit_call(builder, f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}", vector, *vectors)


def emit_larger(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def emit_splat(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return _emit_shuffle(builder, builder.insert_element(empty, scalar, I32(0)), [0] * count)


def emit_fold(builder: ir.IRBuilder, vector: ir.Value, distance: int, combine: Operation) -> ir.Value:
    """Combine each element with its partner at `distance`."""
    partners = [element ^ distance for element in range(vector.type.count)]
    return combine(builder, vector, _emit_shuffle(builder, vector, partners))


def emit_load(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, vector: ir.VectorType) -> ir.Value:
    return builder.load(_emit_address(builder, pointer, index, vector), align=_ALIGNMENT)


def emit_store(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, _emit_address(builder, pointer, index, vector.type), align=_ALIGNMENT)


def emit_store_first(
    builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, vector: ir.Value, count: ir.Value
) -> None:
    """Store at most `count` elements."""
    length = vector.type.count
    with builder.if_else(builder.icmp_signed(">=", count, I64(length)), likely=True) as (whole, part):
        with whole:
            emit_store(builder, pointer, index, vector)
        with part:
            positions = ir.Constant(ir.VectorType(I32, length), list(range(length)))
            mask = builder.icmp_signed("<", positions, emit_splat(builder, builder.trunc(count, I32), length))
            name = f"llvm.masked.store.v{length}{vector.type.element.intrinsic_name}.p0"
            address = _emit_address(builder, pointer, index, vector.type)
            emit_call(builder, name, ir.VoidType(), vector, address, I32(_ALIGNMENT), mask)


def _emit_address(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, vector: ir.VectorType) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [index]), vector.as_pointer())


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, len(order)), order))

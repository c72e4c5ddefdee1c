"""Writing saved rows that are too many for any cache."""

from llvmlite import ir
from numba.core import types

from slca_sim.backends.numba.runtime.jit import intrinsic, routine
from slca_sim.backends.numba.runtime.llvm import I32, I64, VECTOR_BYTES, Definition, Typing, VectorType, emitting
from slca_sim.backends.numba.runtime.simd import at, load, vector_length
from slca_sim.backends.numba.runtime.structs import Reals

FAR_BYTES = 2**26  # of all the rows of a leg


@intrinsic
def _numbers_to_alignment(typing: Typing, pointer: types.CPointer) -> Definition:
    """How many come before the next place where a whole vector is aligned."""

    def emit(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        missing_bytes = builder.and_(builder.neg(builder.ptrtoint(address, I64)), I64(VECTOR_BYTES - 1))
        return builder.udiv(missing_bytes, I64(pointer.dtype.bitwidth // 8))

    return types.int64(pointer), emitting(emit)


@intrinsic
def _store_past_cache(typing: Typing, pointer: types.CPointer, vector: VectorType) -> Definition:
    def emit(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
        store = builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=VECTOR_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return types.void(pointer, vector), emitting(emit)


@routine
def copy_past_cache(out: Reals, source: Reals, count: int) -> None:
    """It neither reads what `out` held nor evicts the weights. Other threads see it once this one has been joined."""
    first = min(count, _numbers_to_alignment(out))
    last = first + ((count - first) & -vector_length(out))
    for i in range(first):
        out[i] = source[i]
    for i in range(first, last, vector_length(out)):
        _store_past_cache(at(out, i), load(source, i))
    for i in range(last, count):
        out[i] = source[i]

"""The draws of `model.noise`, a vector at a time, as LLVM code.

The ranges of the logarithm and the cosine are reduced on the hash's integers, where nothing is rounded. So a draw is
right to the dtype's rounding even in the tails and near zero. What is left of each function is a short Taylor series.
"""

import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba.core import types

from slca_sim.backends.numba.runtime.jit import intrinsic
from slca_sim.backends.numba.runtime.llvm import (
    I32,
    I64,
    Definition,
    Typing,
    VectorType,
    emit_load,
    emit_math,
    emit_splat,
    emitting,
)
from slca_sim.model.noise import GOLDEN, MULTIPLIERS

HALF_BITS = 32  # of a hash, for each of the two uniform numbers
ROOT_HALF = math.sqrt(0.5)

# By the bits of the dtype: so many terms leave less than its rounding.
LOGARITHM_TERMS = {32: 5, 64: 10}
SINE_TERMS = {32: 7, 64: 11}


@intrinsic
def hashed(typing: Typing, key: types.Integer, counter: types.Integer) -> Definition:
    """The key for the next level: that of a step, from its sample's."""
    return types.int64(types.int64, types.int64), emitting(_emit_hash)


@intrinsic
def gaussians(typing: Typing, pointer: types.CPointer, key: types.Integer, first: types.Integer) -> Definition:
    """The draws of the neurons from `first` on, under a step's key. The pointer only gives the dtype."""
    vector = VectorType(pointer.dtype)

    def emit(builder: ir.IRBuilder, _: ir.Value, step_key: ir.Value, first_neuron: ir.Value) -> ir.Value:
        places = ir.Constant(ir.VectorType(I64, vector.count), list(range(vector.count)))
        neurons = builder.add(emit_splat(builder, first_neuron, vector.count), places)
        return _emit_draws(builder, _emit_hash(builder, emit_splat(builder, step_key, vector.count), neurons), vector)

    return vector(pointer, types.int64, types.int64), emitting(emit)


@intrinsic
def gaussians_by_key(
    typing: Typing, pointer: types.CPointer, keys: types.CPointer, neuron: types.Integer
) -> Definition:
    """One neuron's draws under each of the next keys."""
    vector = VectorType(pointer.dtype)

    def emit(builder: ir.IRBuilder, _: ir.Value, first_key: ir.Value, counter: ir.Value) -> ir.Value:
        own_keys = emit_load(builder, first_key, I64(0), ir.VectorType(I64, vector.count))
        return _emit_draws(builder, _emit_hash(builder, own_keys, emit_splat(builder, counter, vector.count)), vector)

    return vector(pointer, keys, types.int64), emitting(emit)


def _emit_draws(builder: ir.IRBuilder, bits: ir.Value, vector: VectorType) -> ir.Value:
    """Box-Muller, on the two halves of each hash."""
    real = np.dtype(vector.dtype.name)
    halves = ir.VectorType(I32, vector.count)
    upper = builder.trunc(builder.lshr(bits, _constant(bits.type, HALF_BITS)), halves)
    logarithm = _emit_logarithm(builder, upper, vector.llvm, real)
    radius = emit_math(builder, "sqrt", builder.fmul(logarithm, _constant(vector.llvm, -2.0)))
    return builder.fmul(radius, _emit_cosine(builder, builder.trunc(bits, halves), vector.llvm, real))


def _constant(kind: ir.Type, value: float) -> ir.Constant:
    """A number, or a vector full of it."""
    return ir.Constant(kind, [value] * kind.count if isinstance(kind, ir.VectorType) else value)


def _emit_hash(builder: ir.IRBuilder, key: ir.Value, counter: ir.Value) -> ir.Value:
    """SplitMix64's finaliser, on numbers or on vectors."""

    def mixed(bits: ir.Value, shift: int) -> ir.Value:
        return builder.xor(bits, builder.lshr(bits, _constant(key.type, shift)))

    def times(bits: ir.Value, factor: np.uint64) -> ir.Value:
        return builder.mul(bits, _constant(key.type, int(factor)))

    bits = builder.add(key, times(builder.add(counter, _constant(key.type, 1)), GOLDEN))
    bits = times(mixed(bits, 30), MULTIPLIERS[0])
    bits = times(mixed(bits, 27), MULTIPLIERS[1])
    return mixed(bits, 31)


def _emit_logarithm(builder: ir.IRBuilder, bits: ir.Value, vector: ir.VectorType, real: np.dtype) -> ir.Value:
    """Of `(bits + ½) / 2³²`, which is `2^exponent · (1 + excess)` with `1 + excess` between `√½` and `√2`."""

    def uniform(integer: ir.Value) -> ir.Value:
        centred = builder.fadd(builder.uitofp(integer, vector), _constant(vector, 0.5))
        return builder.fmul(centred, _constant(vector, 2.0**-HALF_BITS))

    integers = ir.VectorType(ir.IntType(8 * real.itemsize), vector.count)
    mantissa_bits = _constant(integers, np.finfo(real).nmant)
    pattern = builder.bitcast(uniform(bits), integers)
    least_pattern = builder.bitcast(_constant(vector, ROOT_HALF), integers)
    exponent = builder.ashr(builder.sub(pattern, least_pattern), mantissa_bits)
    mantissa = builder.bitcast(builder.sub(pattern, builder.shl(exponent, mantissa_bits)), vector)
    # Near 1 the number's own rounding would swamp its logarithm. The complement of the bits gives the distance to 1.
    near_one = builder.icmp_signed("==", exponent, _constant(integers, 0))
    excess = builder.select(
        near_one, builder.fneg(uniform(builder.not_(bits))), builder.fsub(mantissa, _constant(vector, 1.0))
    )
    # log(1 + e) = 2 artanh(e / (2 + e))
    ratio = builder.fdiv(excess, builder.fadd(excess, _constant(vector, 2.0)))
    series = _emit_odd_series(builder, ratio, [2 / (2 * k + 1) for k in range(LOGARITHM_TERMS[8 * real.itemsize])])
    return emit_math(builder, "fmuladd", builder.sitofp(exponent, vector), _constant(vector, math.log(2)), series)


def _emit_cosine(builder: ir.IRBuilder, bits: ir.Value, vector: ir.VectorType, real: np.dtype) -> ir.Value:
    """Of `bits / 2³²` turns: the sine of a quarter turn less the angle's distance from zero."""
    backwards = builder.icmp_signed("<", bits, _constant(bits.type, 0))
    distance = builder.select(backwards, builder.sub(_constant(bits.type, 0), bits), bits)
    complement = builder.sub(_constant(bits.type, 2**HALF_BITS // 4), distance)
    angle = builder.fmul(builder.sitofp(complement, vector), _constant(vector, 2 * math.pi / 2**HALF_BITS))
    coefficients = [(-1) ** k / math.factorial(2 * k + 1) for k in range(SINE_TERMS[8 * real.itemsize])]
    return _emit_odd_series(builder, angle, coefficients)


def _emit_odd_series(builder: ir.IRBuilder, value: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """`Σ coefficients[k] · value^(2k + 1)`."""
    square = builder.fmul(value, value)
    summed = _constant(value.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        summed = emit_math(builder, "fmuladd", summed, square, _constant(value.type, coefficient))
    return builder.fmul(summed, value)

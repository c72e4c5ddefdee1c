"""Passes over one row of numbers. A `count` need not fill whole SIMD vectors; a length called `padded` must."""

from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import (
    exceeds,
    fma,
    if_greater,
    load,
    lowest_bit,
    splat,
    store,
    store_first,
    total,
    vector_length,
)
from slca_sim.backends.numba.runtime.structs import Ints, Reals


@inlined
def round_up(count: int, pointer: Reals) -> int:
    """`count` rounded up to fill vectors of the pointer's dtype."""
    return (count + vector_length(pointer) - 1) & -vector_length(pointer)


@inlined
def clear(out: Reals, count: int) -> None:
    for i in range(0, count, vector_length(out)):
        store_first(out, i, splat(out, 0.0), count - i)


@routine
def copy(out: Reals, source: Reals, count: int) -> None:
    """Reads nothing past the end, so `source` may be a user's array."""
    whole = count & -vector_length(out)
    for i in range(0, whole, vector_length(out)):
        store(out, i, load(source, i))
    for i in range(whole, count):
        out[i] = source[i]


@inlined
def add_scaled(out: Reals, base: Reals, factor: float, source: Reals, count: int) -> None:
    """`out = base + factor · source`."""
    scale = splat(out, factor)
    for i in range(0, count, vector_length(out)):
        store_first(out, i, fma(scale, load(source, i), load(base, i)), count - i)


@inlined
def weigh(out: Reals, values: Reals, weights: Reals, padded: int) -> None:
    """`out = values · weights`, number by number."""
    for i in range(0, padded, vector_length(out)):
        store(out, i, load(values, i) * load(weights, i))


@routine
def dot(left: Reals, right: Reals, padded: int) -> float:
    """Even and odd vectors have a sum each, so that a multiply-add need not wait for the one before."""
    even = splat(left, 0.0)
    odd = splat(left, 0.0)
    length = vector_length(left)
    for i in range(0, padded - length, 2 * length):
        even = fma(load(left, i), load(right, i), even)
        odd = fma(load(left, i + length), load(right, i + length), odd)
    if padded & length:
        even = fma(load(left, padded - length), load(right, padded - length), even)
    return total(even + odd)


@inlined
def nan_unless_finite(values: Reals, padded: int) -> float:
    """0 or NaN. Added to a result, it keeps an overflow from going unnoticed."""
    return 0.0 * dot(values, values, padded)


@routine
def count_nonzero(values: Reals, padded: int) -> float:
    zero = splat(values, 0.0)
    one = splat(values, 1.0)
    counts = zero
    for i in range(0, padded, vector_length(values)):
        counts = counts + if_greater(load(values, i) * load(values, i), zero, one, zero)
    return total(counts)


@routine
def list_nonzero(found: Ints, values: Reals, count: int) -> int:
    """List where `values` is not zero, and return how many there are. A vector of zeros costs one test."""
    zero = splat(values, 0.0)
    listed = 0
    for i in range(0, count, vector_length(values)):
        bits = exceeds(load(values, i), zero) | exceeds(zero, load(values, i))
        if count - i < vector_length(values):
            bits &= (1 << (count - i)) - 1
        while bits:
            found[listed] = i + lowest_bit(bits)
            listed += 1
            bits &= bits - 1
    return listed

"""Passes over one vector of neurons. A `count` need not fill whole SIMD vectors unless it is called `padded`."""

from slca_sim.backends.numba.jit import inlined, routine
from slca_sim.backends.numba.simd import (
    VECTOR_BYTES,
    at,
    choose,
    copy_16_bytes,
    exceeds,
    fma,
    group_sums,
    lanes,
    larger,
    largest,
    load,
    lowest_bit,
    splat,
    sqrt,
    store,
    store_first,
    total,
)
from slca_sim.backends.numba.structs import Ints, Reals

SOFT, NONNEGATIVE, HARD = range(3)
THRESHOLD_CODES = {"soft": SOFT, "nonnegative": NONNEGATIVE, "hard": HARD}


@inlined
def round_up(count: int, like: Reals) -> int:
    return (count + lanes(like) - 1) & -lanes(like)


@inlined
def clear(out: Reals, count: int) -> None:
    for i in range(0, count, lanes(out)):
        store_first(out, i, splat(out, 0.0), count - i)


@routine
def copy(out: Reals, source: Reals, count: int) -> None:
    """Reads nothing past the end, so `source` may be a user's array."""
    whole = count & -lanes(out)
    for i in range(0, whole, lanes(out)):
        store(out, i, load(source, i))
    for i in range(whole, count):
        out[i] = source[i]


@inlined
def add_scaled(out: Reals, base: Reals, factor: float, source: Reals, count: int) -> None:
    """`out = base + factor · source`."""
    scale = splat(out, factor)
    for i in range(0, count, lanes(out)):
        store_first(out, i, fma(scale, load(source, i), load(base, i)), count - i)


@routine
def dot(a: Reals, b: Reals, padded: int) -> float:
    even = splat(a, 0.0)
    odd = splat(a, 0.0)
    width = lanes(a)
    for i in range(0, padded - width, 2 * width):
        even = fma(load(a, i), load(b, i), even)
        odd = fma(load(a, i + width), load(b, i + width), odd)
    if padded & width:
        even = fma(load(a, padded - width), load(b, padded - width), even)
    return total(even + odd)


@routine
def gather_groups(out: Reals, source: Reals, firsts: Ints, groups: int, members: int) -> None:
    """Lay the groups that start at `firsts` end to end, followed by zeros to the end of the vector.

    It may read 16 bytes past a group, and write as far past the last.
    """
    piece = 4 if lanes(out) * 4 == VECTOR_BYTES else 2
    if members <= piece:
        for slot in range(groups):
            copy_16_bytes(at(out, slot * members), at(source, firsts[slot]))
    else:
        for slot in range(groups):
            for member in range(0, members, piece):
                copy_16_bytes(at(out, slot * members + member), at(source, firsts[slot] + member))
    clear(at(out, groups * members), round_up(groups * members, out) - groups * members)


@inlined
def group_products(out: Reals, a: Reals, b: Reals, padded: int, members: int, rectify: bool) -> None:
    """For each neuron, `a·b` over its group. `rectify` counts only the positive part of `a`."""
    zero = splat(out, 0.0)
    in_lanes = members <= lanes(out) and members & (members - 1) == 0
    for i in range(0, padded, lanes(out)):
        value = (larger(zero, load(a, i)) if rectify else load(a, i)) * load(b, i)
        store(out, i, group_sums(value, members) if in_lanes else value)
    if not in_lanes:
        for first in range(0, padded - members + 1, members):
            summed = out[first]
            for i in range(first + 1, first + members):
                summed += out[i]
            for i in range(first, first + members):
                out[i] = summed


@routine
def peak(scratch: Reals, u: Reals, padded: int, members: int) -> float:
    """The length of the longest group; NaN if any is not finite."""
    group_products(scratch, u, u, padded, members, False)
    most = splat(u, 0.0)
    check = splat(u, 0.0)
    for i in range(0, padded, lanes(u)):
        most = larger(load(scratch, i), most)
        check = check + load(scratch, i)
    return largest(most) ** 0.5 + 0.0 * total(check)


@inlined
def activate(a: Reals, u: Reals, limits: Reals, padded: int, members: int, threshold: int) -> None:
    """The threshold, with one limit a neuron. Vectors in which nothing is active skip the root and the division."""
    group_products(a, u, u, padded, members, threshold == NONNEGATIVE)
    zero = splat(a, 0.0)
    for i in range(0, padded, lanes(a)):
        square = load(a, i)
        limit = load(limits, i)
        code = zero
        if exceeds(square, limit * limit):
            strength = sqrt(square)
            code = load(u, i)
            if threshold == NONNEGATIVE:
                code = larger(zero, code)
            if threshold != HARD:
                code = code * ((strength - limit) / strength)
            code = choose(strength, limit, code, zero)
        store(a, i, code)


@routine
def nonzero(found: Ints, values: Reals, count: int) -> int:
    """List where `values` is not zero, and return how many there are."""
    zero = splat(values, 0.0)
    listed = 0
    for i in range(0, count, lanes(values)):
        bits = exceeds(load(values, i), zero) | exceeds(zero, load(values, i))
        if count - i < lanes(values):
            bits &= (1 << (count - i)) - 1
        while bits:
            found[listed] = i + lowest_bit(bits)
            listed = listed + 1
            bits = bits & (bits - 1)
    return listed

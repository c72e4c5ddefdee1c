"""Everything that depends on which threshold a layer has. `model.threshold` is the same in array code.

No other module reads `kind` or `nonnegative`. A group's strength `ρ` is the length of the part of `u` that counts.
Functions on whole rows take `group_lam`, which holds each neuron's own `lam`; the energy uses the nominal one.
"""

import math
from typing import NamedTuple

from slca_sim.backends.numba.linalg.groups import group_length, group_squares, groups_tile_vectors, sum_groups
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import (
    Vector,
    at,
    exceeds,
    fma,
    group_sums,
    if_greater,
    larger,
    load,
    lowest_bit,
    splat,
    sqrt,
    store,
    vector_length,
)
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.model.features import Equation
from slca_sim.model.population import Population

SOFT, HARD = range(2)
_KINDS = {Equation.SOFT: SOFT, Equation.HARD: HARD}


class ThresholdData(NamedTuple):
    kind: int
    nonnegative: bool  # only the positive part of `u` counts
    lam: float  # nominal
    members: int

    @classmethod
    def of(cls, population: Population) -> "ThresholdData":
        return cls(
            kind=_KINDS[population.threshold.kind],
            nonnegative=population.threshold.nonnegative,
            lam=float(population.lam),
            members=population.operator.members,
        )


# The code and its derivative.


@inlined
def silent_up_to(threshold: ThresholdData, lam: Vector | float) -> Vector:
    """The greatest strength at which a group with this `lam` has no code. For a vector or a number alike."""
    return lam


@inlined
def _rectified(threshold: ThresholdData, u: Reals, index: int) -> Vector:
    """One vector of the part of `u` that counts."""
    return larger(splat(u, 0.0), load(u, index)) if threshold.nonnegative else load(u, index)


@inlined
def _rectified_products(threshold: ThresholdData, out: Reals, u: Reals, other: Reals, padded: int) -> None:
    """For each neuron, the dot product over its group of `other` and the part of `u` that counts."""
    in_registers = groups_tile_vectors(threshold.members, out)
    for i in range(0, padded, vector_length(out)):
        term = _rectified(threshold, u, i) * load(other, i)
        store(out, i, group_sums(term, threshold.members) if in_registers else term)
    if not in_registers:
        sum_groups(out, padded, threshold.members)


@section
def squared_strengths(threshold: ThresholdData, out: Reals, u: Reals, padded: int) -> None:
    """For each neuron, `ρ²` of its group."""
    _rectified_products(threshold, out, u, u, padded)


@inlined
def activate(threshold: ThresholdData, a: Reals, u: Reals, group_lam: Reals, padded: int) -> None:
    """The code. Vectors in which nothing is active skip the root and the division."""
    squared_strengths(threshold, a, u, padded)
    zero = splat(a, 0.0)
    for i in range(0, padded, vector_length(a)):
        square = load(a, i)
        lam = load(group_lam, i)
        silent = silent_up_to(threshold, lam)
        code = zero
        if exceeds(square, silent * silent):
            strength = sqrt(square)
            code = _rectified(threshold, u, i)
            if threshold.kind == SOFT:
                code = code * ((strength - lam) / strength)
            code = if_greater(strength, silent, code, zero)
        store(a, i, code)


@routine
def apply_jacobian(
    threshold: ThresholdData, values: Reals, u: Reals, group_lam: Reals, padded: int, scratch: Reals
) -> None:
    """`values = J values`, for the symmetric `J = ∂a/∂u`. `scratch` has room for two rows."""
    squares = scratch
    overlaps = at(scratch, padded)
    zero = splat(u, 0.0)
    squared_strengths(threshold, squares, u, padded)
    _rectified_products(threshold, overlaps, u, values, padded)
    for i in range(0, padded, vector_length(u)):
        lam = load(group_lam, i)
        strength = sqrt(load(squares, i))
        value = load(values, i)
        if threshold.nonnegative:
            value = if_greater(load(u, i), zero, value, zero)
        if threshold.kind == SOFT:
            # The quotient first: a product of three potentials underflows on faint inputs.
            along = _rectified(threshold, u, i) * (load(overlaps, i) / load(squares, i))
            value = fma(lam / strength, along - value, value)
        store(values, i, if_greater(strength, silent_up_to(threshold, lam), value, zero))


# The penalty.


@inlined
def cost(threshold: ThresholdData, sigma: float) -> float:
    """What an active group adds to the energy."""
    return threshold.lam * sigma if threshold.kind == SOFT else 0.5 * threshold.lam**2


@inlined
def _marginal_cost(threshold: ThresholdData, sigma: float) -> float:
    return threshold.lam if threshold.kind == SOFT else 0.0


@routine
def penalty(threshold: ThresholdData, a: Reals, padded: int, scratch: Reals) -> float:
    """The sparsity term of the energy. A vector of silent groups costs one test."""
    group_squares(scratch, a, padded, threshold.members)
    summed = 0.0
    for i in range(0, padded, vector_length(a)):
        active = exceeds(load(scratch, i), splat(a, 0.0))
        while active:
            summed += cost(threshold, math.sqrt(scratch[i + lowest_bit(active)]))
            active &= active - 1
    return summed / threshold.members  # each member has counted its group


@routine
def add_penalty_gradient(threshold: ThresholdData, out: Reals, a: Reals, padded: int, scratch: Reals) -> None:
    """The derivative of `penalty` with respect to `a`, taken as 0 for a silent group."""
    group_squares(scratch, a, padded, threshold.members)
    for i in range(padded):
        if scratch[i]:
            sigma = math.sqrt(scratch[i])
            out[i] += _marginal_cost(threshold, sigma) * a[i] / sigma


# What coordinate descent needs. These hold for the thresholds that `paths.COORDINATE_DESCENT` lists.


@inlined
def rectify(threshold: ThresholdData, values: Reals, count: int) -> None:
    """Move `values` to the nearest code that the threshold can give."""
    if threshold.nonnegative:
        for i in range(count):
            values[i] = max(values[i], 0.0)


@inlined
def group_strength(threshold: ThresholdData, group: Reals) -> float:
    """`ρ` of one group."""
    square = 0.0
    for member in range(threshold.members):
        value = max(group[member], 0.0) if threshold.nonnegative else group[member]
        square += value * value
    return math.sqrt(square) if square else 0.0


@inlined
def proximal_step(threshold: ThresholdData, group: Reals, step: float) -> None:
    """Replace one group's `v` by the `a` that minimises `½‖a − v‖² + step · cost(‖a‖)`."""
    rectify(threshold, group, threshold.members)
    length = group_length(group, threshold.members)
    shrinkage = step * threshold.lam
    gain = 1 - shrinkage / length if length > shrinkage else 0.0
    for member in range(threshold.members):
        group[member] *= gain


@inlined
def cost_change(threshold: ThresholdData, old: Reals, new: Reals) -> float:
    """The cost of an active group's new code less that of its old, formed so that a tiny difference is not lost."""
    change_of_square = 0.0
    for member in range(threshold.members):
        change_of_square += (new[member] - old[member]) * (new[member] + old[member])
    both_lengths = group_length(old, threshold.members) + group_length(new, threshold.members)
    return threshold.lam * change_of_square / both_lengths


@inlined
def duality_gap(
    threshold: ThresholdData, squared_residual: float, summed_cost: float, strongest: float, overlap: float
) -> float:
    """The absolute gap. `strongest` is the greatest strength of any group's `Φr`, and `overlap` is `⟨a, Φr⟩`."""
    # The dual point is the residual, scaled down until no group's correlation passes `lam`.
    scale = threshold.lam / max(threshold.lam, strongest)
    return max(0.0, 0.5 * (1 - scale) ** 2 * squared_residual + summed_cost - scale * overlap)

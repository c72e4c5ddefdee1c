"""Everything that depends on which threshold a layer has. `model.thresholds` is the same in array code.

No other module reads `kind`, `curve` or `nonnegative`. A table is read only for the groups that are not silent.

A group's strength `ρ` is the length of the part of `u` that counts. Functions on whole rows take `group_lam`, which
holds each neuron's own `lam`; the energy uses the nominal one.
"""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation import curve
from slca_sim.backends.numba.equation.curve import NO_CURVE, CurveData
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
from slca_sim.backends.numba.runtime.structs import Doubles, Reals
from slca_sim.model.features import Equation
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import LEAST_LAM, Tabulated

SOFT, HARD, TABLE = range(3)
_KINDS = {Equation.SOFT: SOFT, Equation.HARD: HARD, Equation.CONVEX_TABLE: TABLE, Equation.OTHER_TABLE: TABLE}

NEARLY_EQUAL = 1e-5  # of two amplitudes, whose costs then differ by too little to subtract them


class ThresholdData(NamedTuple):
    kind: int
    nonnegative: bool  # only the positive part of `u` counts
    members: int
    neurons: int
    lam: Doubles  # (neurons,) nominal
    typical_lam: float
    silent_up_to: float  # the greatest strength with no code, over `lam`
    most_shrinkage: float  # of a convex threshold, over `lam`
    curve: CurveData

    @classmethod
    def of(cls, population: Population) -> "ThresholdData":
        activation = population.threshold
        operator = population.operator
        lam = np.broadcast_to(np.asarray(population.lam, np.float64), operator.groups)
        return cls(
            kind=_KINDS[activation.kind],
            nonnegative=activation.nonnegative,
            members=operator.members,
            neurons=operator.neurons,
            lam=np.repeat(lam, operator.members),
            typical_lam=float(np.median(lam[lam > 0])) if lam.min() < lam.max() else float(lam[0]),
            silent_up_to=activation.silent_up_to,
            most_shrinkage=float(activation.most_shrinkage(1.0)) if activation.convex else math.nan,
            curve=CurveData.of(activation.curve) if isinstance(activation, Tabulated) else NO_CURVE,
        )


# The code and its derivative.


@inlined
def silent_strengths(threshold: ThresholdData, group_lam: Reals, index: int) -> Vector:
    """For one vector of neurons, the greatest strength at which their group has no code."""
    return splat(group_lam, threshold.silent_up_to) * load(group_lam, index)


@inlined
def _unit(lam: float) -> float:
    """`lam` as a divisor, in float64."""
    return max(np.float64(lam), LEAST_LAM)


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
    if threshold.kind == TABLE:
        _activate_by_table(threshold, a, u, group_lam, padded)
        return
    zero = splat(a, 0.0)
    for i in range(0, padded, vector_length(a)):
        square = load(a, i)
        lam = load(group_lam, i)
        code = zero
        if exceeds(square, lam * lam):
            strength = sqrt(square)
            code = _rectified(threshold, u, i)
            if threshold.kind == SOFT:
                code = code * ((strength - lam) / strength)
            code = if_greater(strength, lam, code, zero)
        store(a, i, code)


@routine
def _activate_by_table(threshold: ThresholdData, a: Reals, u: Reals, group_lam: Reals, padded: int) -> None:
    """`a` comes with the squared strengths. Each group's gain `σ/ρ` is found once, at its first neuron."""
    zero = splat(a, 0.0)
    gain = 0.0
    group_end = 0
    for i in range(0, padded, vector_length(a)):
        square = load(a, i)
        silent = silent_strengths(threshold, group_lam, i)
        sounding = if_greater(square, silent * silent, square, zero)
        store(a, i, sounding)
        active = exceeds(sounding, zero)
        while active:
            neuron = i + lowest_bit(active)
            active &= active - 1
            if neuron >= group_end:
                group_end = neuron + threshold.members
                r = math.sqrt(np.float64(a[neuron])) / _unit(group_lam[neuron])
                gain = curve.amplitude(threshold.curve, r) / r
            a[neuron] = 0.0 if threshold.nonnegative and u[neuron] < 0 else gain * u[neuron]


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
    if threshold.kind == TABLE:
        _apply_jacobian_by_table(threshold, values, u, group_lam, padded, scratch)
        return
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
        store(values, i, if_greater(strength, lam, value, zero))


@section
def _apply_jacobian_by_table(
    threshold: ThresholdData, values: Reals, u: Reals, group_lam: Reals, padded: int, scratch: Reals
) -> None:
    """`J = (σ/ρ)(I − θθᵀ) + (dσ/dρ) θθᵀ`, for a threshold with a silent zone. `scratch` comes filled."""
    squares = scratch
    overlaps = at(scratch, padded)
    for first in range(0, padded, threshold.members):
        across = 0.0
        radial = 0.0
        if squares[first] > (threshold.silent_up_to * group_lam[first]) ** 2:
            r = math.sqrt(np.float64(squares[first])) / _unit(group_lam[first])
            across = curve.amplitude(threshold.curve, r) / r
            radial = (curve.slope(threshold.curve, r) - across) * overlaps[first] / squares[first]
        for i in range(first, min(first + threshold.members, padded)):
            counts = u[i] > 0 or not threshold.nonnegative
            values[i] = across * values[i] + radial * u[i] if counts else 0.0


@routine
def subgradient(threshold: ThresholdData, out: Reals, u: Reals, group_lam: Reals, padded: int) -> None:
    """`θ` for an active group, and for a silent one, `u` over the radius of its silent zone."""
    squared_strengths(threshold, out, u, padded)
    for i in range(0, padded, vector_length(out)):
        reach = larger(sqrt(load(out, i)), silent_strengths(threshold, group_lam, i))
        store(out, i, _rectified(threshold, u, i) / reach)


@routine
def add_lam_gradient(
    threshold: ThresholdData, out: Reals, by_code: Reals, u: Reals, group_lam: Reals, padded: int, scratch: Reals
) -> None:
    """`out += by_code · ∂a/∂lam`, neuron by neuron. `lam` moves a group's code along its `θ`."""
    if threshold.kind == HARD:
        return
    squares = scratch
    squared_strengths(threshold, squares, u, padded)
    if threshold.kind == SOFT:
        for i in range(0, padded, vector_length(u)):
            strength = sqrt(load(squares, i))
            share = load(by_code, i) * (_rectified(threshold, u, i) / strength)
            store(out, i, load(out, i) - if_greater(strength, load(group_lam, i), share, splat(u, 0.0)))
        return
    for first in range(0, padded, threshold.members):
        if squares[first] > (threshold.silent_up_to * group_lam[first]) ** 2:
            strength = math.sqrt(np.float64(squares[first]))
            gain = curve.intercept(threshold.curve, strength / _unit(group_lam[first])) / strength
            for i in range(first, min(first + threshold.members, padded)):
                if u[i] > 0 or not threshold.nonnegative:
                    out[i] += gain * u[i] * by_code[i]


# The penalty.


@inlined
def cost(threshold: ThresholdData, sigma: float, lam: float) -> float:
    """What an active group adds to the energy."""
    if threshold.kind == TABLE:
        return _unit(lam) ** 2 * curve.cost(threshold.curve, sigma / _unit(lam))
    return lam * sigma if threshold.kind == SOFT else 0.5 * lam**2


@inlined
def _marginal_cost(threshold: ThresholdData, sigma: float, lam: float) -> float:
    if threshold.kind == TABLE:
        return _unit(lam) * curve.marginal_cost(threshold.curve, sigma / _unit(lam))
    return lam if threshold.kind == SOFT else 0.0


@routine
def penalty(threshold: ThresholdData, a: Reals, padded: int, scratch: Reals) -> float:
    """The sparsity term of the energy. A vector of silent groups costs one test."""
    group_squares(scratch, a, padded, threshold.members)
    summed = 0.0
    group_end = 0
    for i in range(0, padded, vector_length(a)):
        active = exceeds(load(scratch, i), splat(a, 0.0))
        while active:
            neuron = i + lowest_bit(active)
            active &= active - 1
            if group_end <= neuron < threshold.neurons:
                group_end = neuron + threshold.members
                summed += cost(threshold, math.sqrt(scratch[neuron]), threshold.lam[neuron])
    return summed


@routine
def add_penalty_gradient(threshold: ThresholdData, out: Reals, a: Reals, padded: int, scratch: Reals) -> None:
    """The derivative of `penalty` with respect to `a`, taken as 0 for a silent group."""
    group_squares(scratch, a, padded, threshold.members)
    for i in range(threshold.neurons):
        if scratch[i]:
            sigma = math.sqrt(scratch[i])
            out[i] += _marginal_cost(threshold, sigma, threshold.lam[i]) * a[i] / sigma


# What coordinate descent needs. These hold for the thresholds that `paths.COORDINATE_DESCENT` lists.


@inlined
def rectify(threshold: ThresholdData, values: Reals, count: int) -> None:
    """Move `values` to the nearest code that the threshold can give."""
    if threshold.nonnegative:
        for i in range(count):
            values[i] = max(values[i], 0.0)


@inlined
def counted_part(threshold: ThresholdData, value: float) -> float:
    """`rectify` for one number."""
    return max(value, 0.0) if threshold.nonnegative else value


@inlined
def _group_strength(threshold: ThresholdData, group: Reals) -> float:
    """`ρ` of one group."""
    square = 0.0
    for member in range(threshold.members):
        value = max(group[member], 0.0) if threshold.nonnegative else group[member]
        square += value * value
    return math.sqrt(square) if square else 0.0


@inlined
def proximal_step(threshold: ThresholdData, group: Reals, lam: float, step: float) -> None:
    """Replace one group's `v` by the `a` that minimises `½‖a − v‖² + step · cost(‖a‖)`."""
    rectify(threshold, group, threshold.members)
    gain = proximal_gain(threshold, group_length(group, threshold.members), lam, step)
    for member in range(threshold.members):
        group[member] *= gain


@inlined
def proximal_gain(threshold: ThresholdData, length: float, lam: float, step: float) -> float:
    """What `proximal_step` multiplies a rectified group of this length by."""
    if not length > step * lam * threshold.silent_up_to:
        return 0.0
    if threshold.kind == SOFT:
        return 1 - step * lam / length
    r = length * (1 / _unit(lam))
    return curve.proximal(threshold.curve, r, step) * (1 / r)


@inlined
def directions(threshold: ThresholdData, out: Reals, u: Reals, padded: int) -> None:
    """`θ` of every group, or zeros where it has no strength."""
    squared_strengths(threshold, out, u, padded)
    zero = splat(out, 0.0)
    for i in range(0, padded, vector_length(out)):
        square = load(out, i)
        store(out, i, if_greater(square, zero, _rectified(threshold, u, i) / sqrt(square), zero))


@inlined
def cost_change(threshold: ThresholdData, old: Reals, new: Reals, lam: float) -> float:
    """The cost of an active group's new code less that of its old, formed so that a tiny difference is not lost."""
    change_of_square = 0.0
    for member in range(threshold.members):
        change_of_square += (new[member] - old[member]) * (new[member] + old[member])
    old_sigma = group_length(old, threshold.members)
    new_sigma = group_length(new, threshold.members)
    change = change_of_square / (old_sigma + new_sigma)
    if new_sigma > threshold.curve.most_amplitude * _unit(lam):
        return math.inf
    if threshold.kind == SOFT or abs(change) < NEARLY_EQUAL * old_sigma:
        return change * _marginal_cost(threshold, (old_sigma + new_sigma) / 2, lam)
    return cost(threshold, new_sigma, lam) - cost(threshold, old_sigma, lam)


@inlined
def relative_strength(threshold: ThresholdData, group: Reals, lam: float) -> float:
    """`ρ / lam` of one group."""
    return _group_strength(threshold, group) / _unit(lam)


@inlined
def has_conjugate(threshold: ThresholdData) -> bool:
    """Whether `conjugate` is ever above 0."""
    return threshold.kind == TABLE


@inlined
def conjugate(threshold: ThresholdData, r: float, lam: float) -> float:
    """`max(ρσ − cost)` of one group, for an `r = ρ / lam` up to `most_shrinkage`."""
    if not has_conjugate(threshold) or r <= threshold.silent_up_to:
        return 0.0
    return _unit(lam) ** 2 * curve.conjugate(threshold.curve, r)

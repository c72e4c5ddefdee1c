"""Which groups are in the working set: a forecast before a block, and after it a proof that the others were silent."""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import silent_strengths, squared_strengths
from slca_sim.backends.numba.linalg.groups import Selection, group_squares, select
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, dot, list_nonzero
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import (
    at,
    exceeds,
    fma,
    if_greater,
    larger,
    largest,
    load,
    splat,
    store,
    total,
    vector_length,
)
from slca_sim.backends.numba.runtime.structs import Ints, Reals
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.workspace import History, Whole, state_width

FORECAST_MARGIN = 0.05  # groups forecast to come within this share of their threshold join the set
NEARLY_LONGEST = 0.999  # of the largest squared length

# The proof's room for rounding.
THRESHOLD_ROUNDINGS = 8  # in a group's strength
STATE_ROUNDINGS = 16  # in the set's state, beside one for each evaluation
DEVIATION_SAFETY = 1.001


class Deviation(NamedTuple):
    """How far a block's stages lie from the straight line `u⁰ + s·(u_end − u⁰)` between its ends."""

    bound: float  # group i is never further from it than this times ‖Φ_i‖₂
    least_fraction: float  # the range of `s`
    greatest_fraction: float


@section
def forecast_set(layer: LayerData, rule: Rule, whole: Whole, ahead: float) -> None:
    """Start a set with the groups that near their threshold on the way from `u` to `u + ahead·velocity`."""
    clear(whole.in_set, layer.padded)
    _enlist(layer, whole, whole.velocity, (0.0, ahead), share=1 - FORECAST_MARGIN, deviation=0.0)
    if rule.adaptive:
        _enlist_longest(layer, whole, ahead)


@section
def enlist_unproven(layer: LayerData, rule: Rule, whole: Whole, u_end: Reals, deviation: Deviation) -> bool:
    """Add the groups that are not proved to have stayed silent in the block. Returns whether there was any."""
    add_scaled(whole.change, u_end, -1.0, whole.u, layer.padded)
    ends = (deviation.least_fraction, deviation.greatest_fraction)
    share = 1 - THRESHOLD_ROUNDINGS * rule.epsilon
    return _enlist(layer, whole, whole.change, ends, share, DEVIATION_SAFETY * deviation.bound)


@routine
def list_set(whole: Whole, first_neurons: Ints, neurons: int, members: int) -> Selection:
    groups = list_nonzero(first_neurons, whole.in_set, neurons) // members
    for group in range(groups):
        first_neurons[group] = first_neurons[group * members]
    return select(first_neurons, groups, members, whole.u)


@routine
def measure_deviation(history: History, size: int, evaluations: int, epsilon: float) -> Deviation:
    """Bound every group's way through the block, from the set's own states alone.

    With `s = g / g_end` and `e = m − s·m_end`, each stage has `u = (1 − s) u⁰ + s·u_end − W e`. The set's own `u`
    then gives `ΦΦᵀe`, and so `‖Φᵀe‖`, which times `‖Φ_i‖₂` bounds the deviation of every group outside it.
    """
    width = state_width(size, history.states)
    first = history.states
    last = at(history.states, evaluations * width)
    largest_square = 0.0
    m_squares = splat(first, 0.0)
    least = 0.0
    greatest = 1.0
    for evaluation in range(1, evaluations):
        state = at(history.states, evaluation * width)
        fraction = state[2 * size] / last[2 * size]
        back = splat(state, -fraction)
        image_squares = splat(state, 0.0)
        for i in range(0, size, vector_length(state)):
            m_deviation = fma(back, load(last, size + i), load(state, size + i))
            u_deviation = fma(back, load(last, i) - load(first, i), load(state, i) - load(first, i))
            image_squares = fma(m_deviation, m_deviation - u_deviation, image_squares)
            m_squares = fma(m_deviation, m_deviation, m_squares)
        largest_square = max(largest_square, total(image_squares))
        least = min(least, fraction)
        greatest = max(greatest, fraction)
    rounding = (STATE_ROUNDINGS + evaluations) * epsilon * math.sqrt(dot(first, first, size) + dot(last, last, size))
    bound = math.sqrt(largest_square + rounding * math.sqrt(total(m_squares)))
    return Deviation(bound=bound, least_fraction=least, greatest_fraction=greatest)


@routine
def _enlist(
    layer: LayerData, whole: Whole, direction: Reals, ends: tuple[float, float], share: float, deviation: float
) -> bool:
    """Add the groups that come within `deviation·‖Φ_i‖` of `share` of their threshold. Returns whether any was new.

    It looks only at the two `ends` of the line `u + s·direction`: a norm is convex, so they speak for all between.
    """
    squares = whole.squares
    zero = splat(squares, 0.0)
    one = splat(squares, 1.0)
    added = 0
    for fraction in ends:
        point = whole.u
        if fraction:
            point = whole.scratch
            add_scaled(point, whole.u, fraction, direction, layer.padded)
        squared_strengths(layer.threshold, squares, point, layer.padded)
        for i in range(0, layer.padded, vector_length(squares)):
            silent = splat(squares, share) * silent_strengths(layer.threshold, layer.group_lam, i)
            safe = fma(splat(squares, -deviation), load(layer.group_norms, i), silent)
            safe_square = if_greater(safe, zero, safe * safe, zero - one)
            # Written so that NaN enlists.
            in_set = if_greater(safe_square, load(squares, i), load(whole.in_set, i), one)
            added |= exceeds(in_set, load(whole.in_set, i))
            store(whole.in_set, i, in_set)
    return added != 0


@routine
def _enlist_longest(layer: LayerData, whole: Whole, ahead: float) -> None:
    """The group that will be longest sets the scale of the error, so it is stepped even if it is silent."""
    squares = whole.squares
    add_scaled(whole.scratch, whole.u, ahead, whole.velocity, layer.padded)
    group_squares(squares, whole.scratch, layer.padded, layer.members)
    most = splat(squares, 0.0)
    for i in range(0, layer.padded, vector_length(squares)):
        most = larger(load(squares, i), most)
    long_enough = splat(squares, NEARLY_LONGEST * largest(most))
    for i in range(0, layer.padded, vector_length(squares)):
        store(whole.in_set, i, if_greater(load(squares, i), long_enough, splat(squares, 1.0), load(whole.in_set, i)))

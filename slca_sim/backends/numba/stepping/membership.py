"""Which groups are in the working set: a forecast before a block, and after it a proof that the others were silent."""

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import silent_strengths, squared_strengths
from slca_sim.backends.numba.linalg.groups import Selection, group_squares, select
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, list_nonzero
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import (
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
from slca_sim.backends.numba.stepping.deviation import Deviation
from slca_sim.backends.numba.stepping.jitter import forecast_jitter
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.workspace import CORNERS, Whole

FORECAST_MARGIN = 0.012  # groups forecast to come within this share of their threshold join the set
FORECAST_SHARE = 0.9  # of the way that a neuron would drift, since inhibition holds most of them back
NEARLY_LONGEST = 0.999  # of the largest squared length

# The proof's room for rounding.
THRESHOLD_ROUNDINGS = 8  # in a group's strength
DEVIATION_SAFETY = 1.001


@section
def forecast_set(layer: LayerData, rule: Rule, whole: Whole, ahead: float, fastest: float) -> float:
    """Start a set with the groups that are expected to near their threshold. Returns how many neurons are active now.

    `ahead` is what `g` will reach at the `fastest` rate.
    """
    _forecast_drift(layer, whole, ahead, fastest)
    _place_corner(layer, whole, 0, whole.drift, 0.0)
    _place_corner(layer, whole, 1, whole.drift, FORECAST_SHARE)
    clear(whole.in_set, layer.padded)
    _enlist(layer, whole, 2, 1 - FORECAST_MARGIN, forecast_jitter(rule.noise, layer.members, ahead), whole.ones)
    if rule.adaptive:
        _enlist_longest(layer, whole)
    return _count_active(layer, row(whole.corners, 0))


@section
def enlist_unproven(layer: LayerData, rule: Rule, whole: Whole, deviation: Deviation) -> bool:
    """Add the groups that are not proved to have stayed silent in the block. Returns whether there was any."""
    triangle = deviation.triangle
    _place_corner(layer, whole, 0, whole.drift, triangle.least_drift)
    _place_corner(layer, whole, 1, whole.drift, triangle.most_drift)
    _place_corner(layer, whole, 2, whole.change, triangle.most_change)
    share = 1 - THRESHOLD_ROUNDINGS * rule.epsilon
    return _enlist(layer, whole, CORNERS, share, DEVIATION_SAFETY * deviation.scale, deviation.bounds)


@routine
def list_set(whole: Whole, first_neurons: Ints, neurons: int, members: int) -> Selection:
    groups = list_nonzero(first_neurons, whole.in_set, neurons) // members
    for group in range(groups):
        first_neurons[group] = first_neurons[group * members]
    return select(first_neurons, groups, members, whole.u)


@routine
def _forecast_drift(layer: LayerData, whole: Whole, ahead: float, fastest: float) -> None:
    """A slower neuron's `g` is guessed by a fraction that is right for short blocks and for long ones."""
    scale = splat(whole.u, ahead / fastest)
    remaining = splat(whole.u, 1 - ahead)
    for i in range(0, layer.padded, vector_length(whole.u)):
        gone = scale * load(layer.rates, i)
        store(whole.drift, i, load(whole.velocity, i) * (gone / (gone + remaining)))


@routine
def _place_corner(layer: LayerData, whole: Whole, corner: int, direction: Reals, multiple: float) -> None:
    """Note the squared strengths at `u + multiple·direction`."""
    point = whole.u
    if multiple:
        point = whole.scratch
        add_scaled(point, whole.u, multiple, direction, layer.padded)
    squared_strengths(layer.threshold, row(whole.corners, corner), point, layer.padded)


@routine
def _enlist(layer: LayerData, whole: Whole, corners: int, share: float, scale: float, bounds: Reals) -> bool:
    """Add the groups that come within `scale·bounds` of `share` of their threshold at one of the first `corners`.

    All the neurons of a group must have the same bound. Returns whether any group was new.
    """
    zero = splat(bounds, 0.0)
    one = splat(bounds, 1.0)
    added = 0
    for i in range(0, layer.padded, vector_length(bounds)):
        silent = splat(bounds, share) * silent_strengths(layer.threshold, layer.group_lam, i)
        safe = fma(splat(bounds, -scale), load(bounds, i), silent)
        safe_square = if_greater(safe, zero, safe * safe, zero - one)
        in_set = load(whole.in_set, i)
        for corner in range(corners):
            # Written so that NaN enlists.
            in_set = if_greater(safe_square, load(row(whole.corners, corner), i), in_set, one)
        added |= exceeds(in_set, load(whole.in_set, i))
        store(whole.in_set, i, in_set)
    return added != 0


@routine
def _count_active(layer: LayerData, squares: Reals) -> float:
    zero = splat(squares, 0.0)
    counts = zero
    for i in range(0, layer.padded, vector_length(squares)):
        silent = silent_strengths(layer.threshold, layer.group_lam, i)
        counts = counts + if_greater(load(squares, i), silent * silent, splat(squares, 1.0), zero)
    return total(counts)


@routine
def _enlist_longest(layer: LayerData, whole: Whole) -> None:
    """The group that will be longest sets the scale of the error, so it is stepped even if it is silent."""
    squares = whole.squares
    add_scaled(whole.scratch, whole.u, 1.0, whole.drift, layer.padded)
    group_squares(squares, whole.scratch, layer.padded, layer.members)
    most = splat(squares, 0.0)
    for i in range(0, layer.padded, vector_length(squares)):
        most = larger(load(squares, i), most)
    long_enough = splat(squares, NEARLY_LONGEST * largest(most))
    for i in range(0, layer.padded, vector_length(squares)):
        store(whole.in_set, i, if_greater(load(squares, i), long_enough, splat(squares, 1.0), load(whole.in_set, i)))

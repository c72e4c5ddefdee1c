"""Where the groups outside a working set have been during a block, at every stage of every step.

Each was at `u⁰ + g·f⁰ − W m`, as `block` explains. The drift `d = g_end·f⁰` and the change `c = u_end − u⁰` are known
for every neuron, and so is `W m_end`. With the progress `s = g / g_end`, and any share `q`,

    u = u⁰ + (s − q)·d + q·c − W e        where        e = m − q·m_end.

The share that leaves the least `e` is taken. All but the last term then lie in a triangle, and since a norm is convex,
its corners speak for all of it. What remains is to bound the small deviation `W e`.
"""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.groups import Selection, group_squares, neuron_in
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, dot
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import (
    Vector,
    at,
    fma,
    larger,
    load,
    splat,
    sqrt,
    store,
    total,
    vector_length,
)
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.backends.numba.stepping.couplings import bound_inhibition
from slca_sim.backends.numba.stepping.jitter import add_to_set, widen_bounds
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.workspace import (
    END_STATE,
    Compact,
    History,
    Results,
    Whole,
    Workspace,
    filter_width,
    state_width,
)

STATE_ROUNDINGS = 16  # in the set's state, beside one for each evaluation
ROWS_AT_ONCE = 8  # of `W`, whose magnitudes are added in one pass


class Triangle(NamedTuple):
    """Its corners are `u⁰` plus each of these multiples."""

    least_drift: float
    most_drift: float
    most_change: float


class Deviation(NamedTuple):
    """No stage of a group outside the set was further from the triangle than `scale` times its entry in `bounds`."""

    triangle: Triangle
    scale: float
    bounds: Reals
    typical: float  # of those distances, apart from any jitter


@routine
def measure_deviation(
    layer: LayerData, rule: Rule, work: Workspace, chosen: Selection, evaluations: int, terms: int
) -> Deviation:
    """For a block that has been caught up with, in which `terms` neurons were active. It also fills `change`."""
    history = work.history
    whole = work.whole
    add_scaled(whole.change, row(work.results.rows, END_STATE), -1.0, whole.u, layer.padded)
    if rule.noise:
        _remove_jitter(layer, work, chosen, evaluations)
    triangle = _fit_triangle(history, chosen.padded, evaluations)
    if history.filters.terms == 1 and not work.own_weights:
        scale = _longest_image(history, work.compact, chosen.padded, evaluations, rule.epsilon)
        bounds = layer.group_norms
        typical = scale * bounds[chosen.first_neurons[0]]
    else:
        scale = 1.0
        bounds = whole.bounds
        typical = _bound_each_group(layer, work, chosen, evaluations, terms)
    if rule.noise:
        widen_bounds(work.jitter, whole.bounds, scale, bounds, layer.padded)
        return Deviation(triangle=triangle, scale=1.0, bounds=whole.bounds, typical=typical)
    return Deviation(triangle=triangle, scale=scale, bounds=bounds, typical=typical)


@routine
def _remove_jitter(layer: LayerData, work: Workspace, chosen: Selection, steps: int) -> None:
    """From the change and from the set's history, which then follow the relation above."""
    jitter = work.jitter
    add_scaled(work.whole.change, work.whole.change, -1.0, row(jitter.steps, steps), layer.padded)
    width = state_width(work.history, chosen.padded)
    for step in range(1, steps + 1):
        add_to_set(jitter, at(work.history.states, step * width), -1.0, row(jitter.steps, step), chosen)


@routine
def _fit_triangle(history: History, size: int, evaluations: int) -> Triangle:
    """Leave each evaluation's `s` and `q` in the history. With several filters, the first decides them."""
    width = state_width(history, size)
    m_end = at(history.states, evaluations * width + size)
    least = 0.0
    greatest = 1.0
    for evaluation in range(1, evaluations):
        progress = history.states[evaluation * width + 2 * size] / m_end[size]
        history.progress[evaluation] = progress
        least = min(least, progress)
        greatest = max(greatest, progress)
    square = dot(m_end, m_end, size)
    most_drift = 0.0
    for evaluation in range(1, evaluations):
        progress = history.progress[evaluation]
        share = dot(at(history.states, evaluation * width + size), m_end, size) / square
        # Written so that `0 / 0` gives the straight line between the block's ends.
        share = max(0.0, share if share < progress else progress)
        history.shares[evaluation] = share
        if share < progress:
            most_drift = max(most_drift, (progress - share) * greatest / (greatest - share))
    return Triangle(least_drift=least, most_drift=most_drift, most_change=greatest)


@routine
def _longest_image(history: History, compact: Compact, size: int, evaluations: int, epsilon: float) -> float:
    """The greatest `‖Φᵀe‖`, which times `‖Φ_i‖₂` bounds the deviation of group `i` if `W = ΦΦᵀ − I`.

    It needs no product, since the set's own `u` gives `W e` there, and `‖Φᵀe‖² = e·(e + W e)`.
    """
    width = state_width(history, size)
    first = history.states
    last = at(history.states, evaluations * width)
    largest_square = 0.0
    e_squares = splat(first, 0.0)
    for evaluation in range(1, evaluations):
        state = at(history.states, evaluation * width)
        share = history.shares[evaluation]
        back = splat(state, -share)
        back_drift = splat(state, share * last[2 * size] - state[2 * size])
        image_squares = splat(state, 0.0)
        for i in range(0, size, vector_length(state)):
            e = fma(back, load(last, size + i), load(state, size + i))
            u_deviation = fma(back, load(last, i) - load(first, i), load(state, i) - load(first, i))
            u_deviation = fma(back_drift, load(compact.velocity, i), u_deviation)
            image_squares = fma(e, e - u_deviation, image_squares)
            e_squares = fma(e, e, e_squares)
        largest_square = max(largest_square, total(image_squares))
    squares = dot(first, first, size) + dot(last, last, size) + dot(compact.drive, compact.drive, size)
    rounding = (STATE_ROUNDINGS + evaluations) * epsilon * math.sqrt(squares)
    return math.sqrt(largest_square + rounding * math.sqrt(total(e_squares)))


@routine
def _bound_each_group(layer: LayerData, work: Workspace, chosen: Selection, evaluations: int, terms: int) -> float:
    """Fill `bounds` from `|W e| ≤ |W| |e|`, which holds for any weights and rates. Returns their mean.

    A neuron with its own rate also strays by `(g − s·g_end)·f⁰`.
    """
    whole = work.whole
    results = work.results
    size = chosen.padded
    envelope = work.history.envelope
    _trace_envelope(work.history, size, evaluations)
    for i in range(0, layer.padded, vector_length(envelope)):
        store(whole.bounds, i, load(envelope, size) * _magnitude(whole.velocity, i))
    image_length = 0.0
    clear(whole.scratch, layer.padded)
    if work.couplings.present:
        bound_inhibition(layer, work.couplings, whole.scratch, envelope, chosen)
    elif layer.has_weights:
        _add_magnitudes(whole.bounds, envelope, layer.minus_weights.values, results, terms, layer.padded)
    else:
        for term in range(terms):
            image_length += envelope[results.term_slots[term]] * layer.group_norms[results.term_neurons[term]]
    group_squares(whole.squares, whole.bounds, layer.padded, layer.members)
    summed = splat(envelope, 0.0)
    for i in range(0, layer.padded, vector_length(envelope)):
        bound = sqrt(load(whole.squares, i)) + load(whole.scratch, i)
        bound = fma(splat(envelope, image_length), load(layer.group_norms, i), bound)
        store(whole.bounds, i, bound)
        summed = summed + bound
    return total(summed) / layer.neurons


@routine
def _trace_envelope(history: History, size: int, evaluations: int) -> None:
    """The greatest `|e|` of each slot, and then the greatest `|g − s·g_end|`, at any stage and rate.

    A series is at most the sum of its coefficients' magnitudes, since no `|T_k|` passes 1.
    """
    width = state_width(history, size)
    envelope = history.envelope
    stride = filter_width(size, envelope)
    last = at(history.states, evaluations * width + size)
    zero = splat(envelope, 0.0)
    clear(envelope, stride)
    for evaluation in range(1, evaluations):
        state = at(history.states, evaluation * width + size)
        for i in range(0, stride, vector_length(envelope)):
            back = splat(envelope, -(history.shares[evaluation] if i < size else history.progress[evaluation]))
            summed = zero
            for k in range(history.filters.terms):
                e = fma(back, load(last, k * stride + i), load(state, k * stride + i))
                summed = summed + larger(zero - e, e)
            store(envelope, i, larger(load(envelope, i), summed))


@inlined
def _magnitude(values: Reals, index: int) -> Vector:
    return larger(splat(values, 0.0) - load(values, index), load(values, index))


@routine
def _add_magnitudes(out: Reals, envelope: Reals, weights: Reals, results: Results, terms: int, padded: int) -> None:
    """Add `|W|` times the envelope, over the rows that catching up has listed.

    Each pass takes a few rows, which keeps several streams from memory going and saves on stores.
    """
    for first in range(0, terms, ROWS_AT_ONCE):
        for i in range(0, padded, 2 * vector_length(out)):
            following = i + vector_length(out)
            left = load(out, i)
            right = load(out, following)
            for term in range(first, min(first + ROWS_AT_ONCE, terms)):
                greatest = splat(out, envelope[results.term_slots[term]])
                own_row = at(weights, results.term_rows[term])
                left = fma(greatest, _magnitude(own_row, i), left)
                right = fma(greatest, _magnitude(own_row, following), right)
            store(out, i, left)
            if following < padded:
                store(out, following, right)


@routine
def measure_couplings(layer: LayerData, whole: Whole, chosen: Selection) -> None:
    """Fill `bounds` with the Frobenius norm of the weights from the set to each group."""
    squares = whole.scratch
    clear(squares, layer.padded)
    for slot in range(chosen.neurons):
        weights = row(layer.minus_weights, neuron_in(chosen, slot))
        for i in range(0, layer.padded, vector_length(squares)):
            store(squares, i, fma(load(weights, i), load(weights, i), load(squares, i)))
    for i in range(0, layer.padded, vector_length(squares)):
        store(squares, i, sqrt(load(squares, i)))
    group_squares(whole.bounds, squares, layer.padded, layer.members)
    for i in range(0, layer.padded, vector_length(squares)):
        store(whole.bounds, i, sqrt(load(whole.bounds, i)))

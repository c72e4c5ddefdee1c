"""From a block's compact states to the whole layer, by `u = u⁰ + g·f⁰ − W m`.

This is the only pass over long rows of `W`. It is bound by reading them, so the block's end and several save times
share one product.
"""

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.groups import Selection, neuron_in, scatter
from slca_sim.backends.numba.linalg.matrix import Matrix, part, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, list_nonzero, weigh
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import at, fma, load, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.backends.numba.stepping.filters import sum_series
from slca_sim.backends.numba.stepping.jitter import add_jitter_within
from slca_sim.backends.numba.stepping.job import Saves
from slca_sim.backends.numba.stepping.rule import Rule, interpolation_weights
from slca_sim.backends.numba.stepping.stages import Slopes, combine
from slca_sim.backends.numba.stepping.workspace import (
    END_STATE,
    END_TARGET,
    SAVES_AT_ONCE,
    Workspace,
    filter_width,
    save_row,
    state_width,
)


@routine
def subtract_inhibition(
    layer: LayerData, work: Workspace, coefficients: Matrix, out: Matrix, count: int, terms: int
) -> None:
    """Add `−W` times `count` rows of coefficients to those of `out`. The results list the terms that are not zero."""
    results = work.results
    matrix = layer.minus_weights if layer.has_weights else layer.minus_atoms
    for term in range(terms):
        results.term_rows[term] = matrix.rows[results.term_neurons[term]]
    active_rows = Matrix(matrix.values, results.term_rows)
    if layer.has_weights:
        product(out, coefficients, results.term_slots, active_rows, count, terms, layer.padded)
    elif terms:
        # −W = I − ΦΦᵀ
        taps = layer.geometry.taps
        clear(results.images.values, count * layer.geometry.padded_taps)
        product(results.images, coefficients, results.term_slots, active_rows, count, terms, taps)
        if layer.masked:
            for index in range(count):
                image = row(results.images, index)
                weigh(image, image, work.masking.mask, layer.geometry.padded_taps)
        product(out, results.images, layer.every_column, layer.transposed_atoms, count, taps, layer.padded)
        for index in range(count):
            for term in range(terms):
                row(out, index)[results.term_neurons[term]] += row(coefficients, index)[results.term_slots[term]]


@section
def catch_up(layer: LayerData, rule: Rule, work: Workspace, chosen: Selection, evaluations: int, saves: int) -> int:
    """Fill in the results for the block's end, and finish the `saves` that were begun. Returns the count of terms."""
    results = work.results
    size = chosen.padded
    last = at(work.history.states, evaluations * state_width(work.history, size))
    terms = list_nonzero(results.term_slots, work.compact.admission_level, chosen.neurons)
    for term in range(terms):
        results.term_neurons[term] = neuron_in(chosen, results.term_slots[term])

    _begin_state(work, END_STATE, at(last, size), layer.padded, size)
    if rule.noise:
        u_end = row(results.rows, END_STATE)
        add_scaled(u_end, u_end, 1.0, row(work.jitter.steps, evaluations), layer.padded)
    _measure_drift(work, at(last, size), layer.padded, size)
    copy(row(results.rows, END_TARGET), work.whole.drive, layer.padded)
    activate(layer.threshold, row(results.coefficients, END_TARGET), last, work.compact.group_lam, size)
    subtract_inhibition(layer, work, results.coefficients, results.rows, save_row(work.history, saves), terms)
    _finish_states(work, END_STATE, 1 + saves, layer.padded)
    scatter(row(results.rows, END_STATE), last, chosen)
    return terms


@section
def finish_saves(layer: LayerData, work: Workspace, saves: int, terms: int) -> None:
    """Finish the `saves` that were begun after the block was caught up with."""
    results = work.results
    first = save_row(work.history, 0)
    rows = saves * work.history.filters.terms
    subtract_inhibition(layer, work, part(results.coefficients, first, 0), part(results.rows, first, 0), rows, terms)
    _finish_states(work, first, saves, layer.padded)


@routine
def begin_saves(layer: LayerData, rule: Rule, saves: Saves, work: Workspace, size: int, steps: int, first: int) -> int:
    """Begin the saves from `first` on that fall inside the block, as many as the results hold; return how many.

    Their filters are interpolated.
    """
    history = work.history
    results = work.results
    times = history.times
    width = state_width(history, size)
    step = 0
    count = 0
    while count < SAVES_AT_ONCE and first + count < saves.length:
        t = saves.times[first + count]
        if t >= times[steps]:
            break
        while t >= times[step + 1]:
            step += 1
        interpolation_weights(rule, results.weights, (t - times[step]) / (times[step + 1] - times[step]))
        m_start = step * rule.stages * width + size
        slopes = Slopes(first=at(history.slopes, m_start), stride=width, terms=rule.stages + 1)
        filtered = history.error  # free between blocks
        combine(filtered, at(history.states, m_start), history.lengths[step], results.weights, slopes, width - size)
        _begin_state(work, save_row(history, count), filtered, layer.padded, size)
        if rule.noise:
            out = row(results.rows, save_row(history, count))
            add_jitter_within(layer, work.jitter, out, step, history.lengths[step], results.weights)
        count += 1
    return count


@routine
def _begin_state(work: Workspace, first: int, filtered: Reals, padded: int, size: int) -> None:
    """Give each filter `g·f⁰` as its row, and `m` as its coefficients. The first also gets `u⁰`."""
    whole = work.whole
    for k in range(work.history.filters.terms):
        m = at(filtered, k * filter_width(size, filtered))
        copy(row(work.results.coefficients, first + k), m, size)
        out = row(work.results.rows, first + k)
        g = load(m, size)
        for i in range(0, padded, vector_length(out)):
            start = splat(out, 0.0) if k else load(whole.u, i)
            store(out, i, fma(g, load(whole.velocity, i), start))


@routine
def _finish_states(work: Workspace, first: int, count: int, padded: int) -> None:
    filters = work.history.filters
    if filters.terms > 1:
        for index in range(count):
            sum_series(filters, part(work.results.rows, first + index * filters.terms, 0), padded)


@routine
def _measure_drift(work: Workspace, filtered: Reals, padded: int, size: int) -> None:
    """`g·f⁰`, with each neuron's own `g`."""
    whole = work.whole
    filters = work.history.filters
    for i in range(0, padded, vector_length(filtered)):
        g = load(filtered, size)
        for k in range(1, filters.terms):
            g = fma(load(row(filters.polynomials, k), i), load(filtered, k * filter_width(size, filtered) + size), g)
        store(whole.drift, i, g * load(whole.velocity, i))

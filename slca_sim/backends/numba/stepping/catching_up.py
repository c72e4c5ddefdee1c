"""From a block's compact states to the whole layer, by `u = u⁰ + g·f⁰ − W m`.

This is the only pass over long rows of `W`. It is bound by reading them, so the block's end and several save times
share one product.
"""

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.groups import Selection, neuron_in, scatter
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, list_nonzero, weigh
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.stepping.job import Saves
from slca_sim.backends.numba.stepping.rule import Rule, interpolation_weights
from slca_sim.backends.numba.stepping.stages import Slopes, combine
from slca_sim.backends.numba.stepping.workspace import (
    END_STATE,
    END_TARGET,
    FIRST_SAVE,
    RESULT_ROWS,
    Workspace,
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
def catch_up(layer: LayerData, work: Workspace, chosen: Selection, evaluations: int, saves: int) -> int:
    """Fill in the results for the block's end, and finish the `saves` that were begun. Returns the count of terms."""
    results = work.results
    size = chosen.padded
    last = at(work.history.states, evaluations * state_width(size, work.whole.u))
    terms = list_nonzero(results.term_slots, work.compact.admission_level, chosen.neurons)
    for term in range(terms):
        results.term_neurons[term] = neuron_in(chosen, results.term_slots[term])

    add_scaled(row(results.rows, END_STATE), work.whole.u, last[2 * size], work.whole.velocity, layer.padded)
    copy(row(results.coefficients, END_STATE), at(last, size), size)
    copy(row(results.rows, END_TARGET), work.whole.drive, layer.padded)
    activate(layer.threshold, row(results.coefficients, END_TARGET), last, work.compact.group_lam, size)
    subtract_inhibition(layer, work, results.coefficients, results.rows, FIRST_SAVE + saves, terms)
    scatter(row(results.rows, END_STATE), last, chosen)
    return terms


@routine
def begin_saves(rule: Rule, saves: Saves, work: Workspace, padded: int, size: int, steps: int, first: int) -> int:
    """Begin the saves from `first` on that fall inside the block, as many as the results hold; return how many.

    Each gets `u⁰ + g·f⁰` as its row and `m` as its coefficients, both interpolated.
    """
    history = work.history
    results = work.results
    times = history.times
    width = state_width(size, history.states)
    step = 0
    count = 0
    while FIRST_SAVE + count < RESULT_ROWS and first + count < saves.length:
        t = saves.times[first + count]
        if t >= times[steps]:
            break
        while t >= times[step + 1]:
            step += 1
        interpolation_weights(rule, results.weights, (t - times[step]) / (times[step + 1] - times[step]))
        m_start = step * rule.stages * width + size
        slopes = Slopes(first=at(history.slopes, m_start), stride=width, terms=rule.stages + 1)
        m_and_g = row(results.coefficients, FIRST_SAVE + count)
        combine(m_and_g, at(history.states, m_start), history.lengths[step], results.weights, slopes, width - size)
        add_scaled(row(results.rows, FIRST_SAVE + count), work.whole.u, m_and_g[size], work.whole.velocity, padded)
        count += 1
    return count

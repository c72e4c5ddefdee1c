"""The equation of a working set: the slope of its state `(u, m, g)`, which `block` explains.

It is fast because the compact rows of `W` are short and stay in the cache, and only neurons that have been active
have one. Where most of the set is active and `W` is symmetric, its lower triangle is less to read than those rows.
"""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.relaxation import relax
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.groups import Selection, gather, neuron_in
from slca_sim.backends.numba.linalg.matrix import Matrix, part, row
from slca_sim.backends.numba.linalg.product import product, row_product
from slca_sim.backends.numba.linalg.symmetric import gather_triangle, symmetric_product
from slca_sim.backends.numba.linalg.vectors import clear
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at, exceeds, load, lowest_bit, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.backends.numba.stepping.filters import Filters, couple_filters
from slca_sim.backends.numba.stepping.masking import Masking, fill_rows
from slca_sim.backends.numba.stepping.workspace import Compact, Whole, filter_width


class CompactSystem(NamedTuple):
    layer: LayerData
    chosen: Selection
    compact: Compact
    masking: Masking
    filters: Filters
    by_triangle: bool  # the set's `W` is kept as a triangle, whole from the start, and not as rows


@routine
def gather_set(system: CompactSystem, whole: Whole) -> None:
    """Copy the set's part of the layer. Nobody is admitted yet."""
    layer = system.layer
    chosen = system.chosen
    compact = system.compact
    gather(compact.drive, whole.drive, chosen)
    gather(compact.velocity, whole.velocity, chosen)
    gather(compact.group_lam, layer.group_lam, chosen)
    gather(compact.rates, layer.rates, chosen)
    clear(compact.admission_level, chosen.padded)
    compact.evaluations[0] = 0
    compact.admitted[0] = 0
    if system.by_triangle:
        gather_triangle(compact.minus_weights.values, layer.minus_weights, chosen)
    if not layer.has_weights:
        for tap in range(layer.geometry.taps):
            compact.transposed_atoms.rows[tap] = tap * chosen.padded
            column = row(compact.transposed_atoms, tap)
            gather(column, row(layer.transposed_atoms, tap), chosen)
            if layer.masked:
                for i in range(0, chosen.padded, vector_length(column)):
                    store(column, i, load(column, i) * splat(column, system.masking.mask[tap]))


@section
def evaluate_set(system: CompactSystem, count: int, state: Reals, a: Reals, slope: Reals) -> None:
    """Fill `a` and `slope` from `state`, for the one lane that a set has. `slope` holds the target on the way."""
    compact = system.compact
    filters = system.filters
    size = system.chosen.padded
    rate = splat(state, filters.middle)
    activate(system.layer.threshold, a, state, compact.group_lam, size)
    newcomers = 0
    for i in range(0, size, vector_length(state)):
        newcomers |= _newcomers(a, compact.admission_level, i)
        store(slope, i, load(compact.drive, i))
        store(slope, size + i, relax(load(a, i) - load(compact.start_code, i), load(state, size + i), rate))
    store(slope, 2 * size, relax(splat(state, 1.0), load(state, 2 * size), rate))
    if filters.terms > 1:
        couple_filters(filters, at(state, size), at(slope, size), filter_width(size, state))
    if newcomers:
        _admit(system, a)
    _subtract_inhibition(system, slope, a)
    for i in range(0, size, vector_length(state)):
        store(slope, i, relax(load(slope, i), load(state, i), load(compact.rates, i)))


@inlined
def _subtract_inhibition(system: CompactSystem, target: Reals, a: Reals) -> None:
    """The weights are read back and forth in turn, so that each pass starts on those still in the first-level cache."""
    compact = system.compact
    size = system.chosen.padded
    compact.evaluations[0] += 1
    backwards = compact.evaluations[0] % 2 == 1
    if system.by_triangle:
        symmetric_product(target, compact.minus_weights.values, a, size, backwards)
        return
    admitted = compact.admitted[0]
    slots = compact.admitted_slots
    rows = compact.minus_weights.rows
    if backwards:
        slots = at(compact.reversed_slots, compact.capacity - admitted)
        rows = at(compact.reversed_rows, compact.capacity - admitted)
    row_product(target, a, slots, Matrix(compact.minus_weights.values, rows), admitted, size)


@inlined
def _newcomers(a: Reals, admission_level: Reals, index: int) -> int:
    """One bit for each neuron of a vector that is active and not admitted, or NaN."""
    level = load(admission_level, index)
    return exceeds(load(a, index), level) | exceeds(splat(a, 0.0) - load(a, index), level)


@routine
def _admit(system: CompactSystem, a: Reals) -> None:
    """Give the neurons that are active for the first time their compact rows of `−W`."""
    layer = system.layer
    chosen = system.chosen
    compact = system.compact
    first = compact.admitted[0]
    _list_newcomers(chosen, compact, a)
    if system.by_triangle:
        return
    count = compact.admitted[0] - first
    weights = part(compact.minus_weights, first, 0)
    slots = at(compact.admitted_slots, first)
    for index in range(count):
        compact.newcomers[index] = neuron_in(chosen, slots[index])
    if layer.has_weights:
        if layer.masked:
            fill_rows(layer, system.masking, compact.newcomers, count)
        for index in range(count):
            gather(row(weights, index), row(layer.minus_weights, compact.newcomers[index]), chosen)
        return
    # −W = I − ΦΦᵀ
    for index in range(count):
        clear(row(weights, index), chosen.padded)
        row(weights, index)[slots[index]] = 1
        compact.newcomer_rows[index] = layer.minus_atoms.rows[compact.newcomers[index]]
    minus_atoms = Matrix(layer.minus_atoms.values, compact.newcomer_rows)
    taps = layer.geometry.taps
    product(weights, minus_atoms, layer.every_column, compact.transposed_atoms, count, taps, chosen.padded)


@section
def _list_newcomers(chosen: Selection, compact: Compact, a: Reals) -> None:
    admitted = compact.admitted[0]
    for i in range(0, chosen.padded, vector_length(a)):
        bits = _newcomers(a, compact.admission_level, i)
        while bits:
            slot = i + lowest_bit(bits)
            bits &= bits - 1
            if compact.admission_level[slot] == 0 and slot < chosen.neurons:
                compact.admission_level[slot] = math.inf
                compact.admitted_slots[admitted] = slot
                compact.minus_weights.rows[admitted] = admitted * chosen.padded
                compact.reversed_slots[compact.capacity - 1 - admitted] = slot
                compact.reversed_rows[compact.capacity - 1 - admitted] = admitted * chosen.padded
                admitted += 1
    compact.admitted[0] = admitted

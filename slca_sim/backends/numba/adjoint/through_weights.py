"""Steps and derivatives that pass through `W`, on a compact copy over the groups that were ever active.

They sum to a gradient with respect to `ΦΦᵀ`, which becomes one with respect to `Φ` only once for the whole batch.
"""

from typing import NamedTuple

from slca_sim.backends.numba.adjoint.tape import HELD, ActivePart, Batch, Share
from slca_sim.backends.numba.equation.convolution import paint
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.relaxation import relax
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.groups import Selection, gather, neuron_in
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.symmetric import gather_triangle, symmetric_product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, count_nonzero
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import add_piece, at, load, piece_length, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals


class ActiveSystem(NamedTuple):
    """The groups that are ever active follow an equation of their own, since no other acts on them."""

    layer: LayerData
    share: Share
    chosen: Selection


@routine
def gather_active(layer: LayerData, batch: Batch, active: ActivePart, chosen: Selection, sample: int) -> None:
    """Copy the chosen groups' part of the layer, and start the sample's sums."""
    size = chosen.padded
    gather(active.group_lam, layer.group_lam, chosen)
    gather(active.drive, row(batch.inputs.drive, sample), chosen)
    gather_triangle(active.minus_weights, layer.minus_weights, chosen)
    active.products[0] = 0
    for index in range(max(chosen.neurons, HELD)):
        active.rows[index] = index * size
    clear(active.of_drive, size)
    clear(active.of_lam, size)
    if batch.wanted.basis:
        clear(active.outer_products, chosen.neurons * size)


@section
def evaluate_active(system: ActiveSystem, count: int, u: Reals, a: Reals, slope: Reals) -> None:
    """Fill `a` and `slope` from a compact `u`, for the one lane that there is."""
    layer, share, chosen = system
    activate(layer.threshold, a, u, share.active.group_lam, chosen.padded)
    copy(slope, share.active.drive, chosen.padded)
    if count_nonzero(a, chosen.padded):
        _subtract_inhibition(share.active, chosen, slope, a)
    for i in range(0, chosen.padded, vector_length(u)):
        store(slope, i, relax(load(slope, i), load(u, i), splat(u, layer.rates[0])))


@section
def back_through_weights(layer: LayerData, share: Share, chosen: Selection, held: int, u: Reals, out: Reals) -> bool:
    """For one evaluation of the target `Φx − W a`: hold its code, and put the derivative by that in `out`.

    Returns whether any group was active. If none was, the Jacobian is 0 and nothing passes through `W`.
    """
    active = share.active
    size = chosen.padded
    of_slope = at(active.held_adjoints, held * size)
    a = at(active.held_codes, held * size)
    activate(layer.threshold, a, u, active.group_lam, size)
    add_scaled(active.of_drive, active.of_drive, 1.0, of_slope, size)
    clear(out, size)
    if not count_nonzero(a, size):
        return False
    _subtract_inhibition(active, chosen, out, of_slope)
    return True


@routine
def _subtract_inhibition(active: ActivePart, chosen: Selection, out: Reals, values: Reals) -> None:
    """Each product starts where the last one ended, which is still in the cache."""
    active.products[0] += 1
    symmetric_product(out, active.minus_weights, values, chosen.padded, active.products[0] % 2 == 1)


@section
def sum_held(layer: LayerData, active: ActivePart, chosen: Selection, held: int) -> None:
    """Add the outer products of the held adjoints and codes. Many at once are one quick matrix product."""
    sums = Matrix(active.outer_products, active.rows)
    transposed_adjoints = Matrix(active.held_adjoints, layer.every_column)
    codes = Matrix(active.held_codes, active.rows)
    product(sums, transposed_adjoints, active.rows, codes, chosen.neurons, held, chosen.padded)


@routine
def scatter_sums(layer: LayerData, batch: Batch, share: Share, chosen: Selection, sample: int) -> None:
    """Add one sample's compact sums to the thread's, and to the derivative by its input."""
    active = share.active
    adjoints = share.adjoints
    taps = layer.geometry.padded_taps
    x = adjoints.residual
    paint(layer.geometry, x, batch.inputs.x, sample)
    for slot in range(chosen.neurons):
        neuron = neuron_in(chosen, slot)
        adjoints.of_lam[neuron] += active.of_lam[slot]
        if batch.wanted.x:
            add_scaled(
                adjoints.of_input, adjoints.of_input, -active.of_drive[slot], row(layer.minus_atoms, neuron), taps
            )
        if batch.wanted.basis:
            of_atom = row(adjoints.of_atoms, neuron)
            add_scaled(of_atom, of_atom, active.of_drive[slot], x, taps)
            _add_spread(row(active.of_gram, neuron), at(active.outer_products, slot * chosen.padded), chosen)


@section
def _add_spread(out: Reals, compact: Reals, chosen: Selection) -> None:
    """Add a compact row to a whole one. A usual group is one piece."""
    members = chosen.members
    if members == piece_length(out):
        for group in range(chosen.groups):
            add_piece(at(out, chosen.first_neurons[group]), at(compact, group * members))
    else:
        for group in range(chosen.groups):
            for member in range(members):
                out[chosen.first_neurons[group] + member] += compact[group * members + member]

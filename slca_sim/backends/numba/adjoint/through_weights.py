"""Derivatives that pass through `W`, on a compact copy over the groups that were ever active.

They sum to a gradient with respect to `ΦΦᵀ`, which becomes one with respect to `Φ` only once for the whole batch.
"""

from slca_sim.backends.numba.adjoint.tape import HELD, ActivePart
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.groups import Selection, gather, neuron_in, select
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.product import product, row_product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, Reals


@routine
def select_active(activity: Reals, first_neurons: Ints, neurons: int, members: int) -> Selection:
    groups = 0
    for first in range(0, neurons, members):
        for i in range(first, first + members):
            if activity[i]:
                first_neurons[groups] = first
                groups += 1
                break
    return select(first_neurons, groups, members, activity)


@routine
def gather_active(layer: LayerData, active: ActivePart, chosen: Selection, adjoint: Reals) -> None:
    """Copy the chosen groups' part of the layer, make `adjoint` compact in place, and start the sample's sums."""
    size = chosen.padded
    gather(active.group_lam, layer.group_lam, chosen)
    gather(active.u, adjoint, chosen)
    copy(adjoint, active.u, size)
    for index in range(max(chosen.neurons, HELD)):
        active.rows[index] = index * size
    for slot in range(chosen.neurons):
        gather(at(active.minus_weights, slot * size), row(layer.minus_weights, neuron_in(chosen, slot)), chosen)
    clear(active.outer_products, chosen.neurons * size)
    clear(active.of_drive, size)


@section
def back_through_weights(layer: LayerData, active: ActivePart, chosen: Selection, held: int, out: Reals) -> None:
    """For one evaluation of the target `Φx − W a` at `active.u`: hold its code, and put its derivative in `out`."""
    size = chosen.padded
    of_slope = at(active.held_adjoints, held * size)
    activate(layer.threshold, at(active.held_codes, held * size), active.u, active.group_lam, size)
    add_scaled(active.of_drive, active.of_drive, 1.0, of_slope, size)
    clear(out, size)
    row_product(out, of_slope, layer.every_column, Matrix(active.minus_weights, active.rows), chosen.neurons, size)


@section
def sum_held(layer: LayerData, active: ActivePart, chosen: Selection, held: int) -> None:
    """Add the outer products of the held adjoints and codes. Many at once are one quick matrix product."""
    sums = Matrix(active.outer_products, active.rows)
    transposed_adjoints = Matrix(active.held_adjoints, layer.every_column)
    codes = Matrix(active.held_codes, active.rows)
    product(sums, transposed_adjoints, active.rows, codes, chosen.neurons, held, chosen.padded)


@routine
def scatter_sums(active: ActivePart, chosen: Selection, of_atoms: Matrix, x: Reals, padded_taps: int) -> None:
    """Add one sample's compact sums to the thread's. `x` is its input, on a canvas."""
    size = chosen.padded
    outer = active.outer_products
    for slot in range(chosen.neurons):
        neuron = neuron_in(chosen, slot)
        of_atom = row(of_atoms, neuron)
        add_scaled(of_atom, of_atom, active.of_drive[slot], x, padded_taps)
        of_gram = row(active.of_gram, neuron)
        for group in range(chosen.groups):
            for member in range(chosen.members):
                other = group * chosen.members + member
                of_gram[chosen.first_neurons[group] + member] += outer[slot * size + other] + outer[other * size + slot]

"""Steps and derivatives that pass through `W`, on a compact copy over the groups that were ever active.

They sum to a gradient with respect to `ΦΦᵀ`, which becomes one with respect to `Φ` only once for the whole batch.
"""

from slca_sim.backends.numba.adjoint.gram import add_compact_row, triangle_of
from slca_sim.backends.numba.adjoint.tape import HELD, SUMMED_ROWS, ActivePart, Batch, Share
from slca_sim.backends.numba.equation.convolution import paint
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.relaxation import relax
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.groups import Selection, gather, neuron_in
from slca_sim.backends.numba.linalg.matrix import Matrix, part, row
from slca_sim.backends.numba.linalg.product import product, row_product
from slca_sim.backends.numba.linalg.symmetric import gather_triangle, symmetric_product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, count_nonzero, round_up
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at, load, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals


@routine
def gather_active(layer: LayerData, batch: Batch, active: ActivePart, chosen: Selection, sample: int) -> None:
    """Copy the chosen groups' part of the layer, and start the sample's sums."""
    size = chosen.padded
    gather(active.group_lam, layer.group_lam, chosen)
    gather(active.drive, row(batch.inputs.drive, sample), chosen)
    gather_triangle(active.minus_weights, layer.minus_weights, chosen)
    active.products[0] = 0
    stride = size | vector_length(active.held)  # an odd number of vectors spreads a column over the whole cache
    for index in range(max(2 * HELD, SUMMED_ROWS + chosen.members)):
        active.rows[index] = index * stride
    for index in range(2 * HELD):
        active.partner_rows[index] = active.rows[index ^ 1]
    clear(active.of_drive, size)
    clear(active.of_lam, size)


@section
def evaluate_active(layer: LayerData, active: ActivePart, chosen: Selection, u: Reals, a: Reals, slope: Reals) -> None:
    """Fill `a` and `slope` from a compact `u`. No other group acts on those that are ever active."""
    activate(layer.threshold, a, u, active.group_lam, chosen.padded)
    copy(slope, active.drive, chosen.padded)
    if count_nonzero(a, chosen.padded):
        _subtract_inhibition(active, chosen, slope, a)
    for i in range(0, chosen.padded, vector_length(u)):
        store(slope, i, relax(load(slope, i), load(u, i), splat(u, layer.rates[0])))


@inlined
def held_adjoint(active: ActivePart, held: int) -> Reals:
    return at(active.held, active.rows[2 * held])


@section
def back_through_weights(layer: LayerData, share: Share, chosen: Selection, held: int, u: Reals, out: Reals) -> bool:
    """For one evaluation of the target `Φx − W a`: hold its code, and put the derivative by that in `out`.

    Returns whether any group was active. If none was, the Jacobian is 0 and nothing passes through `W`.
    """
    active = share.active
    size = chosen.padded
    of_slope = held_adjoint(active, held)
    a = at(active.held, active.rows[2 * held + 1])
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


@routine
def sum_held(layer: LayerData, share: Share, chosen: Selection, held: int) -> None:
    """Add `q aᵀ + a qᵀ` of the held adjoints and codes to the thread's triangle. Many are one quick matrix product."""
    active = share.active
    members = chosen.members
    triangle = triangle_of(share.of_gram, share.thread)
    sums = Matrix(active.outer_products, active.rows)
    transposed = Matrix(active.held, layer.every_column)
    partners = Matrix(active.held, active.partner_rows)
    groups_at_once = (SUMMED_ROWS + members - 1) // members
    for first_group in range(0, chosen.groups, groups_at_once):
        end_group = min(first_group + groups_at_once, chosen.groups)
        first = first_group * members
        rows = end_group * members - first
        width = round_up(first + rows, triangle)
        for index in range(rows):
            clear(row(sums, index), width)
        product(sums, part(transposed, first, 0), active.rows, partners, rows, 2 * held, width)
        for group in range(first_group, end_group):
            for member in range(members):
                out = at(triangle, share.of_gram.rows[chosen.first_neurons[group] + member])
                add_compact_row(out, row(sums, group * members + member - first), chosen, group + 1)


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
        active.atom_rows[slot] = layer.minus_atoms.rows[neuron]
        if batch.wanted.basis:
            of_atom = row(adjoints.of_atoms, neuron)
            add_scaled(of_atom, of_atom, active.of_drive[slot], x, taps)
    if batch.wanted.x:
        minus_atoms = Matrix(layer.minus_atoms.values, active.atom_rows)
        clear(adjoints.image, taps)
        row_product(adjoints.image, active.of_drive, layer.every_column, minus_atoms, chosen.neurons, taps)
        add_scaled(adjoints.of_input, adjoints.of_input, -1.0, adjoints.image, taps)

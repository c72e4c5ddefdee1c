"""Block coordinate descent on a set of groups.

With a compact Gram matrix, a group's move updates the correlation of the whole set from a few short rows. Without
one, it updates its own patch of the residual, from which each group reads its correlation when its turn comes.
A group that does not move costs nothing more.
"""

from typing import NamedTuple

from slca_sim.backends.numba.equation.convolution import add_patch, clear_border_under, read_patch
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import proximal_step
from slca_sim.backends.numba.linalg.groups import Selection, gather, group_length, neuron_in
from slca_sim.backends.numba.linalg.matrix import part, row
from slca_sim.backends.numba.linalg.product import row_product
from slca_sim.backends.numba.linalg.vectors import clear, dot, weigh
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.backends.numba.steady.memory import Descent


class Subproblem(NamedTuple):
    """The energy as a function of the chosen groups alone."""

    layer: LayerData
    chosen: Selection
    has_gram: bool
    descent: Descent


@section
def gather_gram(problem: Subproblem) -> None:
    chosen = problem.chosen
    minus_gram = problem.descent.minus_gram
    for slot in range(chosen.neurons):
        minus_gram.rows[slot] = slot * chosen.padded
        gather(row(minus_gram, slot), row(problem.layer.minus_weights, neuron_in(chosen, slot)), chosen)
        row(minus_gram, slot)[slot] -= 1


@routine
def sweep(problem: Subproblem, move: Reals) -> None:
    """One proximal step for each group in turn, which is exact for an orthonormal group. `move` takes the changes."""
    layer, chosen, has_gram, descent = problem
    members = chosen.members
    a, correlation = descent.current
    clear(move, chosen.padded)
    for group in range(chosen.groups):
        first = group * members
        first_neuron = chosen.first_neurons[group]
        own_move = at(move, first)
        if not has_gram:
            _read_group(layer, descent, first_neuron, at(correlation, first))
        step = 1 / layer.group_norms[first_neuron] ** 2
        for i in range(first, first + members):
            move[i] = a[i] + step * correlation[i]
        proximal_step(layer.threshold, own_move, layer.threshold.lam[first_neuron], step)
        moved = False
        for i in range(first, first + members):
            new = move[i]
            move[i] = new - a[i]
            a[i] = new
            moved |= move[i] != 0
        if moved and has_gram:
            own_rows = part(descent.minus_gram, first, 0)
            row_product(correlation, own_move, layer.every_column, own_rows, members, chosen.padded)
        elif moved:
            _move_residual(layer, descent, first_neuron, own_move)


@routine
def read_correlation(problem: Subproblem, out: Reals) -> None:
    """`Φr` of the set, from the residual."""
    chosen = problem.chosen
    for group in range(chosen.groups):
        _read_group(problem.layer, problem.descent, chosen.first_neurons[group], at(out, group * chosen.members))


@routine
def apply_change(problem: Subproblem, change: Reals, correlation: Reals) -> None:
    """Bring a correlation, and any residual, up to date with a change of the set's code."""
    layer, chosen, has_gram, descent = problem
    if has_gram:
        row_product(correlation, change, layer.every_column, descent.minus_gram, chosen.neurons, chosen.padded)
        return
    for group in range(chosen.groups):
        own_change = at(change, group * chosen.members)
        if group_length(own_change, chosen.members):
            _move_residual(layer, descent, chosen.first_neurons[group], own_change)
    read_correlation(problem, correlation)


@section
def _read_group(layer: LayerData, descent: Descent, first_neuron: int, out: Reals) -> None:
    """`Φ_i r` of one group, through any mask."""
    position, first_atom = divmod(first_neuron, layer.geometry.atoms)
    patch = read_patch(layer.geometry, descent.residual, position, descent.scratch.patch)
    if layer.masked:
        mask = read_patch(layer.geometry, descent.mask, position, descent.weighted)
        weigh(descent.weighted, patch, mask, layer.geometry.padded_taps)
        patch = descent.weighted
    for member in range(layer.members):
        out[member] = -dot(row(layer.minus_atoms, first_atom + member), patch, layer.geometry.padded_taps)


@section
def _move_residual(layer: LayerData, descent: Descent, first_neuron: int, change: Reals) -> None:
    """Take one group's change of code out of the residual."""
    geometry = layer.geometry
    position, first_atom = divmod(first_neuron, geometry.atoms)
    minus_atoms = part(layer.minus_atoms, first_atom, 0)
    if geometry.dense:
        row_product(descent.residual, change, layer.every_column, minus_atoms, layer.members, geometry.padded_taps)
    else:
        patch = descent.scratch.patch
        clear(patch, geometry.padded_taps)
        row_product(patch, change, layer.every_column, minus_atoms, layer.members, geometry.padded_taps)
        add_patch(geometry, descent.residual, position, patch)
        clear_border_under(geometry, descent.residual, position)

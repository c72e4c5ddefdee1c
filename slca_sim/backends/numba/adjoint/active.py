"""Picking the groups that a gradient passes through, and correlating with their atoms alone."""

from slca_sim.backends.numba.equation.convolution import Scratch, read_patch
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.groups import Selection, select
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import dot, list_nonzero
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.structs import Ints, Reals


@routine
def select_active(values: Reals, first_neurons: Ints, neurons: int, members: int) -> Selection:
    """The groups in which any value is not zero. `first_neurons` has room for every neuron."""
    groups = 0
    group_end = 0
    for index in range(list_nonzero(first_neurons, values, neurons)):
        neuron = first_neurons[index]
        if neuron >= group_end:
            first_neurons[groups] = neuron - neuron % members
            group_end = first_neurons[groups] + members
            groups += 1
    return select(first_neurons, groups, members, values)


@routine
def correlate(layer: LayerData, scratch: Scratch, chosen: Selection, canvas: Reals, out: Reals) -> None:
    """`out += Φ·canvas` for the chosen groups of a whole row."""
    geometry = layer.geometry
    patch = canvas
    position = -1
    for group in range(chosen.groups):
        first = chosen.first_neurons[group]
        if first >= (position + 1) * geometry.atoms:
            position = first // geometry.atoms
            patch = read_patch(geometry, canvas, position, scratch.patch)
        for neuron in range(first, first + chosen.members):
            out[neuron] -= dot(row(layer.minus_atoms, neuron - position * geometry.atoms), patch, geometry.padded_taps)

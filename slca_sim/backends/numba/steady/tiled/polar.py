"""A finished code's amplitudes and directions, written while it is still in the cache."""

from slca_sim.backends.numba.equation.threshold import directions
from slca_sim.backends.numba.linalg.groups import group_length
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.steady.tiled.problem import Basis, Numbers, Sample, list_chosen, read, write
from slca_sim.backends.numba.steady.tiled.survey import Scratch


@routine
def write_polar(
    basis: Basis, sample: Sample, scratch: Scratch, positions: range, sigma: Numbers, theta: Numbers
) -> None:
    """`sigma` comes as zeros. A silent group has the direction of its correlation."""
    members = basis.threshold.members
    units = scratch.scores
    for position in positions:
        first_neuron = position * basis.atoms
        directions(basis.threshold, units, at(sample.correlation, first_neuron), basis.padded_atoms)
        for index in range(list_chosen(scratch.kernels, basis, sample, position)):
            kernel = scratch.kernels[index]
            read(scratch.a, sample.a, first_neuron + kernel * members, members)
            amplitude = group_length(scratch.a, members)
            if amplitude:
                for member in range(members):
                    units[kernel * members + member] = scratch.a[member] / amplitude
                scratch.a[0] = amplitude
                write(sigma, position * basis.kernels + kernel, scratch.a, 1)
        write(theta, first_neuron, units, basis.atoms)

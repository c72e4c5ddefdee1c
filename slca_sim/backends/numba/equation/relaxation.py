"""The form of `du/dt`, for every path."""

from slca_sim.backends.numba.runtime.jit import inlined
from slca_sim.backends.numba.runtime.simd import Vector


@inlined
def relax(target: Vector, u: Vector, rate: Vector) -> Vector:
    """`du/dt`: each neuron relaxes towards its target, which is its drive less `W a`."""
    return (target - u) * rate

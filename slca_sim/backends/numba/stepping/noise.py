"""Membrane noise, for any network."""

import math

from slca_sim.backends.numba.equation.layer import unpack_layer
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.simd import fma, load, splat, sqrt, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals, Words
from slca_sim.backends.numba.stepping.gaussian import gaussians, hashed
from slca_sim.backends.numba.stepping.job import Progress


@routine
def add_noise(layers: Words, state: Progress, sample: int, noise: float, length: float, slope: Reals) -> None:
    """Euler-Maruyama's noise as an addition to the slope, so that interpolation includes it."""
    key = hashed(state.noise_keys[sample], state.steps[sample])
    strength = splat(slope, noise / math.sqrt(length))
    first_neuron = 0
    for index in range(len(layers)):
        layer = unpack_layer(layers, index, slope)
        for i in range(0, layer.padded, vector_length(slope)):
            spread = strength * sqrt(load(layer.rates, i)) * load(layer.real, i)
            draws = gaussians(slope, key, first_neuron + i)
            store(slope, layer.start + i, fma(spread, draws, load(slope, layer.start + i)))
        first_neuron += layer.neurons

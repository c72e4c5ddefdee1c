"""Membrane noise, for any network."""

import math

from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.simd import at, fma, load, splat, sqrt, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals, Words
from slca_sim.backends.numba.stepping.gaussian import gaussians, hashed
from slca_sim.backends.numba.stepping.job import Progress


@routine
def add_noise(layers: Words, state: Progress, sample: int, noise: float, length: float, slope: Reals) -> None:
    """Euler-Maruyama's noise as an addition to the slope, so that interpolation includes it."""
    key = hashed(state.noise_keys[sample], state.steps[sample])
    first_neuron = 0
    for index in range(len(layers)):
        layer = unpack_layer(layers, index, slope)
        add_draws(layer, at(slope, layer.start), key, first_neuron, noise / math.sqrt(length))
        first_neuron += layer.neurons


@routine
def add_draws(layer: LayerData, slope: Reals, key: int, first_neuron: int, strength: float) -> None:
    """One layer's, under the key of a step. `strength` is the noise's, over the root of the step's length."""
    for i in range(0, layer.padded, vector_length(slope)):
        spread = splat(slope, strength) * sqrt(load(layer.rates, i)) * load(layer.real, i)
        store(slope, i, fma(spread, gaussians(slope, key, first_neuron + i), load(slope, i)))

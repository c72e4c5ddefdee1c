"""The draws of `model.noise`, one at a time."""

import math

import numpy as np

from slca_sim.backends.numba.equation.layer import unpack_layer
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.structs import Reals, Words
from slca_sim.backends.numba.stepping.job import Progress
from slca_sim.model.noise import GOLDEN, MULTIPLIERS


@routine
def _hash(key: np.uint64, counter: int) -> np.uint64:
    """SplitMix64's finaliser."""
    bits = np.uint64(key) + GOLDEN * np.uint64(counter + 1)
    bits = (bits ^ (bits >> np.uint64(30))) * MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * MULTIPLIERS[1]
    return bits ^ (bits >> np.uint64(31))


@inlined
def _gaussian(key: np.uint64, neuron: int) -> float:
    """Box-Muller on the two halves of one hash."""
    bits = _hash(key, neuron)
    upper = float(bits >> np.uint64(32))
    lower = float(bits & np.uint64(0xFFFFFFFF))
    radius = math.sqrt(-2 * math.log((upper + 0.5) / 2.0**32))
    return radius * math.cos(2 * math.pi * lower / 2.0**32)


@routine
def add_noise(layers: Words, state: Progress, sample: int, noise: float, length: float, slope: Reals) -> None:
    """Euler-Maruyama's noise as an addition to the slope, so that interpolation includes it."""
    key = _hash(state.noise_keys[sample], state.steps[sample])
    first_neuron = 0
    for index in range(len(layers)):
        layer = unpack_layer(layers, index, slope)
        for i in range(layer.neurons):
            spread = noise * math.sqrt(layer.rates[i] / length) * layer.real[i]
            slope[layer.start + i] += spread * _gaussian(key, first_neuron + i)
        first_neuron += layer.neurons

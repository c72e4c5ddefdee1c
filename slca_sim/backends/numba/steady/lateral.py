"""`W` of a convolution with few positions and long atoms, which is then solved like a dense layer."""

import itertools
from weakref import WeakKeyDictionary

import numpy as np

from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population

MOST_POSITIONS = 64
MOST_NEURONS = 4096
MOST_NEURONS_PER_TAP = 2  # beyond, a row of the working set's `W` is hardly shorter than an atom
NEURONS_PER_SAMPLE = 50  # `W` costs what it saves on one sample, for every so many neurons

_KEPT: WeakKeyDictionary[PreparedLayer, Matrix] = WeakKeyDictionary()


def weights_pay(population: Population, samples: int) -> bool:
    operator = population.operator
    if population.masked or operator.rows * operator.cols > MOST_POSITIONS:
        return False
    most_neurons = min(MOST_NEURONS, MOST_NEURONS_PER_TAP * operator.atoms.shape[1], NEURONS_PER_SAMPLE * samples)
    return operator.neurons <= most_neurons


def kept_weights(prepared: PreparedLayer) -> Matrix:
    """`−W`, for the next batches too. It stays out of the layer, since other kernels expect only a dense one."""
    if prepared not in _KEPT:
        _KEPT[prepared] = minus_weights(prepared.operator)
    return _KEPT[prepared]


def minus_weights(operator: Operator) -> Matrix:
    """`I − ΦΦᵀ` in float64. Two positions meet only through the pixels that both see."""
    atoms = operator.double.atoms
    # Pixels are counted from 1, which leaves 0 for whatever is cropped.
    pixels = operator.patches(np.arange(1, operator.inputs + 1)[None])
    taps_by_pixel = np.full((len(pixels), operator.inputs + 1), -1)
    np.put_along_axis(taps_by_pixel, pixels, np.arange(atoms.shape[1]), axis=1)
    taps_by_pixel[:, 0] = -1

    result = Matrix.empty(operator.neurons, operator.neurons, np.float64)
    blocks = result.values[:, : operator.neurons].reshape(len(pixels), len(atoms), len(pixels), len(atoms))
    by_tap = np.ascontiguousarray(atoms.T)
    for one, other in itertools.combinations_with_replacement(range(len(pixels)), 2):
        own_taps = taps_by_pixel[one, pixels[other]]
        shared = own_taps >= 0
        block = -(by_tap[own_taps[shared]].T @ by_tap[shared])
        blocks[one, :, other] = block
        blocks[other, :, one] = block.T
    result.values[np.diag_indices(operator.neurons)] += 1
    return result

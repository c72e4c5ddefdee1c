"""One thread's memory for the steady state. Everything is float64."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.convolution import Scratch
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, integers, unpacker

SWEEPS = 5  # between two extrapolations
MOST_GRAM_NEURONS = 1024  # in a compact Gram matrix


class Iterate(NamedTuple):
    """A code, and the correlation `Φr` that belongs to it."""

    a: Reals
    correlation: Reals

    @classmethod
    def fitting(cls, size: int) -> "Iterate":
        return cls(a=aligned(size, np.float64), correlation=aligned(size, np.float64))


class Descent(NamedTuple):
    """What the descent on a set works with. All but the canvases is compact."""

    current: Iterate
    trial: Iterate
    change: Reals  # from the one code to the other
    moves: Reals  # what each of the last sweeps added to the code
    equations: Reals  # Anderson's, with their right-hand sides
    minus_gram: Matrix  # −ΦΦᵀ of the set
    lam: Reals  # at each group's first slot
    residual: Reals  # a canvas
    mask: Reals  # another, if the layer is masked
    weighted: Reals  # the residual times the mask, or a patch of that
    scratch: Scratch

    @classmethod
    def fitting(cls, layer: LayerData) -> "Descent":
        gram_size = min(layer.padded, MOST_GRAM_NEURONS) if layer.has_weights else 0
        masked_size = layer.geometry.canvas_size if layer.masked else 0
        return cls(
            current=Iterate.fitting(layer.padded),
            trial=Iterate.fitting(layer.padded),
            change=aligned(layer.padded, np.float64),
            moves=aligned(SWEEPS * layer.padded, np.float64),
            equations=aligned(SWEEPS * (SWEEPS + 1), np.float64),
            minus_gram=Matrix(aligned(gram_size**2, np.float64, zeroed=False), integers(gram_size)),
            lam=aligned(layer.padded, np.float64),
            residual=aligned(layer.geometry.canvas_size, np.float64),
            mask=aligned(masked_size, np.float64),
            weighted=aligned(masked_size, np.float64),
            scratch=Scratch.fitting([layer], np.float64),
        )


class Memory(NamedTuple):
    whole: Iterate  # over the layer
    drive: Reals  # Φx of a convolution that has `W`
    scores: Reals  # one a group: infinite if it is active, else the strength of its correlation over `lam`
    first_neurons: Ints  # of each group in the set
    descent: Descent

    @classmethod
    def fitting(cls, layer: LayerData) -> "Memory":
        return cls(
            whole=Iterate.fitting(layer.padded),
            drive=aligned(layer.padded, np.float64),
            scores=aligned(layer.padded, np.float64),
            first_neurons=integers(layer.neurons),
            descent=Descent.fitting(layer),
        )


unpack_memory = unpacker(Memory)

"""The energy of many states, in float64, from the active atoms alone."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.canvas import paint, subtract_code, unpack_scratch
from slca_sim.backends.numba.jit import kernel
from slca_sim.backends.numba.layers import unpack_layer
from slca_sim.backends.numba.simd import at, choose, fetch_add, is_set, lanes, load, splat, sqrt, total
from slca_sim.backends.numba.structs import Ints, Reals, unpacker
from slca_sim.backends.numba.vectors import HARD, activate, dot, group_products


class Scoring(NamedTuple):
    rows: int
    inputs: int  # row k belongs to input k % inputs
    x: Reals
    out: Reals
    flags: Ints  # stop, and the next input
    state: Reals
    code: Reals
    canvas: Reals


_unpack_scoring = unpacker(Scoring)


@kernel
def score(
    layer_words: np.ndarray, job_words: np.ndarray, scratch_words: np.ndarray, u: np.ndarray, like: np.ndarray
) -> None:
    """One sample's rows are scored one after another, since they keep the same atoms in the cache."""
    layer = unpack_layer(layer_words, 0, like)
    job = _unpack_scoring(job_words, 0, like)
    scratch = unpack_scratch(scratch_words, 0, like)
    zero = splat(job.x, 0.0)
    while not is_set(job.flags):
        sample = fetch_add(at(job.flags, 1), 1)
        if sample >= job.inputs:
            return
        for row in range(sample, job.rows, job.inputs):
            for i in range(layer.neurons):
                job.state[i] = u[row, i]
            activate(job.code, job.state, layer.limits, layer.padded, layer.members, layer.threshold)
            paint(layer, job.canvas, at(job.x, sample * layer.height * layer.line))
            subtract_code(layer, scratch, job.canvas, job.code)
            energy = 0.5 * dot(job.canvas, job.canvas, layer.canvas) + 0.0 * dot(job.state, job.state, layer.padded)
            group_products(job.state, job.code, job.code, layer.padded, layer.members, False)
            penalty = zero
            for i in range(0, layer.padded, lanes(job.x)):
                square = load(job.state, i)
                if total(square):
                    penalty = penalty + (
                        choose(square, zero, splat(job.x, 0.5 * layer.lam), zero)
                        if layer.threshold == HARD
                        else sqrt(square)
                    )
            job.out[row] = energy + layer.lam * total(penalty) / layer.members

"""The energy of many states, in float64, from the active atoms alone."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.convolution import Scratch, paint, subtract_code
from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.equation.threshold import activate, penalty
from slca_sim.backends.numba.linalg.vectors import dot, nan_unless_finite, weigh
from slca_sim.backends.numba.runtime.jit import kernel, section
from slca_sim.backends.numba.runtime.structs import Packed, Prototype, Reals, Words, aligned, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, run_kernel, take
from slca_sim.model.population import Given


class _Scoring(NamedTuple):
    """The job, and one thread's memory for it."""

    x: Reals
    masks: Reals  # like `x`, if the layer is masked
    out: Reals
    queue: Queue  # of inputs; state k belongs to input k % their number
    u: Reals
    a: Reals
    residual: Reals  # a canvas
    weighted: Reals  # another, for the residual times the mask
    scratch: Scratch


_unpack_scoring = unpacker(_Scoring)


def energies(layer: LayerData, u: np.ndarray, given: Given, threads: int) -> np.ndarray:
    """`Backend.energy`, for a layer in float64."""
    out = np.empty(len(u))
    u = np.require(u, requirements=["C", "W"])
    x = np.ascontiguousarray(given.x, np.float64)
    masks = None if given.mask is None else np.ascontiguousarray(given.mask, np.float64)
    queue = Queue.of(len(x))
    packed_layer = Packed(np.float64, layer)
    calls: list[list[Packed | np.ndarray]] = []
    for _ in range(min(threads, len(x))):
        job = _Scoring(
            x=x,
            masks=masks,
            out=out,
            queue=queue,
            u=aligned(layer.padded, np.float64),
            a=aligned(layer.padded, np.float64),
            residual=aligned(layer.geometry.canvas_size, np.float64),
            weighted=aligned(layer.geometry.canvas_size, np.float64),
            scratch=Scratch.fitting([layer], np.float64),
        )
        calls.append([packed_layer, Packed(np.float64, job), u])
    run_kernel(_score, np.float64, calls, queue)
    return out


@section
def reconstruction_error(layer: LayerData, scratch: Scratch, residual: Reals, x: Reals, sample: int, a: Reals) -> float:
    """`½‖x − Φᵀa‖²`. It leaves the residual on its canvas."""
    paint(layer.geometry, residual, x, sample)
    subtract_code(layer, scratch, residual, a)
    return 0.5 * dot(residual, residual, layer.geometry.canvas_size)


@kernel
def _score(layer_words: Words, job_words: Words, states: np.ndarray, prototype: Prototype) -> None:
    """One sample's states are scored one after another, since they keep the same atoms in the cache."""
    layer = unpack_layer(layer_words, 0, prototype)
    job = _unpack_scoring(job_words, 0, prototype)
    while True:
        sample = take(job.queue, 1)
        if sample == NO_WORK:
            return
        for index in range(sample, len(states), job.queue.length):
            for i in range(layer.neurons):
                job.u[i] = states[index, i]
            activate(layer.threshold, job.a, job.u, layer.group_lam, layer.padded)
            error = reconstruction_error(layer, job.scratch, job.residual, job.x, sample, job.a)
            if layer.masked:
                paint(layer.geometry, job.weighted, job.masks, sample)
                weigh(job.weighted, job.weighted, job.residual, layer.geometry.canvas_size)
                error = 0.5 * dot(job.weighted, job.residual, layer.geometry.canvas_size)
            error += nan_unless_finite(job.u, layer.padded)
            job.out[index] = error + penalty(layer.threshold, job.a, layer.padded, scratch=job.u)

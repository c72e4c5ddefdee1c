"""The energy of many states, in float64, from the active atoms alone.

A sample's successive states have nearly the same active atoms, so a dense layer's residuals are formed several at a
time, as one product over the atoms that any of them has. That is bound by arithmetic, and no longer by reading atoms.
The residual itself is formed, since `½‖x‖² − ⟨Φx, a⟩ + ½aᵀΦΦᵀa` would cancel where it is small.
"""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.convolution import Scratch, paint, subtract_code
from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.equation.series import Series, by_neuron, varying, words_at
from slca_sim.backends.numba.equation.threshold import activate, penalty
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import clear, dot, list_nonzero, nan_unless_finite, weigh
from slca_sim.backends.numba.runtime.jit import kernel, routine, section
from slca_sim.backends.numba.runtime.simd import at, larger, load, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import STAGGER, Ints, Packed, Prototype, Reals, Words, aligned, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, run_kernel, take
from slca_sim.model.course import Standards

STATES_AT_ONCE = 8  # of a dense layer
TURNS_IN_A_SHARE = 16  # of so many states: what a thread takes at a time


class _Scoring(NamedTuple):
    """The job, and one thread's memory for it."""

    layer: Series  # at each time
    x: Reals  # (frames, samples, inputs)
    masks: Reals  # like `x`, if the layer is masked
    frames: Ints  # each time's
    out: Reals  # (times, samples)
    times: int
    samples: int
    at_once: int  # states
    queue: Queue  # of shares, with the sample running fastest
    u: Reals
    codes: Matrix  # a row for each of the states at hand
    residuals: Matrix  # a canvas for each
    largest_code: Reals  # each neuron's `|a|` among them
    weighted: Reals  # a canvas for a residual times the mask
    scratch: Scratch


_unpack_scoring = unpacker(_Scoring)


def energies(layer: LayerData, standards: Standards, u: np.ndarray, threads: int) -> np.ndarray:
    """`CourseScorer.energies`, for a layer in float64."""
    times, samples, neurons = u.shape
    out = np.empty((times, samples))
    states = np.require(u, requirements=["C", "W"]).reshape(-1, neurons)
    x = np.ascontiguousarray(standards.x, np.float64)
    masks = None if standards.mask is None else np.ascontiguousarray(standards.mask, np.float64)
    series = Series.of(np.float64, [_under(layer, standards)], slice(0, times))
    at_once = STATES_AT_ONCE if layer.geometry.dense else 1
    queue = Queue.of(samples * math.ceil(times / (at_once * TURNS_IN_A_SHARE)))
    calls: list[list[Packed | np.ndarray]] = []
    for _ in range(min(threads, queue.length)):
        job = _Scoring(
            layer=series,
            x=x,
            masks=masks,
            frames=standards.frames,
            out=out,
            times=times,
            samples=samples,
            at_once=at_once,
            queue=queue,
            u=aligned(layer.padded, np.float64),
            codes=Matrix.zeros(at_once, layer.padded + STAGGER, np.float64),
            residuals=Matrix.zeros(at_once, layer.geometry.canvas_size + STAGGER, np.float64),
            largest_code=aligned(layer.padded, np.float64),
            weighted=aligned(layer.geometry.canvas_size, np.float64),
            scratch=Scratch.fitting([layer], np.float64),
        )
        calls.append([Packed(np.float64, job), states])
    run_kernel(_score, np.float64, calls, queue)
    return out


def _under(layer: LayerData, standards: Standards) -> LayerData:
    """The layer with a table of its thresholds."""
    thresholds = standards.thresholds
    lam = by_neuron(layer, thresholds.lam, np.float64, padding=0)
    group_lam = by_neuron(layer, thresholds.group_lam, np.float64, padding=np.inf)
    return layer._replace(
        threshold=layer.threshold._replace(lam=varying(lam, thresholds.index)),
        group_lam=varying(group_lam, thresholds.index),
    )


@section
def reconstruction_error(layer: LayerData, scratch: Scratch, residual: Reals, x: Reals, sample: int, a: Reals) -> float:
    """`½‖x − Φᵀa‖²`. It leaves the residual on its canvas."""
    paint(layer.geometry, residual, x, sample)
    subtract_code(layer, scratch, residual, a)
    return 0.5 * dot(residual, residual, layer.geometry.canvas_size)


@kernel
def _score(job_words: Words, states: np.ndarray, prototype: Prototype) -> None:
    """One sample's states are scored one after another, since they keep the same atoms in the cache."""
    job = _unpack_scoring(job_words, 0, prototype)
    layer = unpack_layer(words_at(job.layer, 0), 0, prototype)
    share_times = job.at_once * TURNS_IN_A_SHARE
    while True:
        share = take(job.queue, 1)
        if share == NO_WORK:
            return
        sample = share % job.samples
        start = share // job.samples * share_times
        for first in range(start, min(start + share_times, job.times), job.at_once):
            count = min(job.at_once, job.times - first)
            clear(job.largest_code, layer.padded)
            for index in range(count):
                state = (first + index) * job.samples + sample
                for i in range(layer.neurons):
                    job.u[i] = states[state, i]
                job.out[state] = _take_code(job, first + index, row(job.codes, index))
                paint(
                    layer.geometry, row(job.residuals, index), job.x, job.frames[first + index] * job.samples + sample
                )
            _subtract_codes(layer, job, count)
            for index in range(count):
                image = job.frames[first + index] * job.samples + sample
                job.out[(first + index) * job.samples + sample] += _error(layer, job, row(job.residuals, index), image)


@routine
def _take_code(job: _Scoring, time: int, a: Reals) -> float:
    """Fill `a` from the job's `u`, which is then lost. Returns the penalty, or NaN if the state is not finite."""
    layer = unpack_layer(words_at(job.layer, time), 0, a)
    activate(layer.threshold, a, job.u, layer.group_lam, layer.padded)
    for i in range(0, layer.padded, vector_length(a)):
        size = larger(splat(a, 0.0) - load(a, i), load(a, i))
        store(job.largest_code, i, larger(size, load(job.largest_code, i)))
    unless_finite = nan_unless_finite(job.u, layer.padded)
    summed = penalty(layer.threshold, a, layer.padded, scratch=job.u)
    clear(at(job.u, layer.neurons), layer.padded - layer.neurons)  # an overflow must not reach the next state
    return unless_finite + summed


@section
def _subtract_codes(layer: LayerData, job: _Scoring, count: int) -> None:
    """`residual −= Φᵀa` for the states at hand. An atom adds exactly zero to a state in which it is silent."""
    scratch = job.scratch
    if not layer.geometry.dense:
        subtract_code(layer, scratch, row(job.residuals, 0), row(job.codes, 0))
        return
    terms = list_nonzero(scratch.active, job.largest_code, layer.neurons)
    for term in range(terms):
        scratch.active_rows[term] = layer.minus_atoms.rows[scratch.active[term]]
    minus_atoms = Matrix(layer.minus_atoms.values, scratch.active_rows)
    product(job.residuals, job.codes, scratch.active, minus_atoms, count, terms, layer.geometry.taps)


@section
def _error(layer: LayerData, job: _Scoring, residual: Reals, image: int) -> float:
    """`½ Σ m r²`."""
    weighted = residual
    if layer.masked:
        weighted = job.weighted
        paint(layer.geometry, weighted, job.masks, image)
        weigh(weighted, weighted, residual, layer.geometry.canvas_size)
    return 0.5 * dot(weighted, residual, layer.geometry.canvas_size)

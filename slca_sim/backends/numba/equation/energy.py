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
from slca_sim.backends.numba.equation.threshold import activate, cost, silent_strengths, squared_strengths
from slca_sim.backends.numba.linalg.groups import group_length
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import clear, dot, list_nonzero, round_up, weigh
from slca_sim.backends.numba.runtime.jit import inlined, kernel, routine, section
from slca_sim.backends.numba.runtime.simd import at, if_greater, load, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import (
    STAGGER,
    Ints,
    Packed,
    Prototype,
    Reals,
    Words,
    aligned,
    integers,
    unpacker,
)
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, run_kernel, take
from slca_sim.model.course import Standards

STATES_AT_ONCE = 16  # of a dense layer
TURNS_IN_A_SHARE = 8  # of so many states: what a thread takes at a time


class _Hand(NamedTuple):
    """One thread's memory for the states that it scores at once."""

    peaks: Reals  # each neuron's largest `|u|` in them
    may_sound: Reals  # 1 for the neurons whose group those would activate
    neurons: Ints  # a list of these; a compact row has a slot for each
    u: Reals  # compact
    group_lam: Reals  # compact
    codes: Matrix  # compact, a row for each state
    residuals: Matrix  # a canvas for each state
    weighted: Reals  # a canvas for a residual times the mask
    scratch: Scratch

    @classmethod
    def fitting(cls, layer: LayerData, states: int) -> "_Hand":
        return cls(
            peaks=aligned(layer.padded, np.float64),
            may_sound=aligned(layer.padded, np.float64),
            neurons=integers(layer.padded),
            u=aligned(layer.padded, np.float64),
            group_lam=aligned(layer.padded, np.float64),
            codes=Matrix.zeros(states, layer.padded + STAGGER, np.float64),
            residuals=Matrix.zeros(states, layer.geometry.canvas_size + STAGGER, np.float64),
            weighted=aligned(layer.geometry.canvas_size, np.float64),
            scratch=Scratch.fitting([layer], np.float64),
        )


class _Turn(NamedTuple):
    """The states at hand: those of one sample at consecutive times."""

    sample: int
    first: int
    states: int


class _Scoring(NamedTuple):
    """The job, and one thread's memory for it."""

    layer: Series  # at each time
    thresholds: Ints  # each time's row in the table of them
    x: Reals  # (frames, samples, inputs)
    masks: Reals  # like `x`, if the layer is masked
    frames: Ints  # each time's
    out: Reals  # (times, samples)
    times: int
    samples: int
    at_once: int  # states
    queue: Queue  # of shares, with the sample running fastest
    hand: _Hand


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
            thresholds=standards.thresholds.index,
            x=x,
            masks=masks,
            frames=standards.frames,
            out=out,
            times=times,
            samples=samples,
            at_once=at_once,
            queue=queue,
            hand=_Hand.fitting(layer, at_once),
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
        start = share // job.samples * share_times
        for first in range(start, min(start + share_times, job.times), job.at_once):
            turn = _Turn(sample=share % job.samples, first=first, states=min(job.at_once, job.times - first))
            _find_peaks(layer, job, states, turn)
            slots = _list_candidates(layer, job, turn)
            for index in range(turn.states):
                state = _state_of(job, turn, index)
                for slot in range(slots):
                    job.hand.u[slot] = states[state, job.hand.neurons[slot]]
                job.out[state] += _take_code(job, first + index, row(job.hand.codes, index), slots)
            _add_errors(layer, job, turn, slots)


@inlined
def _state_of(job: _Scoring, turn: _Turn, index: int) -> int:
    return (turn.first + index) * job.samples + turn.sample


@section
def _find_peaks(layer: LayerData, job: _Scoring, states: np.ndarray, turn: _Turn) -> None:
    """The only pass over whole states. It begins each one's energy with 0, or with NaN if the state is not finite."""
    peaks = job.hand.peaks
    clear(peaks, layer.padded)
    for index in range(turn.states):
        state = _state_of(job, turn, index)
        not_finite = 0
        for i in range(layer.neurons):
            size = abs(np.float64(states[state, i]))
            peaks[i] = size if size > peaks[i] else peaks[i]
            not_finite += not size < math.inf
        job.out[state] = math.nan if not_finite else 0.0


@routine
def _list_candidates(layer: LayerData, job: _Scoring, turn: _Turn) -> int:
    """List the neurons of every group that may be active in one of the states, and return their count."""
    hand = job.hand
    squares = hand.u
    one = splat(squares, 1.0)
    squared_strengths(layer.threshold, squares, hand.peaks, layer.padded)
    clear(hand.may_sound, layer.padded)
    for time in range(turn.first, turn.first + turn.states):
        if time > turn.first and job.thresholds[time] == job.thresholds[time - 1]:
            continue
        group_lam = unpack_layer(words_at(job.layer, time), 0, squares).group_lam
        for i in range(0, layer.padded, vector_length(squares)):
            silent = silent_strengths(layer.threshold, group_lam, i)
            store(hand.may_sound, i, if_greater(load(squares, i), silent * silent, one, load(hand.may_sound, i)))
    return list_nonzero(hand.neurons, hand.may_sound, layer.neurons)


@routine
def _take_code(job: _Scoring, time: int, a: Reals, slots: int) -> float:
    """Fill the compact `a` from the hand's `u`, and return its penalty."""
    hand = job.hand
    layer = unpack_layer(words_at(job.layer, time), 0, a)
    padded = round_up(slots, a)
    clear(at(hand.u, slots), padded - slots)
    for slot in range(slots):
        hand.group_lam[slot] = layer.group_lam[hand.neurons[slot]]
    activate(layer.threshold, a, hand.u, hand.group_lam, padded)
    penalty = 0.0
    for slot in range(0, slots, layer.members):
        sigma = group_length(at(a, slot), layer.members)
        if sigma:
            penalty += cost(layer.threshold, sigma, layer.threshold.lam[hand.neurons[slot]])
    return penalty


@routine
def _add_errors(layer: LayerData, job: _Scoring, turn: _Turn, slots: int) -> None:
    """`½ Σ m r²` of each state."""
    hand = job.hand
    for index in range(turn.states):
        image = job.frames[turn.first + index] * job.samples + turn.sample
        paint(layer.geometry, row(hand.residuals, index), job.x, image)
    _subtract_codes(layer, hand, turn.states, slots)
    for index in range(turn.states):
        residual = row(hand.residuals, index)
        weighted = residual
        if layer.masked:
            weighted = hand.weighted
            paint(layer.geometry, weighted, job.masks, job.frames[turn.first + index] * job.samples + turn.sample)
            weigh(weighted, weighted, residual, layer.geometry.canvas_size)
        job.out[_state_of(job, turn, index)] += 0.5 * dot(weighted, residual, layer.geometry.canvas_size)


@section
def _subtract_codes(layer: LayerData, hand: _Hand, states: int, slots: int) -> None:
    """`residual −= Φᵀa` for the states at hand. An atom adds exactly zero to a state in which it is silent."""
    scratch = hand.scratch
    if not layer.geometry.dense:
        whole_code = hand.peaks
        clear(whole_code, layer.padded)
        for slot in range(slots):
            whole_code[hand.neurons[slot]] = row(hand.codes, 0)[slot]
        subtract_code(layer, scratch, row(hand.residuals, 0), whole_code)
        return
    sizes = hand.u
    clear(sizes, slots)
    for index in range(states):
        for slot in range(slots):
            sizes[slot] += abs(row(hand.codes, index)[slot])
    terms = list_nonzero(scratch.active, sizes, slots)
    for term in range(terms):
        scratch.active_rows[term] = layer.minus_atoms.rows[hand.neurons[scratch.active[term]]]
    minus_atoms = Matrix(layer.minus_atoms.values, scratch.active_rows)
    product(hand.residuals, hand.codes, scratch.active, minus_atoms, states, terms, layer.geometry.taps)

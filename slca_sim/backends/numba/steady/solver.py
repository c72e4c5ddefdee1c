"""The steady state, by block coordinate descent on a growing set of groups, with Anderson's extrapolation.

Each round certifies the code by its duality gap over all groups, picks the active groups and the worst violators, and
solves for those alone. Everything is float64, and a float32 code is rounded before it is certified.
"""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.convolution import add_active_rows, add_correlation, paint, subtract_code
from slca_sim.backends.numba.equation.inputs import Inputs
from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.equation.preparation import FREE_GRAM_NEURONS, PreparedLayer
from slca_sim.backends.numba.linalg.groups import gather, neuron_in, scatter
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, dot, weigh
from slca_sim.backends.numba.runtime.jit import kernel, routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Packed, Prototype, Reals, Words, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, is_set, run_kernel, take
from slca_sim.backends.numba.steady import lateral
from slca_sim.backends.numba.steady.extrapolation import extrapolate
from slca_sim.backends.numba.steady.memory import MOST_GRAM_NEURONS, SWEEPS, Memory, unpack_memory
from slca_sim.backends.numba.steady.selection import certify, choose_set
from slca_sim.backends.numba.steady.sweeps import Subproblem, gather_gram, read_correlation, sweep
from slca_sim.backends.protocol import Solution
from slca_sim.model.population import Population

MOST_CYCLES = 40  # of sweeps and an extrapolation, in a round
MOST_ROUNDS = 2000
PATIENCE = 8  # rounds with no better gap or energy: rounding has the last word

MOST_NEURONS_PER_INPUT = 8  # beyond, all the atoms are quicker to read than the active rows of `W`
ROUNDING_SHARE = 0.01  # of `tol`, that rounding may take

# What a round aims for.
TOLERANCE_SHARE = 0.7  # of the gap that is asked for: there is no need to go lower
GAP_SHARE = 0.1  # of the gap that it starts from: the set may be wrong, so it goes no lower
NEARNESS = 3.0  # once the relative gap is below 1 over this, that share shrinks with it


class _Problem(NamedTuple):
    inputs: Inputs
    tol: float
    in_float32: bool  # the code is returned so
    a: Reals  # it comes with the code to start from
    correlation: Reals
    energy: Reals
    gap: Reals
    queue: Queue  # of samples


_unpack_problem = unpacker(_Problem)


def solve(
    prepared: PreparedLayer, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None
) -> Solution:
    """`Backend.solve`, for a layer that is prepared in float64."""
    samples = len(x)
    given = population.given(x.astype(np.float64, copy=False))
    layer = _layer_for(prepared, population, given.x, tol)
    problem = _Problem(
        inputs=Inputs.of(prepared, given, needs_drive=layer.has_weights and layer.geometry.dense),
        tol=tol,
        in_float32=x.dtype == np.float32,
        a=np.zeros((samples, layer.neurons)) if start is None else _first_code(layer, start.astype(x.dtype)),
        correlation=np.empty((samples, layer.neurons)),
        energy=np.empty(samples),
        gap=np.empty(samples),
        queue=Queue.of(samples),
    )
    shared = [Packed(np.float64, layer), Packed(np.float64, problem)]
    calls = [[*shared, Packed(np.float64, Memory.fitting(layer))] for _ in range(min(prepared.threads, samples))]
    run_kernel(_solve, np.float64, calls, problem.queue)
    a = problem.a.astype(x.dtype, copy=False)
    return Solution(a=a, energy=problem.energy, gap=problem.gap, directions=problem.correlation)


def _layer_for(prepared: PreparedLayer, population: Population, x: np.ndarray, tol: float) -> LayerData:
    """With `W`, if that saves work and is accurate enough."""
    dense = population.operator.dense
    pays = _gram_pays(prepared, population, len(x)) if dense else lateral.weights_pay(population, len(x))
    if not (pays and _weights_resolve(prepared, population, x, tol)):
        return prepared.data(population)._replace(has_weights=False)
    if dense:
        prepared.add_gram()
        return prepared.data(population)
    return prepared.data(population)._replace(has_weights=True, minus_weights=lateral.kept_weights(prepared))


def _gram_pays(prepared: PreparedLayer, population: Population, samples: int) -> bool:
    neurons, inputs = population.operator.atoms.shape
    is_wide = neurons > max(FREE_GRAM_NEURONS, MOST_NEURONS_PER_INPUT * inputs)
    return not (population.masked or is_wide) and prepared.gram_pays(samples)


def _first_code(layer: LayerData, start: np.ndarray) -> np.ndarray:
    """A group whose atoms are all zero has no step that could bring it to rest, so it starts there."""
    return np.ascontiguousarray(np.where(layer.group_norms[: layer.neurons] > 0, start, 0), np.float64)


def _weights_resolve(prepared: PreparedLayer, population: Population, x: np.ndarray, tol: float) -> bool:
    """Whether a gap that is computed from `W` is true to well within `tol`. Otherwise it must come from the residual.

    `W = ΦΦᵀ − I` loses short atoms beside the identity, and `‖r‖²` is then a difference of terms as large as `‖x‖²`,
    beside an energy of at least about `lam·‖x‖ / ‖Φ_i‖`.
    """
    norms = prepared.group_norms[prepared.group_norms > 0]
    if not norms.size:
        return True
    longest_input = math.sqrt(np.einsum("ij,ij->i", x, x).max())
    magnification = max(1.0, norms.min() ** -2) * max(1.0, longest_input * norms.max() / np.min(population.lam))
    return bool(np.finfo(np.float64).eps * magnification <= ROUNDING_SHARE * tol)


@kernel
def _solve(layer_words: Words, problem_words: Words, memory_words: Words, prototype: Prototype) -> None:
    layer = unpack_layer(layer_words, 0, prototype)
    problem = _unpack_problem(problem_words, 0, prototype)
    memory = unpack_memory(memory_words, 0, prototype)
    while True:
        sample = take(problem.queue, 1)
        if sample == NO_WORK:
            return
        _solve_sample(layer, problem, memory, sample)
        copy(at(problem.a, sample * layer.neurons), memory.whole.a, layer.neurons)
        copy(at(problem.correlation, sample * layer.neurons), memory.whole.correlation, layer.neurons)


@section
def _solve_sample(layer: LayerData, problem: _Problem, memory: Memory, sample: int) -> None:
    copy(memory.whole.a, at(problem.a, sample * layer.neurons), layer.neurons)
    if layer.masked:
        paint(layer.geometry, memory.descent.mask, problem.inputs.mask, sample)
    if layer.has_weights and not layer.geometry.dense:
        paint(layer.geometry, memory.descent.residual, problem.inputs.x, sample)
        _correlate_canvas(layer, memory.drive, memory.descent.residual)
    best_gap = math.inf
    best_energy = math.inf
    idle_rounds = 0
    rounds = 0
    while True:
        squared_residual = _correlate(layer, problem.inputs, memory, sample)
        energy, gap = certify(
            layer.threshold, memory.whole, layer.threshold.lam, layer.neurons, squared_residual, memory.scores
        )
        relative_gap = gap / energy if energy else 0.0
        rounds += 1
        idle_rounds = 0 if gap < best_gap or energy < best_energy else idle_rounds + 1
        best_gap = min(gap, best_gap)
        best_energy = min(energy, best_energy)
        exhausted = idle_rounds >= PATIENCE or rounds >= MOST_ROUNDS
        if not relative_gap > problem.tol or exhausted or is_set(problem.queue.stop):
            break
        aim = max(TOLERANCE_SHARE * problem.tol * energy, GAP_SHARE * min(1.0, NEARNESS * relative_gap) * gap)
        _improve(layer, problem, memory, squared_residual, aim)
    problem.energy[sample] = energy
    problem.gap[sample] = relative_gap if energy < math.inf else math.nan


@section
def _correlate(layer: LayerData, inputs: Inputs, memory: Memory, sample: int) -> float:
    """Compute `Φr` afresh, and return `‖r‖²`, both through any mask.

    The canvas is left with `r`, or for a layer with `W`, with `x`.
    """
    a, correlation = memory.whole
    canvas = memory.descent.residual
    scratch = memory.descent.scratch
    paint(layer.geometry, canvas, inputs.x, sample)
    if not layer.has_weights:
        subtract_code(layer, scratch, canvas, a)
        weighted = canvas
        if layer.masked:
            weighted = memory.descent.weighted
            weigh(weighted, canvas, memory.descent.mask, layer.geometry.canvas_size)
        _correlate_canvas(layer, correlation, weighted)
        return dot(weighted, canvas, layer.geometry.canvas_size)
    drive = row(inputs.drive, sample) if layer.geometry.dense else memory.drive
    add_scaled(correlation, drive, -1.0, a, layer.padded)
    add_active_rows(scratch, correlation, a, layer.minus_weights, layer.neurons, layer.padded)
    explained = dot(a, drive, layer.padded) + dot(a, correlation, layer.padded)
    return max(0.0, dot(canvas, canvas, layer.geometry.canvas_size) - explained)


@routine
def _correlate_canvas(layer: LayerData, out: Reals, canvas: Reals) -> None:
    clear(out, layer.padded)
    add_correlation(layer, out, canvas)


@section
def _improve(layer: LayerData, problem: _Problem, memory: Memory, squared_residual: float, aim: float) -> None:
    """One round: choose a set, and descend on it until its own gap is at most `aim`."""
    descent = memory.descent
    current = descent.current
    chosen = choose_set(layer.threshold, memory.scores, layer.neurons, memory.first_neurons)
    has_gram = layer.has_weights and chosen.padded <= MOST_GRAM_NEURONS
    subproblem = Subproblem(layer=layer, chosen=chosen, has_gram=has_gram, descent=descent)
    gather(current.a, memory.whole.a, chosen)
    gather(current.correlation, memory.whole.correlation, chosen)
    for slot in range(0, chosen.neurons, chosen.members):
        descent.lam[slot] = layer.threshold.lam[neuron_in(chosen, slot)]
    if has_gram:
        gather_gram(subproblem)
    elif layer.has_weights:
        subtract_code(layer, descent.scratch, descent.residual, memory.whole.a)

    for _ in range(MOST_CYCLES):
        for index in range(SWEEPS):
            sweep(subproblem, at(descent.moves, index * chosen.padded))
        if not has_gram:
            read_correlation(subproblem, current.correlation)
        gap = certify(layer.threshold, current, descent.lam, chosen.neurons, squared_residual, memory.scores).gap
        if not gap > aim or is_set(problem.queue.stop):
            break
        extrapolate(subproblem)

    if problem.in_float32:
        for slot in range(chosen.neurons):
            current.a[slot] = np.float32(current.a[slot])
    scatter(memory.whole.a, current.a, chosen)

"""The weights of `model.imperfections`, made in place from the kernels' own `W`.

That `W` is rounded in the run's dtype, which could tip a weight to the next level. So those near the middle between
two levels are computed again in float64. If even that leaves a doubt, the model's own weights decide.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types

from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.runtime.jit import intrinsic, kernel, routine, section
from slca_sim.backends.numba.runtime.llvm import Definition, Typing, VectorType, emit_load, emit_math, emitting
from slca_sim.backends.numba.runtime.simd import (
    at,
    exceeds,
    fma,
    larger,
    load,
    lowest_bit,
    splat,
    store,
    total,
    vector_length,
)
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Packed, Prototype, Words, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, run_kernel, take
from slca_sim.backends.numba.stepping.gaussian import gaussians_by_key
from slca_sim.model.imperfections import ImperfectWeights
from slca_sim.model.noise import fixed_keys
from slca_sim.model.population import Population

LEAST_NEURONS = 256  # for fewer, the model's own code takes no longer
BAND = 32  # rows that a thread takes at a time
OTHER_ROUNDINGS = 8  # in a weight's level, beside one for each term of its sum
MOST_DOUBT = 0.05  # of a quantum; with more, too many weights would be computed again
TIE_DOUBTS = 8  # twice what the model's weight and quantum, and those here, may be off together
MOST_PEAKS_PER_NEURON = 4  # weights that may be the largest


class _Levels(NamedTuple):
    quantum: float = 0.0
    doubt: float = 0.0  # how far a weight may be off, in quanta
    tie: float = 0.0  # this near to the middle between two levels, the model might choose the other


class _Job(NamedTuple):
    minus_weights: Matrix
    minus_atoms: Matrix
    padded: int
    padded_taps: int
    levels: _Levels
    spread: float
    keys: Ints  # of each target's draws
    ties: Doubles  # one flag
    queue: Queue  # of sources


_unpack_job = unpacker(_Job)


def prepare_layer(population: Population, dtype: np.dtype, threads: int) -> PreparedLayer:
    """With the population's own weights, if it has any."""
    recipe = population.own_weights
    if not isinstance(recipe, ImperfectWeights) or not _starts_from_atoms(recipe):
        return PreparedLayer(population.operator, dtype, threads, population.weights)
    prepared = PreparedLayer(population.operator, dtype, threads)
    minus_weights = _follow(recipe, prepared)
    if minus_weights is None:
        return PreparedLayer(population.operator, dtype, threads, recipe.matrix)
    prepared.adopt_weights(minus_weights, is_symmetric=not recipe.spread)
    return prepared


def _starts_from_atoms(recipe: ImperfectWeights) -> bool:
    operator = recipe.operator
    return operator.dense and operator.neurons >= LEAST_NEURONS and recipe.lateral is None and recipe.real is None


def _follow(recipe: ImperfectWeights, prepared: PreparedLayer) -> Matrix | None:
    """`−Wᵀ`, or None if its levels can't be told quickly and surely."""
    # No weight is larger than `_scale`, so this is known before any is computed.
    if recipe.bits is not None and _error(recipe, prepared.dtype) > MOST_DOUBT * recipe.quantum(_scale(recipe)):
        return None
    minus_weights = prepared.ideal_weights()
    levels = _Levels() if recipe.bits is None else _plan_levels(recipe, minus_weights)
    if levels is None:
        return None
    job = _Job(
        minus_weights=minus_weights,
        minus_atoms=prepared.minus_atoms,
        padded=prepared.padded,
        padded_taps=prepared.geometry.padded_taps,
        levels=levels,
        spread=recipe.spread,
        keys=fixed_keys(recipe.seed, recipe.stream, np.arange(prepared.padded)).view(np.int64),
        ties=np.zeros(1),
        queue=Queue.of(recipe.operator.neurons),
    )
    threads = min(prepared.threads, recipe.operator.neurons // BAND)
    run_kernel(_spoil, prepared.dtype, [[Packed(prepared.dtype, job)]] * threads, job.queue)
    return None if job.ties[0] else minus_weights


def _scale(recipe: ImperfectWeights) -> float:
    return max(1.0, recipe.operator.longest_atom**2)


def _error(recipe: ImperfectWeights, dtype: np.dtype) -> float:
    """The most that an ideal weight is off when it is summed in this dtype, in any order."""
    roundings = recipe.operator.atoms.shape[1] + OTHER_ROUNDINGS
    return roundings * float(np.finfo(dtype).eps) / 2 * _scale(recipe)


def _plan_levels(recipe: ImperfectWeights, minus_weights: Matrix) -> _Levels | None:
    """The quantum comes from the few weights that may be the largest, in float64."""
    values = minus_weights.values
    error = _error(recipe, values.dtype)
    peaks = np.maximum(values.max(axis=1), -values.min(axis=1))
    least_peak = float(peaks.max()) - 2 * error
    if not error < MOST_DOUBT * recipe.quantum(least_peak) < np.inf:
        return None
    rows = np.flatnonzero(peaks >= least_peak)
    places, targets = np.nonzero(np.abs(values[rows]) >= least_peak)
    if len(targets) > MOST_PEAKS_PER_NEURON * len(values):
        return None
    sources = rows[places]
    atoms = recipe.operator.atoms
    exact = np.einsum("ij,ij->i", atoms[sources], atoms[targets], dtype=np.float64) - (sources == targets)
    quantum = recipe.quantum(float(np.abs(exact).max()))
    tie = TIE_DOUBTS * _error(recipe, np.dtype(np.float64)) / quantum
    return _Levels(quantum=quantum, doubt=error / quantum + tie, tie=tie)


@kernel
def _spoil(job_words: Words, prototype: Prototype) -> None:
    job = _unpack_job(job_words, 0, prototype)
    while True:
        first = take(job.queue, BAND)
        if first == NO_WORK:
            return
        for source in range(first, min(first + BAND, job.queue.length)):
            if job.levels.quantum:
                _quantise(job, source)
            if job.spread:
                _mismatch(job, source)


@section
def _quantise(job: _Job, source: int) -> None:
    weights = row(job.minus_weights, source)
    quantum = job.levels.quantum
    for i in range(0, job.padded, vector_length(weights)):
        scaled = load(weights, i) * splat(weights, 1 / quantum)
        level = _rounded(scaled)
        store(weights, i, level * splat(weights, quantum))
        doubtful = exceeds(larger(scaled - level, level - scaled), splat(weights, 0.5 - job.levels.doubt))
        while doubtful:
            target = i + lowest_bit(doubtful)
            doubtful &= doubtful - 1
            weights[target] = _exact_level(job, source, target) * quantum


@routine
def _exact_level(job: _Job, source: int, target: int) -> float:
    """Of `−W`."""
    left = row(job.minus_atoms, source)
    right = row(job.minus_atoms, target)
    summed = splat(job.ties, 0.0)
    for i in range(0, job.padded_taps, vector_length(job.ties)):
        summed = fma(_load_doubles(left, i), _load_doubles(right, i), summed)
    scaled = ((1.0 if source == target else 0.0) - total(summed)) / job.levels.quantum
    level = float(round(scaled))
    if abs(scaled - level) >= 0.5 - job.levels.tie:
        job.ties[0] = 1.0
    return level


@section
def _mismatch(job: _Job, source: int) -> None:
    weights = row(job.minus_weights, source)
    for i in range(0, job.padded, vector_length(weights)):
        draws = gaussians_by_key(weights, at(job.keys, i), source)
        store(weights, i, load(weights, i) * fma(splat(weights, job.spread), draws, splat(weights, 1.0)))


@intrinsic
def _rounded(typing: Typing, vector: VectorType) -> Definition:
    return vector(vector), emitting(lambda builder, value: emit_math(builder, "rint", value))


@intrinsic
def _load_doubles(typing: Typing, pointer: types.CPointer, index: types.Integer) -> Definition:
    """As many numbers as fill a vector of float64."""
    doubles = VectorType(types.float64)
    stored = ir.VectorType(VectorType(pointer.dtype).llvm.element, doubles.count)

    def emit(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value) -> ir.Value:
        return builder.fpext(emit_load(builder, base, offset, stored), doubles.llvm)

    return doubles(pointer, types.int64), emitting(emit)

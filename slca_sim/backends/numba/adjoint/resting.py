"""The linear solve at a steady state: conjugate gradients on each sample's active groups alone.

`backends.numpy.implicit` has the equations and the same iteration in array code. The threshold reaches this kernel
only as the root `S` of its Jacobian, so it serves any. Everything is float64.
"""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.adjoint.active import correlate, select_active
from slca_sim.backends.numba.adjoint.gradient import through_weights
from slca_sim.backends.numba.equation.convolution import Scratch, paint, subtract_code
from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.groups import Selection, gather, scatter, sum_groups
from slca_sim.backends.numba.linalg.symmetric import gather_triangle, symmetric_product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, dot, weigh
from slca_sim.backends.numba.runtime.jit import kernel, routine, section
from slca_sim.backends.numba.runtime.simd import at, fma, load, store, vector_length
from slca_sim.backends.numba.runtime.structs import Ints, Packed, Prototype, Reals, Words, aligned, integers, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, is_set, run_kernel, take
from slca_sim.backends.numpy.implicit import System
from slca_sim.backends.protocol import SADDLE, SINGULAR, SOLVED
from slca_sim.model.population import Population


class _Root(NamedTuple):
    """As in `implicit.Root`."""

    across: Reals
    radial: Reals
    theta: Reals


class _Problem(NamedTuple):
    """`implicit.System`, and room for the answers."""

    root: _Root
    right: Reals
    masks: Reals  # if the layer is masked
    longest_y: Reals
    most_iterations: Ints
    tol: float
    y: Reals  # it comes as zeros
    outcomes: Ints
    queue: Queue  # of samples


class _Memory(NamedTuple):
    """One thread's. The vectors are compact, apart from `whole`."""

    first_neurons: Ints
    root: _Root
    y: Reals
    residual: Reals
    direction: Reals
    image: Reals  # the matrix times the direction
    adjoint: Reals  # `S` times the direction
    overlaps: Reals
    whole: Reals
    minus_weights: Reals  # its triangle
    canvas: Reals
    mask: Reals  # a canvas
    scratch: Scratch

    @classmethod
    def fitting(cls, layer: LayerData) -> "_Memory":
        def vector() -> np.ndarray:
            return aligned(layer.padded, np.float64)

        weights = aligned(layer.padded**2 if layer.has_weights else 0, np.float64, zeroed=False)
        return cls(
            first_neurons=integers(layer.padded),
            root=_Root(across=vector(), radial=vector(), theta=vector()),
            y=vector(),
            residual=vector(),
            direction=vector(),
            image=vector(),
            adjoint=vector(),
            overlaps=vector(),
            whole=vector(),
            minus_weights=weights,
            canvas=aligned(layer.geometry.canvas_size, np.float64),
            mask=aligned(layer.geometry.canvas_size, np.float64),
            scratch=Scratch.fitting([layer], np.float64),
        )


_unpack_problem = unpacker(_Problem)
_unpack_memory = unpacker(_Memory)


def solve(prepared: PreparedLayer, population: Population, system: System, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """An `implicit.Solver`, for a layer that is prepared in float64."""
    samples = len(system.right)
    has_weights = through_weights(prepared, population, samples)
    if has_weights:
        prepared.add_gram()
    layer = prepared.data(population)._replace(has_weights=has_weights)
    mask = population.given(system.x).mask
    problem = _Problem(
        root=_Root(*map(np.ascontiguousarray, system.root)),
        right=np.ascontiguousarray(system.right),
        masks=None if mask is None else np.ascontiguousarray(mask),
        longest_y=system.longest_y,
        most_iterations=system.most_iterations.astype(np.int64),
        tol=tol,
        y=np.zeros(system.right.shape),
        outcomes=integers(samples),
        queue=Queue.of(samples),
    )
    shared = [Packed(np.float64, layer), Packed(np.float64, problem)]
    calls = [[*shared, Packed(np.float64, _Memory.fitting(layer))] for _ in range(min(prepared.threads, samples))]
    run_kernel(_solve, np.float64, calls, problem.queue)
    return problem.y, problem.outcomes


@kernel
def _solve(layer_words: Words, problem_words: Words, memory_words: Words, prototype: Prototype) -> None:
    layer = unpack_layer(layer_words, 0, prototype)
    problem = _unpack_problem(problem_words, 0, prototype)
    memory = _unpack_memory(memory_words, 0, prototype)
    while True:
        sample = take(problem.queue, 1)
        if sample == NO_WORK:
            return
        chosen = _take_up(layer, problem, memory, sample)
        problem.outcomes[sample] = _iterate(layer, problem, memory, chosen, sample)
        scatter(at(problem.y, sample * layer.neurons), memory.y, chosen)


@section
def _take_up(layer: LayerData, problem: _Problem, memory: _Memory, sample: int) -> Selection:
    """Make the compact copy of a sample's equations."""
    start = sample * layer.neurons
    copy(memory.whole, at(problem.root.across, start), layer.neurons)
    chosen = select_active(memory.whole, memory.first_neurons, layer.neurons, layer.members)
    _gather_row(layer, memory, memory.root.across, at(problem.root.across, start), chosen)
    _gather_row(layer, memory, memory.root.radial, at(problem.root.radial, start), chosen)
    _gather_row(layer, memory, memory.root.theta, at(problem.root.theta, start), chosen)
    _gather_row(layer, memory, memory.residual, at(problem.right, start), chosen)
    clear(memory.whole, layer.padded)
    if layer.has_weights:
        gather_triangle(memory.minus_weights, layer.minus_weights, chosen)
    if layer.masked:
        paint(layer.geometry, memory.mask, problem.masks, sample)
    return chosen


@routine
def _gather_row(layer: LayerData, memory: _Memory, out: Reals, source: Reals, chosen: Selection) -> None:
    """By way of a row of our own, since `gather` reads past the end."""
    copy(memory.whole, source, layer.neurons)
    gather(out, memory.whole, chosen)


@section
def _iterate(layer: LayerData, problem: _Problem, memory: _Memory, chosen: Selection, sample: int) -> int:
    """Find `y`, and say how that ended."""
    size = chosen.padded
    residual = memory.residual
    direction = memory.direction
    clear(memory.y, size)
    copy(direction, residual, size)
    square = dot(residual, residual, size)
    aim = problem.tol**2 * square
    outcome = SOLVED
    for _ in range(problem.most_iterations[sample]):
        hopeful = math.sqrt(dot(memory.y, memory.y, size)) <= problem.longest_y[sample]
        if not (square > aim and hopeful) or is_set(problem.queue.stop):
            break
        _multiply(layer, memory, chosen)
        curvature = dot(direction, memory.image, size)
        if curvature < 0:
            outcome = SADDLE
        add_scaled(memory.y, memory.y, square / curvature, direction, size)
        add_scaled(residual, residual, -square / curvature, memory.image, size)
        next_square = dot(residual, residual, size)
        add_scaled(direction, residual, next_square / square, direction, size)
        square = next_square
    return outcome if square <= aim else SINGULAR


@section
def _multiply(layer: LayerData, memory: _Memory, chosen: Selection) -> None:
    """`image = (I + S W S) direction`."""
    size = chosen.padded
    image = memory.image
    _apply_root(memory, chosen, memory.adjoint, memory.direction)
    if layer.has_weights:
        clear(image, size)
        symmetric_product(image, memory.minus_weights, memory.adjoint, size, False)
    else:
        # −W = I − ΦΦᵀ
        scatter(memory.whole, memory.adjoint, chosen)
        clear(memory.canvas, layer.geometry.canvas_size)
        subtract_code(layer, memory.scratch, memory.canvas, memory.whole)
        if layer.masked:
            weigh(memory.canvas, memory.canvas, memory.mask, layer.geometry.canvas_size)
        correlate(layer, memory.scratch, chosen, memory.canvas, memory.whole)
        gather(image, memory.whole, chosen)
    _apply_root(memory, chosen, image, image)
    add_scaled(image, memory.direction, -1.0, image, size)


@routine
def _apply_root(memory: _Memory, chosen: Selection, out: Reals, values: Reals) -> None:
    root = memory.root
    weigh(memory.overlaps, root.theta, values, chosen.padded)
    sum_groups(memory.overlaps, chosen.padded, chosen.members)
    for i in range(0, chosen.padded, vector_length(out)):
        radial = load(root.radial, i) * load(memory.overlaps, i)
        store(out, i, fma(load(root.across, i), load(values, i), radial))

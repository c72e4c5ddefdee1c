"""The discrete adjoint of a fixed-step Runge-Kutta run, in plain array code, for NumPy and CuPy alike.

docs/gradients.md derives it. The adjoint is the loss's gradient with respect to the state at the start of a step, and
each name that begins with `by_` is the loss's gradient with respect to what follows.
"""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from slca_sim.backends.numpy.stages import Point, looks_unstable, runge_kutta_step
from slca_sim.backends.protocol import Gradient, Unrolling
from slca_sim.model.arrays import Array, batches, namespace
from slca_sim.model.network import Network
from slca_sim.model.population import Population

TAPE_NUMBERS = 2**25  # stage states kept at once; a larger batch is split


def gradient(
    population: Population, x: Array, unrolling: Unrolling, to_host: Callable[[Array], np.ndarray] = np.asarray
) -> Gradient:
    operator = population.operator
    taped = unrolling.steps * unrolling.table.stages if unrolling.unrolled else 0
    by_atoms = namespace(x).zeros_like(operator.atoms)
    results = []
    with np.errstate(over="ignore", invalid="ignore"):
        for part in batches(len(x), taped * operator.neurons + 8 * operator.footprint, TAPE_NUMBERS):
            results.append([to_host(array) for array in _accumulate(population, x[part], unrolling, by_atoms)])
    loss, a, unstable_steps = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return Gradient(loss, to_host(by_atoms), a, unstable_steps)


def _accumulate(population: Population, x: Array, unrolling: Unrolling, by_atoms: Array) -> tuple[Array, Array, Array]:
    """Add these samples' gradient to `by_atoms`. Return their loss, final code and count of unstable steps."""
    operator = population.operator
    last, tape, unstable_steps = _forward(population, x, unrolling)

    given = population.given(x)
    residual = given.x - operator.synthesise(last.a)
    weighted = given.weighted(residual)
    loss = 0.5 * (weighted.astype(np.float64) * residual).sum(axis=1)
    by_code = -operator.analyse(weighted)
    by_atoms -= operator.outer(last.a, weighted)
    if unrolling.penalised:
        groups = population.grouped(last.a)
        loss += population.threshold.penalty(groups, population.lam)
        by_code += population.threshold.penalty_gradient(groups, population.lam).reshape(by_code.shape)

    adjoint = population.derivative(last.u, by_code)
    for stages in reversed(tape):
        adjoint = _step_back(population, x, unrolling, stages, adjoint, by_atoms)
    return loss, last.a, unstable_steps


def _forward(population: Population, x: Array, unrolling: Unrolling) -> tuple[Point, list[list[Array]], Array]:
    """The last point, the state at every stage of every step, and the count of unstable steps."""
    xp = namespace(x)
    network = Network((population,))
    here = Point.at(network, xp.zeros((len(x), network.size), x.dtype), x)
    tape = []
    unstable_steps = xp.zeros(len(x), np.int64)
    for _ in range(unrolling.steps):
        points = runge_kutta_step(network, [x] * unrolling.table.stages, unrolling.table, here, unrolling.dt)
        unstable_steps += looks_unstable(points, unrolling.dt, unrolling.table, network.steepest)
        here = points[-1]
        if unrolling.unrolled:
            tape.append([point.u for point in points[:-1]])
    return here, tape, unstable_steps


def _step_back(
    population: Population, x: Array, unrolling: Unrolling, stages: list[Array], adjoint: Array, by_atoms: Array
) -> Array:
    """Carry the adjoint from the end of a step to its start, and add the step's share of the gradient."""
    weights = unrolling.table.extended.tolist()
    by_stage = {len(stages): adjoint}
    for stage, u in reversed(list(enumerate(stages))):
        by_slope = unrolling.dt * reduce(add, (weights[later][stage] * value for later, value in by_stage.items()))
        by_target = by_slope * population.rates
        by_code = _through_target(population, x, population.activate(u), by_target, by_atoms)
        by_stage[stage] = population.derivative(u, by_code) - by_target
    return reduce(add, by_stage.values())


def _through_target(population: Population, x: Array, a: Array, by_target: Array, by_atoms: Array) -> Array:
    """The transpose of `Population.target`: add its share to `by_atoms`, and return that of the code."""
    operator = population.operator
    given = population.given(x)
    if population.weights is not None:
        by_atoms += operator.outer(by_target, given.x)
        return -by_target @ population.weights
    image = given.weighted(operator.synthesise(by_target))
    residual = given.weighted(given.x - operator.synthesise(a))
    by_atoms += operator.outer(by_target, residual) - operator.outer(a, image)
    return by_target - operator.analyse(image)

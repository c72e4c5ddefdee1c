"""The discrete adjoint of a fixed-step Runge-Kutta run, in plain array code, for NumPy and CuPy alike.

docs/gradients.md derives it. `p` is the loss's gradient with respect to the state at the start of a step.
"""

from collections.abc import Callable

import numpy as np

from slca_sim.backends.protocol import Gradient, Unrolling, batches
from slca_sim.backends.stages import Point, runge_kutta_step, strike
from slca_sim.checks import Array
from slca_sim.model.arrays import length, namespace, ratio
from slca_sim.model.network import Network, Population

TAPE_NUMBERS = 2**25  # stage states kept at once; a larger batch is split


def gradient(
    population: Population, x: Array, unrolling: Unrolling, to_host: Callable[[Array], np.ndarray] = np.asarray
) -> Gradient:
    operator = population.operator
    taped = unrolling.steps * unrolling.table.stages if unrolling.unrolled else 0
    total, results = namespace(x).zeros_like(operator.atoms), []
    with np.errstate(over="ignore", invalid="ignore"):
        for part in batches(len(x), taped * operator.neurons + 8 * operator.footprint, TAPE_NUMBERS):
            results.append([to_host(array) for array in _accumulate(population, x[part], unrolling, total)])
    loss, a, strikes = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return Gradient(loss, to_host(total), a, strikes)


def _accumulate(population: Population, x: Array, unrolling: Unrolling, total: Array) -> tuple[Array, Array, Array]:
    """Add these samples' gradient to `total`, and return their loss, final code and strikes."""
    xp, operator, network = namespace(x), population.operator, Network((population,))
    u = xp.zeros((len(x), operator.neurons), x.dtype)
    here, tape, strikes = Point(u, *network.evaluate(u, x)), [], xp.zeros(len(x), np.int64)
    for _ in range(unrolling.steps):
        points = runge_kutta_step(network, x, unrolling.table, here, unrolling.dt)
        strikes += strike(points, unrolling.dt, unrolling.table)
        here = points[-1]
        if unrolling.unrolled:
            tape.append([point.u for point in points[:-1]])

    residual = x - operator.synthesise(here.a)
    loss = 0.5 * (residual.astype(np.float64) ** 2).sum(axis=1)
    by_code = -operator.analyse(residual)
    total -= operator.outer(here.a, residual)
    if unrolling.penalised:
        grouped = population.grouped(here.a)
        loss += population.threshold.penalty(grouped, population.lam)
        by_code += population.lam * ratio(grouped, length(grouped)[..., None]).reshape(by_code.shape)

    p = population.derivative(here.u, by_code)
    for stages in reversed(tape):
        p = _step_back(population, x, unrolling, stages, p, total)
    return loss, here.a, strikes


def _step_back(
    population: Population, x: Array, unrolling: Unrolling, stages: list[Array], p: Array, total: Array
) -> Array:
    """Carry `p` from the end of a step to its start, and add the step's share of the gradient to `total`."""
    operator, h, weights = population.operator, unrolling.dt / population.tau, unrolling.table.extended.tolist()
    by_stage = {len(stages): p}
    for stage, u in reversed(list(enumerate(stages))):
        by_slope = h * sum(weights[later][stage] * value for later, value in by_stage.items())
        a, image = population.activate(u), operator.synthesise(by_slope)
        total += operator.outer(by_slope, x - operator.synthesise(a)) - operator.outer(a, image)
        by_stage[stage] = -by_slope - population.derivative(u, operator.analyse(image) - by_slope)
    return sum(by_stage.values())

"""The steady state by accelerated proximal gradient descent with restarts, for NumPy and CuPy alike."""

from collections.abc import Callable

import numpy as np

from slca_sim.backends.protocol import Solution, batches
from slca_sim.checks import Array
from slca_sim.model.arrays import namespace
from slca_sim.model.network import Population

ROUND = 20  # iterations between two looks at the gap
MOST_ROUNDS = 5000
PATIENCE = 150  # rounds with no better gap or energy: rounding has the last word


def solve(
    population: Population,
    x: np.ndarray,
    tol: float,
    to_device: Callable[[np.ndarray], Array] = np.asarray,
    to_host: Callable[[Array], np.ndarray] = np.asarray,
) -> Solution:
    """Works in float64, but certifies the code after it is rounded to the population's dtype."""
    step = 1 / max(population.operator.lipschitz, 1e-30)
    double = population.mapped(lambda array: to_device(array.astype(np.float64)))
    parts = []
    for part in batches(len(x), population.operator.footprint):
        inputs = to_device(x[part].astype(np.float64))
        a = _descend(double, inputs, step, tol, x.dtype).astype(x.dtype)
        parts.append(Solution(*map(to_host, (a, *double.certificate(a, inputs)))))
    return Solution.joined(parts)


def _descend(population: Population, x: Array, step: float, tol: float, dtype: np.dtype) -> Array:
    xp, operator = namespace(x), population.operator
    result = xp.zeros((len(x), operator.neurons))
    live, a, ahead, age = xp.arange(len(x)), result.copy(), result.copy(), xp.zeros((len(x), 1))
    best_gap, best_energy, idle = xp.full(len(x), np.inf), xp.full(len(x), np.inf), xp.zeros(len(x))
    for _ in range(MOST_ROUNDS):
        energy, gap, _ = population.certificate(a.astype(dtype), x)
        idle = xp.where((gap < best_gap) | (energy < best_energy), 0, idle + 1)
        best_gap, best_energy = xp.minimum(gap, best_gap), xp.minimum(energy, best_energy)
        result[live] = a
        going = xp.flatnonzero((gap > tol) & (idle < PATIENCE))
        if not len(going):
            break
        live, x, a, ahead, age, best_gap, best_energy, idle = (
            array[going] for array in (live, x, a, ahead, age, best_gap, best_energy, idle)
        )
        for _ in range(ROUND):
            moved = ahead + step * operator.analyse(x - operator.synthesise(ahead))
            new = population.threshold.activate(population.grouped(moved), step * population.lam).reshape(a.shape)
            # Momentum restarts where it points uphill.
            age = (age + 1) * (((ahead - new) * (new - a)).sum(axis=1, keepdims=True) <= 0)
            a, ahead = new, new + age / (age + 3) * (new - a)
    return result

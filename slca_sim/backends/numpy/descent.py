"""The steady state by accelerated proximal gradient descent with restarts, for NumPy and CuPy alike."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slca_sim.backends.protocol import Solution
from slca_sim.model.arrays import Array, batches, namespace
from slca_sim.model.population import Population

ROUND = 20  # iterations between two looks at the gap
MOST_ROUNDS = 5000
PATIENCE = 150  # rounds with no better gap or energy: rounding has the last word


class Search(NamedTuple):
    """The samples that are still being solved for. Each array has them first."""

    samples: Array
    x: Array
    a: Array
    ahead: Array  # `a` carried on by its momentum
    age: Array  # iterations since the momentum restarted
    best_gap: Array
    best_energy: Array
    idle_rounds: Array


def solve(
    population: Population,
    x: np.ndarray,
    tol: float,
    start: np.ndarray | None = None,
    to_device: Callable[[np.ndarray], Array] = np.asarray,
    to_host: Callable[[Array], np.ndarray] = np.asarray,
) -> Solution:
    """Works in float64, but certifies the code after it is rounded to the population's dtype."""
    step = 1 / max(population.operator.lipschitz, 1e-30)
    double = population.mapped(lambda array: to_device(array.astype(np.float64)))
    parts = []
    for part in batches(len(x), population.operator.footprint):
        inputs = to_device(x[part].astype(np.float64))
        first = np.zeros((len(inputs), population.operator.neurons)) if start is None else start[part]
        a = _descend(double, inputs, to_device(first.astype(np.float64)), step, tol, x.dtype).astype(x.dtype)
        parts.append(Solution(*map(to_host, (a, *double.certificate(a, inputs)))))
    return Solution.joined(parts)


def _descend(population: Population, x: Array, start: Array, step: float, tol: float, dtype: np.dtype) -> Array:
    xp = namespace(x)
    count = len(x)
    result = xp.zeros((count, population.operator.neurons))
    search = Search(
        samples=xp.arange(count),
        x=x,
        a=start,
        ahead=start,
        age=xp.zeros((count, 1)),
        best_gap=xp.full(count, np.inf),
        best_energy=xp.full(count, np.inf),
        idle_rounds=xp.zeros(count),
    )
    for _ in range(MOST_ROUNDS):
        result[search.samples] = search.a
        energy, gap, _correlation = population.certificate(search.a.astype(dtype), search.x)
        improved = (gap < search.best_gap) | (energy < search.best_energy)
        search = search._replace(
            idle_rounds=xp.where(improved, 0, search.idle_rounds + 1),
            best_gap=xp.minimum(gap, search.best_gap),
            best_energy=xp.minimum(energy, search.best_energy),
        )
        going = xp.flatnonzero((gap > tol) & (search.idle_rounds < PATIENCE))
        if not len(going):
            break
        search = Search(*(array[going] for array in search))
        for _ in range(ROUND):
            search = _iterate(population, search, step)
    return result


def _iterate(population: Population, search: Search, step: float) -> Search:
    operator = population.operator
    given = population.given(search.x)
    moved = search.ahead + step * operator.analyse(given.weighted(given.x - operator.synthesise(search.ahead)))
    a = population.threshold.proximal(population.grouped(moved), population.lam, step).reshape(moved.shape)
    # Momentum restarts where it points uphill.
    downhill = ((search.ahead - a) * (a - search.a)).sum(axis=1, keepdims=True) <= 0
    age = (search.age + 1) * downhill
    return search._replace(a=a, ahead=a + age / (age + 3) * (a - search.a), age=age)

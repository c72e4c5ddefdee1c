"""The steady state by accelerated proximal gradient descent with restarts. backends/cupy/descent.py follows it."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.protocol import Solution
from slca_sim.model.arrays import batches
from slca_sim.model.population import Population

ROUND = 20  # iterations between two looks at the gap
MOST_ROUNDS = 5000
PATIENCE = 150  # rounds with no better gap or energy: rounding has the last word


class Search(NamedTuple):
    """The samples that are still being solved for. Each array has them first."""

    x: np.ndarray
    a: np.ndarray
    ahead: np.ndarray  # `a` carried on by its momentum
    age: np.ndarray  # iterations since the momentum restarted


class Watch:
    """Which `samples` are still worth another round."""

    def __init__(self, count: int, tol: float) -> None:
        self.samples = np.arange(count)
        self._tol = tol
        self._best_gap = np.full(count, np.inf)
        self._best_energy = np.full(count, np.inf)
        self._idle_rounds = np.zeros(count, int)

    def narrow(self, energy: np.ndarray, gap: np.ndarray) -> np.ndarray:
        """Take in a round's result for `samples`, and keep those that go on. It returns their places among the old."""
        improved = (gap < self._best_gap) | (energy < self._best_energy)
        idle_rounds = np.where(improved, 0, self._idle_rounds + 1)
        going = np.flatnonzero((gap > self._tol) & (idle_rounds < PATIENCE))
        self.samples = self.samples[going]
        self._best_gap = np.minimum(gap, self._best_gap)[going]
        self._best_energy = np.minimum(energy, self._best_energy)[going]
        self._idle_rounds = idle_rounds[going]
        return going


def step_for(lipschitz: float) -> float:
    return 1 / max(lipschitz, 1e-30)


def solve(population: Population, x: np.ndarray, tol: float, start: np.ndarray | None = None) -> Solution:
    """Works in float64, but certifies the code after it is rounded to the population's dtype."""
    step = step_for(population.operator.lipschitz)
    double = population.mapped(lambda array: array.astype(np.float64))
    parts = []
    for part in batches(len(x), population.operator.footprint):
        inputs = x[part].astype(np.float64)
        first = np.zeros((len(inputs), population.operator.neurons)) if start is None else start[part]
        a = _descend(double, inputs, first.astype(np.float64), step, tol, x.dtype).astype(x.dtype)
        parts.append(Solution(a, *double.certificate(a, inputs)))
    return Solution.joined(parts)


def _descend(
    population: Population, x: np.ndarray, start: np.ndarray, step: float, tol: float, dtype: np.dtype
) -> np.ndarray:
    result = np.zeros_like(start)
    search = Search(x, start, start, age=np.zeros((len(x), 1)))
    watch = Watch(len(x), tol)
    for _ in range(MOST_ROUNDS):
        result[watch.samples] = search.a
        energy, gap, _correlation = population.certificate(search.a.astype(dtype), search.x)
        going = watch.narrow(energy, gap)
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

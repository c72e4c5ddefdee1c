"""The steady state of any one layer, by the method of backends/numpy/descent.py.

An iteration is at most five launches and products. The host waits once a round, to look at the gap.
"""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import structs
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.convolution import Seen
from slca_sim.backends.cupy.energy import DOUBLE, batch_numbers, certificate
from slca_sim.backends.cupy.layers import LayerOnCard
from slca_sim.backends.numpy.descent import MOST_ROUNDS, ROUND, Watch, step_for
from slca_sim.backends.protocol import Solution
from slca_sim.model.arrays import batches
from slca_sim.model.lanczos import largest_eigenvalue
from slca_sim.model.population import Population

MOST_HOST_FOOTPRINT = 2**18  # beyond it, the card applies the operator in the search for `L`


class Search(NamedTuple):
    """The samples that are still being solved for. Each array has them first."""

    rows: DeviceArray
    a: DeviceArray
    ahead: DeviceArray  # `a` carried on by its momentum
    age: DeviceArray  # iterations since the momentum restarted


def solve(card: Card, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None = None) -> Solution:
    """`Backend.solve`."""
    layer = LayerOnCard(card, population, DOUBLE)
    step = step_for(_lipschitz(layer))
    solutions = []
    for part in batches(len(x), population.operator.footprint, batch_numbers(card)):
        seen = layer.seen(x[part])
        if start is None:
            first = card.cupy.zeros((len(seen.values), population.operator.neurons))
        else:
            first = card.upload(start[part].astype(DOUBLE))
        a = _descend(layer, seen, first, step, tol, x.dtype).astype(x.dtype, copy=False)
        energy, gap, correlation = certificate(layer, a.astype(DOUBLE, copy=False), seen)
        solutions.append(Solution(card.download(a), energy, gap, card.download(correlation)))
    return Solution.joined(solutions)


def _lipschitz(layer: LayerOnCard) -> float:
    card = layer.card
    operator = layer.operator

    def there_and_back(rows: np.ndarray) -> np.ndarray:
        return -card.download(layer.basis.residual(layer.basis.analyse(card.upload(rows)), Seen()))

    def estimate() -> float:
        if operator.footprint <= MOST_HOST_FOOTPRINT:
            return operator.lipschitz
        return largest_eigenvalue(there_and_back, operator.inputs)

    return card.kept(("lipschitz", structs.geometry(operator).tobytes()), operator.atoms, estimate)


def _descend(
    layer: LayerOnCard, seen: Seen, start: DeviceArray, step: float, tol: float, dtype: np.dtype
) -> DeviceArray:
    card = layer.card
    result = layer.new_codes(len(start))
    search = Search(seen.values, start, start, card.cupy.zeros(len(start)))
    watch = Watch(len(start), tol)
    for _ in range(MOST_ROUNDS):
        rounded = search.a.astype(dtype, copy=False).astype(DOUBLE, copy=False)
        energy, gap, _correlation = certificate(layer, rounded, seen)
        samples = watch.samples
        going = watch.narrow(energy, gap)
        if len(going) < len(samples):
            result[card.upload(samples)] = search.a
            if not len(going):
                return result
            places = card.upload(going)
            search = Search(*(array[places] for array in search))
            seen = seen._replace(values=search.rows)
        for _ in range(ROUND):
            search = _iterate(layer, seen, search, step)
    result[card.upload(watch.samples)] = search.a
    return result


def _iterate(layer: LayerOnCard, seen: Seen, search: Search, step: float) -> Search:
    samples = len(search.a)
    uphill = layer.by_group(samples).parts(DOUBLE)
    a = layer.basis.analyse(layer.basis.residual(search.ahead, seen))
    layer.launch("shrink_groups", samples, *layer.penalty, np.float64(step), search.a, search.ahead, a, uphill)
    ahead = layer.new_codes(samples)
    age = layer.card.cupy.empty(samples)
    layer.launch("carry_on", samples, layer.groups, uphill, search.age, age, search.a, a, ahead)
    return Search(search.rows, a, ahead, age)

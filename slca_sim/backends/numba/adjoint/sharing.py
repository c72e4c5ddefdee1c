"""Which thread takes which samples. Only counted work decides, so that each thread's sums repeat bit for bit."""

import heapq

import numpy as np

from slca_sim.backends.numba.stepping.job import Firing

OVERHEAD_NEURONS = 128  # a sample's passes over its rows cost as much as so many more rows of its `W`


def in_turn(samples: int, threads: int) -> list[np.ndarray]:
    """For samples of which nothing is known yet."""
    return [np.arange(thread, samples, threads) for thread in range(threads)]


def by_firing(firing: Firing, steps: int, threads: int) -> list[np.ndarray]:
    """The dearest sample first, each to the thread that has least so far. A few can be much of a batch's work."""
    fired = firing.neurons.sum(axis=1).astype(np.float64)
    # A sample that became too crowded to be followed takes its steps again on the whole layer.
    rows = np.where(firing.steps == steps, fired, firing.neurons.shape[1])
    costs = (rows + 1) * (rows + OVERHEAD_NEURONS)
    shares: list[list[int]] = [[] for _ in range(threads)]
    loads = [(0.0, thread) for thread in range(threads)]
    order = np.argsort(-costs, kind="stable")
    for sample, cost in zip(order.tolist(), costs[order].tolist(), strict=True):
        load, thread = loads[0]
        shares[thread].append(sample)
        heapq.heapreplace(loads, (load + cost, thread))
    return [np.array(share, np.int64) for share in shares]

"""The steady state of a dense layer in one launch of steady.cu, and its certificate in another."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from slca_sim.backends.cupy import structs
from slca_sim.backends.cupy.card import Card
from slca_sim.backends.cupy.dense import Blocks, DenseWeights
from slca_sim.backends.cupy.energy import DOUBLE
from slca_sim.backends.protocol import Solution
from slca_sim.model.arrays import batches
from slca_sim.model.population import Population

BATCH_NUMBERS = 2**24
BYTES_PER_NUMBER = 64  # of the layer's footprint: room for every array of a batch

# From `x`, `tol` and a start, as in `Backend.solve`.
Solver: TypeAlias = Callable[[np.ndarray, float, np.ndarray | None], Solution]


def suits(card: Card, population: Population) -> bool:
    blocks = Blocks(card, population, DOUBLE)
    return blocks.can_hold_sets and least_bytes(blocks) <= card.shared_bytes


def least_bytes(blocks: Blocks) -> int:
    """The size of what `lay_out_shared_memory` in steady.cu lays out."""
    operator = blocks.population.operator
    code_and_correlation = 2 * blocks.array_bytes(operator.neurons)
    choosing = blocks.array_bytes(operator.groups, np.float32) + blocks.list_bytes(operator.neurons)
    return 2 * blocks.scratch_bytes + blocks.set_bytes(blocks.threads) + code_and_correlation + choosing


def solve(
    card: Card, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None, general: Solver
) -> Solution:
    """`Backend.solve`. The samples that fall short go to the `general` solver.

    Those are the ones whose active groups do not fit in a set, and those for which `W` has too few digits.
    """
    budget = min(BATCH_NUMBERS, card.free_bytes() // BYTES_PER_NUMBER)
    parts = batches(len(x), population.operator.footprint, budget)
    solution = Solution.joined(
        [_solve_batch(card, population, x[part], tol, None if start is None else start[part]) for part in parts]
    )
    short = np.flatnonzero(~(solution.gap <= tol))
    if short.size:
        better = general(x[short], tol, None if start is None else start[short])
        for name, array in vars(solution).items():
            array[short] = getattr(better, name)
    return solution


def _solve_batch(card: Card, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None) -> Solution:
    operator = population.operator
    samples = len(x)
    blocks = Blocks(card, population, DOUBLE)
    weights = DenseWeights(card, population, DOUBLE)
    atoms = weights.atoms
    penalty, table = structs.penalty(population.threshold)
    objective = (
        penalty,
        card.upload(table) if table.size else None,
        np.int32(population.threshold.nonnegative),
        card.upload(np.full(operator.groups, population.lam, DOUBLE)),
        np.int32(operator.groups),
    )
    inputs = card.upload(x).astype(DOUBLE, copy=False)
    if start is None:
        a = card.cupy.zeros((samples, operator.neurons))
    else:
        a = card.upload(start.astype(x.dtype).astype(DOUBLE))

    shared_bytes = blocks.shared_bytes(samples, least_bytes(blocks))
    problem = (weights.rows, weights.reach, inputs, np.int32(operator.inputs), inputs @ atoms.T, a)
    aim = (np.float64(population.threshold.silent_up_to), np.float64(tol), np.int32(x.dtype == np.float32))
    blocks.launch("descend_on_sets", samples, (*objective, *problem, *aim, np.int32(shared_bytes)), shared_bytes)

    residuals = inputs - a @ atoms
    correlations = residuals @ atoms.T
    certificates = card.cupy.empty((samples, 2))
    judged = (inputs, residuals, np.int32(operator.inputs), a, correlations, certificates)
    blocks.launch("certify_codes", samples, (*objective, *judged), blocks.scratch_bytes)
    energy, gap = card.download(certificates).T.copy()
    return Solution(card.download(a.astype(x.dtype, copy=False)), energy, gap, card.download(correlations))

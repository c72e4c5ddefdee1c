"""The linear solve at a dense layer's steady state, in one launch of resting.cu."""

import numpy as np

from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.dense import Blocks, DenseWeights
from slca_sim.backends.cupy.energy import DOUBLE
from slca_sim.backends.numpy.implicit import Solver, System
from slca_sim.backends.protocol import SADDLE, SINGULAR, SOLVED
from slca_sim.model.population import Population

UNKNOWN_NUMBERS = 7  # in the struct of that name
OUTCOMES = {"SOLVED": SOLVED, "SADDLE": SADDLE, "SINGULAR": SINGULAR}


def suits(card: Card, population: Population) -> bool:
    blocks = Blocks(card, population, DOUBLE)
    return blocks.can_hold_sets and least_bytes(blocks) <= card.shared_bytes


def least_bytes(blocks: Blocks) -> int:
    """The size of what `solve_at_rest` lays out."""
    slots = blocks.most_slots
    return blocks.scratch_bytes + blocks.set_bytes(slots) + blocks.array_bytes(UNKNOWN_NUMBERS * slots)


def solver(card: Card, population: Population) -> Solver:
    """For the `Linearisation` of this population, which is on the host."""
    blocks = Blocks(card, population, DOUBLE)
    weights = DenseWeights(card, population, DOUBLE)

    def solve(on_card: Population, system: System, tol: float) -> tuple[DeviceArray, DeviceArray]:
        samples, neurons = system.right.shape
        y = card.cupy.zeros((samples, neurons))
        outcomes = card.cupy.empty(samples, np.int64)
        shared_bytes = blocks.shared_bytes(samples, least_bytes(blocks))
        given = (*system.root, system.right, system.longest_y, system.most_iterations)
        equations = (weights.rows, np.int32(neurons), *map(card.cupy.ascontiguousarray, given))
        arguments = (*equations, np.float64(tol), y, outcomes, np.int32(shared_bytes))
        blocks.launch("solve_at_rest", samples, arguments, shared_bytes, **OUTCOMES)
        return y, outcomes

    return solve

"""The `cupy` back end. Stepping has kernels of its own; the rest is the shared array code, run on the card."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slca_sim.backends import adjoint, descent, machine
from slca_sim.backends.gpu.card import Card
from slca_sim.backends.gpu.convolution import with_kernels
from slca_sim.backends.gpu.stepper import CupyStepper
from slca_sim.backends.protocol import Gradient, Solution, Unrolling, batches
from slca_sim.integrators.control import Control
from slca_sim.model.network import Population

ENERGY_NUMBERS = 2**24


class CupyBackend:
    name = "cupy"

    def __init__(self) -> None:
        self.card = Card()

    def hardware(self) -> dict[str, Any]:
        return {"cpu": machine.cpu_name(), **self.card.describe()}

    def stepper(self, control: Control) -> CupyStepper:
        return CupyStepper(self.card, control)

    def energy(self, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        card, result = self.card, np.empty(len(u))
        with card.memory_guard():
            there = with_kernels(population).mapped(card.upload)
            budget = min(ENERGY_NUMBERS, card.free_bytes() // 64)
            for part in batches(len(u), population.operator.footprint, budget):
                seen = card.upload(x[np.arange(part.start, part.stop) % len(x)])
                result[part] = card.download(there.energy(there.activate(card.upload(u[part])), seen))
        return result

    def solve(self, population: Population, x: np.ndarray, tol: float) -> Solution:
        with self.card.memory_guard():
            return descent.solve(with_kernels(population), x, tol, self.card.upload, self.card.download)

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
        card = self.card
        with card.memory_guard():
            there = with_kernels(population).mapped(card.upload)
            return adjoint.gradient(there, card.upload(x), unrolling, card.download)

    @contextmanager
    def own_pool(self) -> Iterator[Any]:
        """Allocate from a new pool, whose `total_bytes()` afterwards is the most that the work held."""
        cuda = self.card.cupy.cuda
        self.card.cupy.get_default_memory_pool().free_all_blocks()
        pool = cuda.MemoryPool()
        with cuda.using_allocator(pool.malloc):
            yield pool

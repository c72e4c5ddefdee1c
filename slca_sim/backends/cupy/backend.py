"""The `cupy` back end. Stepping has kernels of its own; the rest is the shared array code, run on the card."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from slca_sim import machine
from slca_sim.backends import paths
from slca_sim.backends.cupy.card import MemoryPool, current_card
from slca_sim.backends.cupy.convolution import with_kernels
from slca_sim.backends.cupy.launches import suits_blocks
from slca_sim.backends.cupy.stepper import CupyStepper
from slca_sim.backends.cupy.wiring import wire
from slca_sim.backends.numpy import adjoint, descent, implicit
from slca_sim.backends.numpy.clocked import ArrayEngine
from slca_sim.backends.numpy.transposes import Device
from slca_sim.backends.protocol import (
    AtRest,
    ClockedEngine,
    FixedSteps,
    Gradient,
    Path,
    Solution,
    Unrolled,
    Unrolling,
)
from slca_sim.integrators.control import Control
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.arrays import batches
from slca_sim.model.clocked.circuit import Circuit
from slca_sim.model.network import Network
from slca_sim.model.population import Population

ENERGY_NUMBERS = 2**24  # in one batch of states
ENERGY_BYTES_PER_NUMBER = 64  # room for the temporaries, in float64


class CupyBackend:
    name = "cupy"
    steady_paths: Sequence[Path] = (paths.PROXIMAL_DESCENT,)
    adjoint_paths: Sequence[Path] = (paths.ARRAY_ADJOINT,)
    clocked_paths: Sequence[Path] = (paths.GPU_INTEGERS,)

    def __init__(self) -> None:
        self.card = current_card()

    def hardware(self) -> dict[str, object]:
        return {"cpu": machine.cpu_name(), **self.card.description}

    def stepping_paths(self, network: Network, table: ButcherTable, samples: int) -> Sequence[Path]:
        if suits_blocks(self.card, network, table.stages, samples):
            return (paths.GPU_BLOCK, paths.GPU_ARRAY)
        return (paths.GPU_ARRAY,)

    def stepper(self, path: Path, control: Control) -> CupyStepper:
        return CupyStepper(self.card, path, control, partial(wire, self, self.card, path))

    def clocked_engine(self, path: Path, circuit: Circuit, table: ButcherTable) -> ClockedEngine:
        assert circuit.neurons is not None
        return ArrayEngine(circuit, circuit.neurons, self.card)

    def energy(self, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        card = self.card
        result = np.empty(len(u))
        with card.memory_guard():
            on_card = with_kernels(population).mapped(card.upload)
            budget = min(ENERGY_NUMBERS, card.free_bytes() // ENERGY_BYTES_PER_NUMBER)
            for part in batches(len(u), population.operator.footprint, budget):
                inputs = card.upload(x[np.arange(part.start, part.stop) % len(x)])
                a = on_card.activate(card.upload(u[part]))
                result[part] = card.download(on_card.energy(a, inputs))
        return result

    def solve(self, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None = None) -> Solution:
        paths.choose(self, population.features, self.steady_paths)
        with self.card.memory_guard():
            return descent.solve(with_kernels(population), x, tol, start, self.card.upload, self.card.download)

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
        paths.choose(self, population.features, self.adjoint_paths)
        card = self.card
        with card.memory_guard():
            on_card = with_kernels(population).mapped(card.upload)
            return adjoint.gradient(on_card, card.upload(x), unrolling, card.download)

    def unroll(self, network: Network, x: np.ndarray, steps: FixedSteps, kept_bytes: int) -> Unrolled:
        paths.choose(self, network.features, self.adjoint_paths)
        card = self.card
        on_host = Network(tuple(map(with_kernels, network.populations)))
        return adjoint.unroll(on_host, x, steps, min(kept_bytes, card.free_bytes() // 2), self._device)

    def at_rest(self, population: Population) -> AtRest:
        paths.choose(self, population.features, (paths.ARRAY_IMPLICIT,))
        return implicit.Linearisation(with_kernels(population), self._device)

    @property
    def _device(self) -> Device:
        return Device(self.card.upload, self.card.download, self.card.memory_guard)

    @contextmanager
    def own_pool(self) -> Iterator[MemoryPool]:
        """Allocate from a new pool, whose `total_bytes()` afterwards is the most that the work held."""
        cuda = self.card.cupy.cuda
        self.card.release()
        pool = cuda.MemoryPool()
        with cuda.using_allocator(pool.malloc):
            yield pool

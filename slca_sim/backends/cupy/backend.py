"""The `cupy` back end: which kernels serve which job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from slca_sim import machine
from slca_sim.backends import paths
from slca_sim.backends.cupy import backward, descent, set_adjoint, set_descent, set_implicit
from slca_sim.backends.cupy.blocks import suits_blocks
from slca_sim.backends.cupy.card import MemoryPool, current_card
from slca_sim.backends.cupy.conjugate import conjugate_gradients
from slca_sim.backends.cupy.convolution import with_kernels
from slca_sim.backends.cupy.energy import energy
from slca_sim.backends.cupy.stepper import CupyStepper
from slca_sim.backends.cupy.wiring import wire
from slca_sim.backends.numpy import implicit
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
from slca_sim.model.clocked.circuit import Circuit
from slca_sim.model.network import Network
from slca_sim.model.population import Population


class CupyBackend:
    name = "cupy"
    steady_paths: Sequence[Path] = (paths.SET_DESCENT, paths.PROXIMAL_DESCENT)
    adjoint_paths: Sequence[Path] = (paths.SET_ADJOINT, paths.FUSED_ADJOINT)
    implicit_paths: Sequence[Path] = (paths.SET_IMPLICIT, paths.ARRAY_IMPLICIT)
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
        with self.card.memory_guard():
            return energy(self.card, population, u, x)

    def solve(self, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None = None) -> Solution:
        path = paths.choose(self, population.features, self.steady_paths)
        general = partial(descent.solve, self.card, population)
        with self.card.memory_guard():
            if path is paths.SET_DESCENT and set_descent.suits(self.card, population):
                return set_descent.solve(self.card, population, x, tol, start, general)
            return general(x, tol, start)

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
        path = paths.choose(self, population.features, self.adjoint_paths)
        with self.card.memory_guard():
            if path is paths.SET_ADJOINT and set_adjoint.suits(self.card, population, unrolling):
                return set_adjoint.gradient(self.card, population, x, unrolling)
            return backward.gradient(self.card, population, x, unrolling)

    def unroll(self, network: Network, x: np.ndarray, steps: FixedSteps, kept_bytes: int) -> Unrolled:
        card = self.card
        path = paths.choose(self, network.features, self.adjoint_paths)
        if path is paths.SET_ADJOINT and set_adjoint.suits(card, network.populations[0], steps):
            return set_adjoint.unroll(card, network.populations[0], x, steps, kept_bytes)
        return backward.unroll(card, network, x, steps, kept_bytes)

    def at_rest(self, population: Population) -> AtRest:
        path = paths.choose(self, population.features, self.implicit_paths)
        solver: implicit.Solver = partial(conjugate_gradients, self.card)
        if path is paths.SET_IMPLICIT and set_implicit.suits(self.card, population):
            solver = set_implicit.solver(self.card, population)
        return implicit.Linearisation(with_kernels(self.card, population), self._device, solver)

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

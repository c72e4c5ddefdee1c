"""The entry points of the Numba back end. What no kernel has runs on the model's own array code."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from slca_sim import machine
from slca_sim.backends import paths
from slca_sim.backends.numba.adjoint import gradient, resting, unrolled
from slca_sim.backends.numba.clocked.engine import EventEngine
from slca_sim.backends.numba.equation.energy import energies
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.regions.stepper import RegionStepper
from slca_sim.backends.numba.runtime.llvm import VECTOR_BYTES
from slca_sim.backends.numba.steady import lateral, solver
from slca_sim.backends.numba.steady.tiled import solver as tiled_solver
from slca_sim.backends.numba.stepping.stepper import NumbaStepper
from slca_sim.backends.numpy.backend import NumpyBackend
from slca_sim.backends.numpy.implicit import Linearisation
from slca_sim.backends.protocol import (
    AtRest,
    ClockedEngine,
    FixedSteps,
    Gradient,
    Path,
    Solution,
    Stepper,
    Unrolled,
    Unrolling,
)
from slca_sim.integrators.control import Control
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.clocked.circuit import Circuit
from slca_sim.model.course import Standards
from slca_sim.model.network import Network
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population

KEPT_LAYERS = 4


class NumbaBackend:
    name = "numba"
    steady_paths: Sequence[Path] = (paths.COORDINATE_DESCENT, paths.PROXIMAL_DESCENT)
    adjoint_paths: Sequence[Path] = (paths.SPARSE_ADJOINT, paths.ARRAY_ADJOINT)
    implicit_paths: Sequence[Path] = (paths.SPARSE_IMPLICIT, paths.ARRAY_IMPLICIT)
    clocked_paths: Sequence[Path] = (paths.EVENT_DRIVEN, paths.CLOCKED_REFERENCE)
    energies_path = paths.SPARSE_ENERGY

    def __init__(self, threads: int, *, reference_steps: bool = False) -> None:
        self.threads = threads
        self._reference_steps = reference_steps
        self._doubles: dict[Operator, PreparedLayer] = {}

    def hardware(self) -> dict[str, object]:
        return {"cpu": machine.cpu_name(), "threads": self.threads, "vector_bits": 8 * VECTOR_BYTES}

    def stepping_paths(self, network: Network, table: ButcherTable, samples: int) -> Sequence[Path]:
        if self._reference_steps:
            return (paths.DENSE, paths.REFERENCE)
        # Regions gain from sharing atoms between positions, and a dense layer from sharing them between samples.
        if network.populations[0].operator.dense:
            return (paths.WORKING_SET, paths.FILTERED_WORKING_SET, paths.DENSE, paths.REGIONS, paths.REFERENCE)
        return (paths.REGIONS, paths.DENSE, paths.REFERENCE)

    def stepper(self, path: Path, control: Control) -> Stepper:
        if path is paths.REFERENCE:
            return NumpyBackend().stepper(path, control)
        if path is paths.REGIONS:
            return RegionStepper(control, self.threads)
        return NumbaStepper(path, control, self.threads)

    def clocked_engine(self, path: Path, circuit: Circuit, table: ButcherTable) -> ClockedEngine:
        if path is paths.CLOCKED_REFERENCE:
            return NumpyBackend().clocked_engine(path, circuit, table)
        return EventEngine(circuit, self.threads)

    def energy(self, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        if paths.choose(self, population.features, (paths.SPARSE_ENERGY, paths.ARRAY_ENERGY)) is paths.ARRAY_ENERGY:
            return NumpyBackend().energy(population, u, x)
        states = u.reshape(-1, len(x), u.shape[1])
        return self.energies(Standards.constant(population, x, len(states)), states).ravel()

    def energies(self, standards: Standards, u: np.ndarray) -> np.ndarray:
        population = standards.population
        return energies(self._in_float64(population.operator).data(population), standards, u, self.threads)

    def solve(self, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None = None) -> Solution:
        if paths.choose(self, population.features, self.steady_paths) is paths.PROXIMAL_DESCENT:
            return NumpyBackend().solve(population, x, tol, start)
        if population.operator.dense or lateral.weights_pay(population, len(x)):
            return solver.solve(self._in_float64(population.operator), population, x, tol, start)
        return tiled_solver.solve(population, x, tol, start, self.threads)

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
        if paths.choose(self, population.features, self.adjoint_paths) is paths.ARRAY_ADJOINT:
            return NumpyBackend().gradient(population, x, unrolling)
        return gradient.differentiate(population, x, unrolling, self.threads)

    def unroll(self, network: Network, x: np.ndarray, steps: FixedSteps, kept_bytes: int) -> Unrolled:
        path = paths.choose(self, network.features, self.adjoint_paths)

        def taping(room: int) -> Unrolled:
            if path is paths.ARRAY_ADJOINT:
                return NumpyBackend().unroll(network, x, steps, room)
            return unrolled.keeping(network, x, steps, room, self.threads)

        if kept_bytes:
            return taping(kept_bytes)
        return unrolled.without_keeping(self, network, x, steps, lambda *asked: taping(0).pull_back(*asked))

    def at_rest(self, population: Population) -> AtRest:
        if paths.choose(self, population.features, self.implicit_paths) is paths.ARRAY_IMPLICIT:
            return NumpyBackend().at_rest(population)
        return Linearisation(population, solver=partial(resting.solve, self._in_float64(population.operator)))

    def _in_float64(self, operator: Operator) -> PreparedLayer:
        """The last few are kept, since a run asks again for each block of rows."""
        if operator not in self._doubles:
            self._doubles[operator] = PreparedLayer(operator, np.float64, self.threads)
            self._doubles = dict(list(self._doubles.items())[-KEPT_LAYERS:])
        return self._doubles[operator]

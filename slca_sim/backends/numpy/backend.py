"""The entry points of the NumPy back end. All of them run the model's own array code."""

from collections.abc import Sequence

import numpy as np

from slca_sim import machine
from slca_sim.backends import paths
from slca_sim.backends.numpy import adjoint, descent, implicit
from slca_sim.backends.numpy.clocked import reference_engine
from slca_sim.backends.numpy.stepper import NumpyStepper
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


class NumpyBackend:
    name = "numpy"
    steady_paths: Sequence[Path] = (paths.PROXIMAL_DESCENT,)
    adjoint_paths: Sequence[Path] = (paths.ARRAY_ADJOINT,)
    clocked_paths: Sequence[Path] = (paths.CLOCKED_REFERENCE,)

    def hardware(self) -> dict[str, object]:
        return {"cpu": machine.cpu_name()}

    def stepping_paths(self, network: Network, table: ButcherTable, samples: int) -> Sequence[Path]:
        return (paths.REFERENCE,)

    def stepper(self, path: Path, control: Control) -> NumpyStepper:
        return NumpyStepper(control)

    def clocked_engine(self, path: Path, circuit: Circuit, table: ButcherTable) -> ClockedEngine:
        return reference_engine(circuit, table)

    def energy(self, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        result = np.empty(len(u))
        inputs = np.arange(len(u)) % len(x)
        for part in batches(len(u), population.operator.footprint):
            result[part] = population.energy(population.activate(u[part]), x[inputs[part]])
        return result

    def solve(self, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None = None) -> Solution:
        paths.choose(self, population.features, self.steady_paths)
        return descent.solve(population, x, tol, start)

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
        paths.choose(self, population.features, self.adjoint_paths)
        return adjoint.gradient(population, x, unrolling)

    def unroll(self, network: Network, x: np.ndarray, steps: FixedSteps, kept_bytes: int) -> Unrolled:
        paths.choose(self, network.features, self.adjoint_paths)
        return adjoint.unroll(network, x, steps, kept_bytes)

    def at_rest(self, population: Population) -> AtRest:
        paths.choose(self, population.features, (paths.ARRAY_IMPLICIT,))
        return implicit.Linearisation(population)

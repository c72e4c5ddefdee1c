"""The entry points of the Numba back end: they lay out memory, and start the kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slca_sim import machine
from slca_sim.backends import paths
from slca_sim.backends.numba import energy, steady, unrolled
from slca_sim.backends.numba.canvas import Scratch
from slca_sim.backends.numba.field import Lanes
from slca_sim.backends.numba.jit import run_on_threads
from slca_sim.backends.numba.layers import PreparedLayer
from slca_sim.backends.numba.matrices import ABSENT, Matrix, multiply
from slca_sim.backends.numba.simd import VECTOR_BYTES
from slca_sim.backends.numba.stepper import NumbaStepper
from slca_sim.backends.numba.stepping import Rule
from slca_sim.backends.numba.structs import Packed, aligned, integers
from slca_sim.backends.numpy.backend import NumpyBackend
from slca_sim.backends.protocol import Gradient, Path, Solution, Unrolling
from slca_sim.integrators.control import Control
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.network import Network
from slca_sim.model.population import Population

DOUBLE = np.dtype(np.float64)
MOST_GRAM_GRADIENT = 4096  # neurons; each thread holds a gradient the size of W


class NumbaBackend:
    name = "numba"
    steady_paths: Sequence[Path] = (paths.COORDINATE_DESCENT,)
    adjoint_paths: Sequence[Path] = (paths.SPARSE_ADJOINT,)

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._doubles: dict[Any, PreparedLayer] = {}

    def hardware(self) -> dict[str, Any]:
        return {"cpu": machine.cpu_name(), "threads": self.threads, "vector_bits": 8 * VECTOR_BYTES}

    def stepping_paths(self, network: Network, table: ButcherTable, samples: int) -> Sequence[Path]:
        return (paths.WORKING_SET, paths.DENSE)

    def stepper(self, path: Path, control: Control) -> NumbaStepper:
        return NumbaStepper(path, control, self.threads)

    def _double(self, population: Population) -> PreparedLayer:
        """The layer in float64. The last few are kept, since a run asks again for each block."""
        if population.operator not in self._doubles:
            self._doubles = dict(list(self._doubles.items())[-3:])
            self._doubles[population.operator] = PreparedLayer(population.operator, DOUBLE, self.threads)
        return self._doubles[population.operator]

    def energy(self, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        if paths.choose(self, population.features, (paths.SPARSE_ENERGY, paths.ARRAY_ENERGY)) is paths.ARRAY_ENERGY:
            return NumpyBackend().energy(population, u, x)
        layer = self._double(population).data(population)
        flags = integers(2)
        result = np.empty(len(u))
        layers = Packed(DOUBLE, layer)
        inputs = np.ascontiguousarray(x, DOUBLE)
        kept = []
        for _ in range(min(self.threads, len(x))):
            memory = (aligned(size, DOUBLE) for size in (layer.padded, layer.padded, layer.canvas))
            job = energy.Scoring(len(u), len(x), inputs, result, flags, *memory)
            kept.append((Packed(DOUBLE, job), Packed(DOUBLE, Scratch.fitting([layer], DOUBLE))))
        u = np.require(u, requirements=["C", "W"])
        run_on_threads(
            energy.score, [(layers.words, job.words, scratch.words, u, np.empty(0)) for job, scratch in kept], flags
        )
        return result

    def solve(self, population: Population, x: np.ndarray, tol: float) -> Solution:
        paths.choose(self, population.features, self.steady_paths)
        prepared = self._double(population)
        flags = integers(2)
        inputs = np.ascontiguousarray(x, DOUBLE)
        if prepared.gram_pays(len(x)):
            prepared.add_gram()
        layer = prepared.data(population)
        drive = prepared.drive(inputs) if layer.has_weights else ABSENT
        (a, correlation) = np.empty((2, len(x), layer.neurons))
        (energies, gap) = np.empty((2, len(x)))
        problem = steady.Problem(
            inputs, *drive, len(x), tol, x.dtype == np.float32, a, correlation, energies, gap, flags
        )
        own = [
            (steady.Memory.fitting(layer), Scratch.fitting([layer], DOUBLE)) for _ in range(min(self.threads, len(x)))
        ]
        _run(steady.solve, DOUBLE, (layer, problem), own, flags)
        return Solution(a.astype(x.dtype, copy=False), energies, gap, correlation)

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
        paths.choose(self, population.features, self.adjoint_paths)
        dtype = x.dtype
        operator = population.operator
        stages = unrolling.table.stages
        steps = unrolling.steps
        prepared = PreparedLayer(operator, dtype, self.threads)
        flags = integers(2)
        threads = min(self.threads, len(x))
        if prepared.gram_pays(len(x)) and operator.neurons <= MOST_GRAM_GRADIENT:
            prepared.add_gram()
        layer = prepared.data(population)
        span = unrolled.span_for(steps, stages, layer.padded * dtype.itemsize, unrolling.unrolled)
        loss = np.empty(len(x))
        a = np.empty((len(x), layer.neurons), dtype)
        unstable_steps = integers(len(x))
        drive = prepared.drive(x) if layer.has_weights else ABSENT
        settings = (len(x), threads, steps, span, unrolling.penalised, unrolling.unrolled)
        batch = unrolled.Batch(
            np.ascontiguousarray(x), drive.values, drive.rows, *settings, loss, a, unstable_steps, flags
        )
        tapes = [
            unrolled.Tape.fitting(layer, thread, stages, steps, span, unrolling.unrolled, dtype)
            for thread in range(threads)
        ]
        own = [(tape, Lanes.fitting([layer], 1, dtype), Scratch.fitting([layer], dtype)) for tape in tapes]
        _run(
            unrolled.differentiate,
            dtype,
            (layer, Rule.of(Control(unrolling.table, unrolling.dt), dtype), batch),
            own,
            flags,
        )

        by_atoms = tapes[0].by_atoms
        by_gram = tapes[0].by_gram
        with np.errstate(over="ignore", invalid="ignore"):
            for tape in tapes[1:]:
                by_atoms += tape.by_atoms
                by_gram += tape.by_gram
            total = by_atoms.reshape(layer.minus_atoms.shape)[:, : layer.taps]
            if by_gram.size:
                through_gram = multiply(
                    Matrix(by_gram, layer.weight_rows), prepared.minus_atoms, layer.taps, self.threads
                )
                total = total + through_gram.values[:, : layer.taps]
        return Gradient(loss, np.ascontiguousarray(total), a, unstable_steps)


def _run(kernel: Any, dtype: np.dtype, shared: tuple, own: list, flags: np.ndarray) -> None:
    """Call `kernel` with the shared bundles and then its own, once for each thread."""
    common = [Packed(dtype, bundle) for bundle in shared]
    like = np.empty(0, dtype)
    packed = [common + [Packed(dtype, bundle) for bundle in bundles] for bundles in own]
    run_on_threads(kernel, [(*(part.words for part in parts), like) for parts in packed], flags)

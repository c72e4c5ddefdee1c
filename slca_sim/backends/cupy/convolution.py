"""A convolution whose loops over the window are single kernels, for everything that is built on an operator."""

from dataclasses import replace

import numpy as np

from slca_sim.backends.cupy.kernels import kernel
from slca_sim.backends.cupy.layout import GEOMETRY
from slca_sim.model.arrays import Array, namespace
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population

THREADS = 128


class Convolution(Operator):
    """On NumPy arrays it is a plain `Operator`."""

    def patches(self, x: Array) -> Array:
        if namespace(x) is np:
            return super().patches(x)
        return self._launch("unfold", x, (len(x) * self.rows * self.cols, self.atoms.shape[1]))

    def synthesise(self, a: Array) -> Array:
        if namespace(a) is np:
            return super().synthesise(a)
        return self._launch("fold", a.reshape(-1, len(self.atoms)) @ self.atoms, (len(a), self.inputs))

    def _launch(self, name: str, array: Array, shape: tuple[int, int]) -> Array:
        cupy = namespace(array)
        geometry = np.array([(*self.image, *self.grid, *self.window, *self.stride, *self.padding)], GEOMETRY)
        result = cupy.empty(shape, array.dtype)
        arguments = (geometry, cupy.ascontiguousarray(array), result, np.int64(result.size))
        kernel(cupy, name, array.dtype)((-(-result.size // THREADS),), (THREADS,), arguments)
        return result


def with_kernels(population: Population) -> Population:
    """The same population, still on the host, with an operator that will use the kernels once it is on the card."""
    operator = population.operator
    if operator.dense:
        return population
    basis = operator.atoms.reshape(operator.basis_shape)
    return replace(population, operator=Convolution(basis, operator.image, operator.stride, operator.padding))

"""A convolution whose loops over the window are single kernels, for everything that is built on an operator."""

from dataclasses import replace

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import DeviceArray
from slca_sim.backends.cupy.kernels import kernel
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
        patches = a.reshape(-1, len(self.atoms)) @ self.atoms
        return self._launch("fold", patches, (len(a), self.inputs))

    def _launch(self, name: str, array: DeviceArray, shape: tuple[int, int]) -> DeviceArray:
        """A new array of this shape, each number of which one thread computes from `array`."""
        cupy = namespace(array)
        result = cupy.empty(shape, array.dtype)
        blocks = layout.divided_up(result.size, THREADS)
        arguments = (layout.geometry(self), cupy.ascontiguousarray(array), result, np.int64(result.size))
        launch = kernel(cupy, name, array.dtype)
        launch((blocks,), (THREADS,), arguments)
        return result


def with_kernels(population: Population) -> Population:
    """The same population, still on the host, with an operator that will use the kernels once it is on the card."""
    operator = population.operator
    if operator.dense:
        return population
    return replace(population, operator=Convolution.like(operator, operator.atoms))

"""A basis as a linear map between flat inputs (samples, inputs) and flat codes (samples, neurons)."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self

import numpy as np

from slca_sim.model.arrays import Array, Shape, namespace
from slca_sim.model.lanczos import largest_eigenvalue


class Operator:
    """Kernels (groups, members, height, width, channels), cross-correlated with images (height, width, channels).

    A dense layer is the case of a single pixel with one channel a feature, and has no `grid`. One geometry
    serves both, so that everything built on an operator works for either kind of layer.
    """

    def __init__(
        self,
        basis: Array,
        image: tuple[int, int, int] | None = None,
        stride: tuple[int, int] = (1, 1),
        padding: tuple[int, int] = (0, 0),
    ) -> None:
        self.basis_shape: Shape = basis.shape
        self.kernels, self.members = basis.shape[:2]
        self.atoms = basis.reshape(self.kernels * self.members, -1)
        self.dense = image is None
        self.image = image or (1, 1, self.atoms.shape[1])
        self.window = (1, 1) if self.dense else (basis.shape[2], basis.shape[3])
        self.stride = stride
        self.padding = padding
        self.padded = (self.image[0] + 2 * padding[0], self.image[1] + 2 * padding[1], self.image[2])
        self.rows, self.cols = ((self.padded[axis] - self.window[axis]) // stride[axis] + 1 for axis in (0, 1))
        self.grid = () if self.dense else (self.rows, self.cols)
        self.state_shape = (*self.grid, self.kernels, self.members)
        self.groups = self.rows * self.cols * self.kernels
        self.neurons = self.groups * self.members
        self.inputs = math.prod(self.image)

    def mapped(self, convert: Callable[[Array], Array]) -> Self:
        """The same operator with its atoms converted: to another dtype, or to the GPU."""
        other = copy.copy(self)
        other.atoms = convert(self.atoms)
        vars(other).pop("double", None)  # it holds the old atoms
        return other

    @cached_property
    def double(self) -> Self:
        """This operator in float64."""
        return self.mapped(lambda atoms: atoms.astype(np.float64, copy=False))

    def analyse(self, x: Array) -> Array:
        """`Φx`."""
        return (self.patches(x) @ self.atoms.T).reshape(len(x), self.neurons)

    def synthesise(self, a: Array) -> Array:
        """`Φᵀa`, with whatever overhangs the border cropped."""
        patches = a.reshape(-1, len(self.atoms)) @ self.atoms
        if self.dense:
            return patches
        patches = patches.reshape(len(a), self.rows, self.cols, *self.window, self.image[2])
        canvas = namespace(a).zeros((len(a), *self.padded), patches.dtype)
        for row, col, pixels in self._taps():
            canvas[pixels] += patches[:, :, :, row, col]
        return canvas[self._interior].reshape(len(a), self.inputs)

    def outer(self, a: Array, x: Array) -> Array:
        """The gradient of `Σ ⟨a, Φx⟩` over the samples with respect to the atoms."""
        return a.reshape(-1, len(self.atoms)).T @ self.patches(x)

    def patches(self, x: Array) -> Array:
        """What each position sees: (samples · rows · cols, atom length)."""
        if self.dense:
            return x
        xp = namespace(x)
        canvas = xp.zeros((len(x), *self.padded), x.dtype)
        canvas[self._interior] = x.reshape(len(x), *self.image)
        patches = xp.empty((len(x), self.rows, self.cols, *self.window, self.image[2]), x.dtype)
        for row, col, pixels in self._taps():
            patches[:, :, :, row, col] = canvas[pixels]
        return patches.reshape(-1, self.atoms.shape[1])

    @property
    def footprint(self) -> int:
        """Numbers held for one sample while the operator is applied; it sizes batches."""
        return self.neurons + self.inputs + self.rows * self.cols * self.atoms.shape[1]

    def matrix(self) -> np.ndarray:
        """`Φ` spelt out as (neurons, inputs), for analysis and for imperfect synapses. Simulation never needs it."""
        return self.atoms if self.dense else self.analyse(np.eye(self.inputs, dtype=self.atoms.dtype)).T

    def weights(self, mask: np.ndarray | None = None) -> np.ndarray:
        """`W = Φ diag(mask) Φᵀ − I` spelt out, in float64."""
        matrix = self.double.matrix()
        result = matrix @ matrix.T if mask is None else (matrix * mask) @ matrix.T
        result[np.diag_indices(self.neurons)] -= 1
        return result

    @cached_property
    def longest_atom(self) -> float:
        return float(np.sqrt(np.einsum("ij,ij->i", self.atoms, self.atoms, dtype=np.float64).max()))

    @cached_property
    def lipschitz(self) -> float:
        """`L = ‖Φ‖₂²`, rounded up."""
        operator = self.double
        return largest_eigenvalue(lambda x: operator.synthesise(operator.analyse(x)), self.inputs)

    @property
    def _interior(self) -> tuple[slice, ...]:
        top, left = self.padding
        return slice(None), slice(top, top + self.image[0]), slice(left, left + self.image[1])

    def _taps(self) -> Iterator[tuple[int, int, tuple[slice, ...]]]:
        """Each offset within the window, with the padded pixels that it covers over all positions."""
        down, across = self.stride
        for row, col in np.ndindex(self.window):
            rows = slice(row, row + down * (self.rows - 1) + 1, down)
            cols = slice(col, col + across * (self.cols - 1) + 1, across)
            yield row, col, (slice(None), rows, cols)

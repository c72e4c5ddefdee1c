"""A basis as a linear map between flat inputs (samples, inputs) and flat codes (samples, neurons)."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from slca_sim.model.arrays import Array, Shape, namespace
from slca_sim.model.lanczos import eigenvalue_bound, largest_eigenvalue

BOUNDARIES = ("crop", "zeros", "periodic")

Region: TypeAlias = tuple[slice, ...]  # of a batch of images


class Operator:
    """Kernels (groups, members, height, width, channels), cross-correlated with images (height, width, channels).

    A dense layer is the case of a single pixel with one channel a feature, and has no `grid`. A signal is an image of
    one row, so that a patch is contiguous: its kernels are (groups, members, length, channels), and its `grid` has one
    axis. One geometry serves all three, so that everything built on an operator works for any layer.

    The window at a position begins at `position · stride − padding`. The boundary says what lies beyond the image:

    - "crop": nothing. What an atom draws there is dropped, and costs nothing.
    - "periodic": the image's other side. The image is no smaller than a window, so an atom never meets itself.
    - "zeros": zeros that belong to the image, so what an atom draws there is error. The operator is then a plain one
      on the larger image: `image` and `inputs` include this `margin`, and `padding` is 0.

    Every method works on `image`. Only under "zeros" does that differ from `given_image`, the input's own shape:

    - `Population.given` extends an input with 0 and a mask with 1, from the user or from a lower layer alike. So the
      residual, the dynamics, the energy and the gap all count the margin, and a mask never hides it.
    - Whatever leaves in the input's shape goes through `trim`: a reconstruction, a recorded residual, and a gradient
      with respect to the input, since the margin is constant.
    """

    def __init__(
        self,
        basis: Array,
        image: tuple[int, int, int] | None = None,
        stride: tuple[int, int] = (1, 1),
        padding: tuple[int, int] = (0, 0),
        boundary: str = "crop",
    ) -> None:
        self.basis_shape: Shape = basis.shape
        self.kernels, self.members = basis.shape[:2]
        self.atoms = basis.reshape(self.kernels * self.members, -1)
        self.dense = image is None
        self.dims = 0 if self.dense else basis.ndim - 3
        self.window = (1, 1) if self.dense else (1, *basis.shape[2:-1])[-2:]
        self.stride = stride
        self.boundary = boundary
        self.periodic = boundary == "periodic"

        self.given_image = image or (1, 1, self.atoms.shape[1])
        self.given_inputs = math.prod(self.given_image)
        self.margin = padding if boundary == "zeros" else (0, 0)
        self.padding = (0, 0) if boundary == "zeros" else padding
        height, width, channels = self.given_image
        self.image = (height + 2 * self.margin[0], width + 2 * self.margin[1], channels)
        self.inputs = math.prod(self.image)

        self.padded = (self._canvas_length(0), self._canvas_length(1), channels)
        self.rows = self._positions(0)
        self.cols = self._positions(1)
        self.grid = (self.rows, self.cols)[2 - self.dims :]
        self.state_shape = (*self.grid, self.kernels, self.members)
        self.groups = self.rows * self.cols * self.kernels
        self.neurons = self.groups * self.members

    @classmethod
    def like(cls, other: "Operator", atoms: Array) -> Self:
        """These atoms, placed as those of `other` are."""
        image = None if other.dense else other.given_image
        return cls(atoms.reshape(other.basis_shape), image, other.stride, other.overhang, other.boundary)

    @property
    def overhang(self) -> tuple[int, int]:
        """How far above and left of the given image the first window begins: the layer's own `padding`."""
        return self.padding if self.boundary != "zeros" else self.margin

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

    def extend(self, values: Array, fill: float = 0.0) -> Array:
        """From (samples, given_inputs) to (samples, inputs), with `fill` in the margin."""
        if not any(self.margin):
            return values
        images = namespace(values).full((len(values), *self.image), fill, values.dtype)
        images[_inner(self.margin, self.given_image)] = values.reshape(len(values), *self.given_image)
        return images.reshape(len(values), self.inputs)

    def trim(self, values: Array) -> Array:
        """From (samples, inputs) to (samples, given_inputs): the transpose of `extend`."""
        if not any(self.margin):
            return values
        images = values.reshape(len(values), *self.image)
        return images[_inner(self.margin, self.given_image)].reshape(len(values), self.given_inputs)

    def analyse(self, x: Array) -> Array:
        """`Φx`."""
        return (self.patches(x) @ self.atoms.T).reshape(len(x), self.neurons)

    def synthesise(self, a: Array) -> Array:
        """`Φᵀa`. Whatever overhangs the image is cropped, or wraps round."""
        patches = a.reshape(-1, len(self.atoms)) @ self.atoms
        if self.dense:
            return patches
        patches = patches.reshape(len(a), self.rows, self.cols, *self.window, self.image[2])
        canvas = namespace(a).zeros((len(a), *self.padded), patches.dtype)
        for row, col, pixels in self._taps():
            canvas[pixels] += patches[:, :, :, row, col]
        for border, original in self._wrapped_borders():
            canvas[original] += canvas[border]
        return canvas[_inner(self.padding, self.image)].reshape(len(a), self.inputs)

    def outer(self, a: Array, x: Array) -> Array:
        """The gradient of `Σ ⟨a, Φx⟩` over the samples with respect to the atoms."""
        return a.reshape(-1, len(self.atoms)).T @ self.patches(x)

    def patches(self, x: Array) -> Array:
        """What each position sees: (samples · rows · cols, atom length)."""
        if self.dense:
            return x
        xp = namespace(x)
        canvas = xp.zeros((len(x), *self.padded), x.dtype)
        canvas[_inner(self.padding, self.image)] = x.reshape(len(x), *self.image)
        for border, original in self._wrapped_borders():
            canvas[border] = canvas[original]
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
        """An estimate of `L = ‖Φ‖₂²`, for steps that have room to spare. It may be a little short."""
        return largest_eigenvalue(self.double.there_and_back, self.inputs)

    @cached_property
    def lipschitz_bound(self) -> float:
        """No less than `L`. It is slower to find."""
        return eigenvalue_bound(self.double.there_and_back, self.inputs)

    def there_and_back(self, x: Array) -> Array:
        """`ΦᵀΦx`."""
        return self.synthesise(self.analyse(x))

    def _positions(self, axis: int) -> int:
        if self.periodic:
            return self.image[axis] // self.stride[axis]
        return (self.padded[axis] - self.window[axis]) // self.stride[axis] + 1

    def _canvas_length(self, axis: int) -> int:
        """Of the image with its border, on which every window lies in one piece."""
        if self.periodic:
            return self.image[axis] + max(self.padding[axis], self.window[axis] - self.stride[axis])
        return self.image[axis] + 2 * self.padding[axis]

    def _wrapped_borders(self) -> Iterator[tuple[Region, Region]]:
        """Each side of a periodic canvas's border, with the part of the canvas that it repeats."""
        if not self.periodic:
            return
        for axis in (0, 1):
            earlier_axes = (slice(None),) * (axis + 1)
            size = self.image[axis]
            start = self.padding[axis]
            end = self.padded[axis]
            yield (*earlier_axes, slice(0, start)), (*earlier_axes, slice(size, size + start))
            yield (*earlier_axes, slice(start + size, end)), (*earlier_axes, slice(start, end - size))

    def _taps(self) -> Iterator[tuple[int, int, Region]]:
        """Each offset within the window, with the padded pixels that it covers over all positions."""
        down, across = self.stride
        for row, col in np.ndindex(self.window):
            rows = slice(row, row + down * (self.rows - 1) + 1, down)
            cols = slice(col, col + across * (self.cols - 1) + 1, across)
            yield row, col, (slice(None), rows, cols)


def _inner(corner: tuple[int, int], image: Shape) -> Region:
    """Where a batch of images lies in a batch of larger ones."""
    top, left = corner
    return slice(None), slice(top, top + image[0]), slice(left, left + image[1])

"""How a basis fits its inputs: which arrays are samples for it, and which operator it is on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.operators import Operator


def listed(shape: Shape) -> str:
    return ", ".join(map(str, shape))


def position_name(position: Sequence[int | np.integer] | np.ndarray) -> str:
    """`(row, col)` on a grid, and a bare number along a signal."""
    return str(position[0]) if len(position) == 1 else f"({listed(tuple(map(int, position)))})"


def crossed(shape: Shape) -> str:
    return "×".join(map(str, shape))


@dataclass(frozen=True, eq=False)
class DenseGeometry:
    """Every atom covers the whole input."""

    basis: np.ndarray  # (groups, members, *input_shape)
    dims: ClassVar[int] = 0  # there is no grid
    boundary: ClassVar[str] = "crop"  # and nothing overhangs

    def batched(self, x: np.ndarray, name: str) -> np.ndarray:
        """`x` as (samples, *input_shape)."""
        shape = self.basis.shape[2:]
        features = math.prod(shape)
        one_sample = x.shape in (shape, (features,))
        many_samples = x.shape[1:] in (shape, (*shape, 1), (features,))
        images_for_flat_atoms = len(shape) == 1 and x.ndim > 2 and math.prod(x.shape[1:]) == features
        if one_sample or many_samples or images_for_flat_atoms:
            return x.reshape(-1, *shape)
        if x.ndim == 2 and len(x) == features:
            fix = "Its samples seem to be columns: transpose it."
        elif x.shape[:-1] == shape or x.shape[1:-1] == shape:
            fix = "If its last axis is colour, convert it to grey; if it counts the samples, move it first."
        elif x.size == features:
            fix = "If it is one sample, flatten it."
        else:
            fix = f"Resize or crop each sample to {features} values, or use a basis made for this data."
        raise ArgumentError(f"{name} has shape {x.shape}, but the layer needs (samples, {listed(shape)}). {fix}")

    def operator(self, shape: Shape, dtype: DTypeLike) -> Operator:
        """The basis as a map on samples of this shape."""
        if math.prod(shape) != math.prod(self.basis.shape[2:]):
            raise ArgumentError(f"x has samples of shape {shape}, but the layer needs {self.basis.shape[2:]}")
        return Operator(self.basis.astype(dtype, copy=False))

    def input_shape(self, state_shape: Shape) -> Shape:
        """The shape of a sample that leads to states of this shape."""
        return self.basis.shape[2:]

    def sample_shape(self, shape: Shape) -> Shape:
        """From the shape of a sample or a batch, as a user gives it."""
        return self.batched(np.broadcast_to(0, shape), "shape").shape[1:]


@dataclass(frozen=True, eq=False)
class ConvGeometry:
    """The atoms repeat across an image, or along a signal, of any size. It has the methods of `DenseGeometry`."""

    basis: np.ndarray  # (groups, members, *window, channels)
    stride: Shape  # one for each axis of the window
    padding: Shape
    boundary: str
    trained_shape: Shape  # of the samples that the layer learned from; empty if that is not known

    @property
    def window(self) -> Shape:
        return self.basis.shape[2:-1]

    @property
    def dims(self) -> int:
        return len(self.window)

    @property
    def channels(self) -> int:
        return self.basis.shape[-1]

    def batched(self, x: np.ndarray, name: str) -> np.ndarray:
        if self.trained_shape and x.ndim <= 2 and x.shape[-1:] == (math.prod(self.trained_shape),):
            return x.reshape(-1, *self.trained_shape)
        if self._is_one_sample(x.shape):
            if self.dims == 2:
                self._refuse_signals(x.shape, name)
            return x[None]
        if self._is_one_sample(x.shape[1:]):
            return x
        channels_first = x.ndim == self.dims + 2 and x.shape[1] == self.channels
        fix = " Move its channels to the last axis." if channels_first else ""
        raise ArgumentError(f"{name} has shape {x.shape}, but the layer needs (samples, {self._sample_axes}).{fix}")

    def operator(self, shape: Shape, dtype: DTypeLike) -> Operator:
        if not self._is_one_sample(shape):
            raise ArgumentError(f"x has samples of shape {shape}, but the layer needs ({self._sample_axes})")
        size = shape[: self.dims]
        self._check_size(size)
        image = (*_as_pair(size, 1), self.channels)
        basis = self.basis.astype(dtype, copy=False)
        return Operator(basis, image, _as_pair(self.stride, 1), _as_pair(self.padding, 0), self.boundary)

    def input_shape(self, state_shape: Shape) -> Shape:
        """Strides map several sizes to one grid. This is the trained size if that fits, and else the smallest."""
        if len(state_shape) < self.dims + 2:
            axes = "positions" if self.dims == 1 else "rows, cols"
            raise ArgumentError(f"a state of shape {state_shape} lacks the axes ({axes}, groups, members)")
        grid = state_shape[-2 - self.dims : -2]
        if self.boundary == "periodic":
            size = tuple(count * stride for count, stride in zip(grid, self.stride, strict=True))
            if size == self.trained_shape[: self.dims]:
                return self.trained_shape
        elif self.trained_shape and self.operator(self.trained_shape, self.basis.dtype).grid == grid:
            return self.trained_shape
        else:
            axes_of = zip(grid, self.stride, self.window, self.padding, strict=True)
            size = tuple(max(1, (count - 1) * step + window - 2 * padding) for count, step, window, padding in axes_of)
        return size if self.channels == 1 else (*size, self.channels)

    def sample_shape(self, shape: Shape) -> Shape:
        return shape if self._is_one_sample(shape) else self.batched(np.broadcast_to(0, shape), "shape").shape[1:]

    @property
    def _sample_axes(self) -> str:
        return f"{'length' if self.dims == 1 else 'height, width'}, {self.channels}"

    def _is_one_sample(self, shape: Shape) -> bool:
        return shape[self.dims :] == (self.channels,) or (len(shape) == self.dims and self.channels == 1)

    def _check_size(self, size: Shape) -> None:
        samples = f"x has {'signals of length' if self.dims == 1 else 'images of'} {crossed(size)}"
        kernels = f"the layer's {crossed(self.window)} kernels"
        if self.dims == 1:
            kernels = f"the layer's kernels of length {self.window[0]}"
        if self.boundary != "periodic":
            if np.any(np.add(size, np.multiply(2, self.padding)) < self.window):
                raise ArgumentError(f"{samples}, smaller even with padding than {kernels}")
        elif np.any(np.less(size, self.window)):
            raise ArgumentError(
                f"{samples}, smaller than {kernels}, which a periodic boundary would wrap on themselves"
            )
        elif np.any(np.mod(size, self.stride)):
            fitting = tuple(np.subtract(size, np.mod(size, self.stride)))
            raise ArgumentError(
                f"{samples}, but a periodic boundary needs a multiple of the stride, {crossed(self.stride)}. "
                f"Crop to {crossed(fitting)}, or use another boundary."
            )

    def _refuse_signals(self, shape: Shape, name: str) -> None:
        """Kernels one pixel wide are made for signals, and a batch of those has the shape of one grey image."""
        height, width = self.basis.shape[2:4]
        if width == 1 and height > 1 and shape[1] > 1 and shape[2:] == (1,) and shape[:2] != self.trained_shape[:2]:
            count, length = shape[:2]
            raise ArgumentError(
                f"{name} has shape {shape}, which may be {count} signals of length {length} or one image of "
                f"{count}×{length}. Give it the shape {(count, length, 1, 1)} for the first, "
                f"or {(1, count, length, 1)} for the second."
            )


def _as_pair(values: Shape, for_one_row: int) -> tuple[int, int]:
    """(down, across). To an operator, a signal is an image of one row."""
    return (for_one_row, values[0]) if len(values) == 1 else (values[0], values[1])


Geometry: TypeAlias = DenseGeometry | ConvGeometry

"""How a basis fits its inputs: which arrays are samples for it, and which operator it is on them."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.operators import Operator


def listed(shape: Shape) -> str:
    return ", ".join(map(str, shape))


@dataclass(frozen=True, eq=False)
class DenseGeometry:
    """Every atom covers the whole input."""

    basis: np.ndarray  # (groups, members, *input_shape)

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
    """The atoms repeat across an image of any size. It has the methods of `DenseGeometry`."""

    basis: np.ndarray  # (groups, members, height, width, channels)
    stride: tuple[int, int]
    padding: tuple[int, int]
    trained_shape: Shape  # of the samples that the layer learned from; empty if that is not known

    @property
    def channels(self) -> int:
        return self.basis.shape[4]

    def batched(self, x: np.ndarray, name: str) -> np.ndarray:
        if self.trained_shape and x.ndim <= 2 and x.shape[-1:] == (math.prod(self.trained_shape),):
            return x.reshape(-1, *self.trained_shape)
        if self._is_one_image(x.shape):
            self._refuse_signals(x.shape, name)
            return x[None]
        if (x.ndim == 4 and x.shape[3] == self.channels) or (x.ndim == 3 and self.channels == 1):
            return x
        fix = " Move its channels to the last axis." if x.ndim == 4 and x.shape[1] == self.channels else ""
        raise ArgumentError(
            f"{name} has shape {x.shape}, but the layer needs (samples, height, width, {self.channels}).{fix}"
        )

    def operator(self, shape: Shape, dtype: DTypeLike) -> Operator:
        if len(shape) not in (2, 3) or math.prod(shape[2:]) != self.channels:
            raise ArgumentError(f"x has samples of shape {shape}, but the layer needs (height, width, {self.channels})")
        image = (shape[0], shape[1], self.channels)
        operator = Operator(self.basis.astype(dtype, copy=False), image, self.stride, self.padding)
        if min(operator.rows, operator.cols) < 1:
            raise ArgumentError(
                f"x has images of {shape[0]}×{shape[1]}, smaller even with padding than the layer's "
                f"{operator.window[0]}×{operator.window[1]} kernels"
            )
        return operator

    def input_shape(self, state_shape: Shape) -> Shape:
        """Strides map several sizes to one grid. This is the trained size if that fits, and else the smallest."""
        if len(state_shape) < 4:
            raise ArgumentError(f"a state of shape {state_shape} lacks the axes (rows, cols, groups, members)")
        grid = state_shape[-4:-2]
        if self.trained_shape and self.operator(self.trained_shape, self.basis.dtype).grid == grid:
            return self.trained_shape
        axes = zip(grid, self.stride, self.basis.shape[2:4], self.padding, strict=True)
        size = tuple(max(1, (count - 1) * stride + window - 2 * padding) for count, stride, window, padding in axes)
        return size if self.channels == 1 else (*size, self.channels)

    def sample_shape(self, shape: Shape) -> Shape:
        return shape if self._is_one_image(shape) else self.batched(np.broadcast_to(0, shape), "shape").shape[1:]

    def _is_one_image(self, shape: Shape) -> bool:
        return (len(shape) == 3 and shape[2] == self.channels) or (len(shape) == 2 and self.channels == 1)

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


Geometry: TypeAlias = DenseGeometry | ConvGeometry

"""The stages of a link, each with its derivatives, on arrays of (samples, [rows, cols,] groups).

Every method takes the stage's own input, `values`. That may be one sample for any number of `changes`. `transposed` is
the gradient of `Σ by_output · apply(values)`, and `curvature` is how that gradient changes while `by_output` is held.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

from slca_sim.model.arrays import Array, namespace


class _Linear:
    def apply(self, values: Array) -> Array:
        raise NotImplementedError

    def derivative(self, values: Array, changes: Array) -> Array:
        return self.apply(changes)

    def curvature(self, values: Array, by_output: Array, changes: Array) -> float:
        return 0.0


@dataclass(frozen=True)
class Smooth(_Linear):
    """Along each axis of the grid, a weighted sum of the neighbours, of which every `stride`-th is kept."""

    weights: tuple[float, ...]  # symmetric about the middle one
    stride: int
    wraps: bool

    def apply(self, values: Array) -> Array:
        for axis in range(1, values.ndim - 1):
            values = self._summed(values, axis, self.stride)
        return values

    def transposed(self, values: Array, by_output: Array) -> Array:
        for axis in range(1, values.ndim - 1):
            shape = (*by_output.shape[:axis], values.shape[axis], *by_output.shape[axis + 1 :])
            with_gaps = namespace(by_output).zeros(shape, by_output.dtype)
            with_gaps[self._kept(axis)] = by_output
            by_output = self._summed(with_gaps, axis, stride=1)
        return by_output

    def _kept(self, axis: int) -> tuple[slice, ...]:
        return *(slice(None),) * axis, slice(None, None, self.stride)

    def _summed(self, values: Array, axis: int, stride: int) -> Array:
        """At every `stride`-th position."""
        size = values.shape[axis]
        earlier_axes = (slice(None),) * axis
        shape = (*values.shape[:axis], math.ceil(size / stride), *values.shape[axis + 1 :])
        total = namespace(values).zeros(shape, values.dtype)
        for offset, weight in enumerate(self.weights, start=-(len(self.weights) // 2)):
            # Going round, a neighbour lies so far ahead for the first positions, and so far behind for the rest.
            for shift in (offset % size, offset % size - size) if self.wraps else (offset,):
                first = math.ceil(max(0, -shift) / stride)
                end = math.ceil(min(size, size - shift) / stride)
                if first < end:
                    neighbours = slice(first * stride + shift, end * stride + shift, stride)
                    total[*earlier_axes, first:end] += weight * values[*earlier_axes, neighbours]
        return total


@dataclass(frozen=True)
class Power:
    """`(s + soften)^power − soften^power`."""

    power: float
    soften: float

    def apply(self, values: Array) -> Array:
        # In this form, silence maps to exactly zero.
        return self.soften**self.power * ((1 + values / self.soften) ** self.power - 1)

    def derivative(self, values: Array, changes: Array) -> Array:
        return changes * self.power * (values + self.soften) ** (self.power - 1)

    def transposed(self, values: Array, by_output: Array) -> Array:
        return self.derivative(values, by_output)

    def curvature(self, values: Array, by_output: Array, changes: Array) -> Array:
        return by_output * self.derivative(values, changes) * (self.power - 1) / (values + self.soften)


@dataclass(frozen=True)
class Normalize:
    """Division by `√(‖s‖² + soften²)`, for each sample."""

    soften: float

    def apply(self, values: Array) -> Array:
        return values / namespace(values).sqrt(self._square(values))

    def derivative(self, values: Array, changes: Array) -> Array:
        square = self._square(values)
        return (changes - values * _sample_sums(changes * values) / square) / namespace(values).sqrt(square)

    def transposed(self, values: Array, by_output: Array) -> Array:
        return self.derivative(values, by_output)

    def curvature(self, values: Array, by_output: Array, changes: Array) -> Array:
        square = self._square(values)
        overlap = _sample_sums(by_output * values) / square
        growth = _sample_sums(changes * values) / square
        crossing = _sample_sums(changes * by_output) / square
        result = values * (3 * overlap * growth - crossing) - by_output * growth - changes * overlap
        return result / namespace(values).sqrt(square)

    def _square(self, values: Array) -> Array:
        return _sample_sums(values * values) + self.soften**2


@dataclass(frozen=True, eq=False)
class Project(_Linear):
    """A matrix (outputs, inputs) on each flattened sample."""

    matrix: Array

    def apply(self, values: Array) -> Array:
        return values.reshape(len(values), self.matrix.shape[1]) @ self.matrix.T

    def transposed(self, values: Array, by_output: Array) -> Array:
        return (by_output @ self.matrix).reshape(len(by_output), *values.shape[1:])


Stage: TypeAlias = Smooth | Power | Normalize | Project


def _sample_sums(values: Array) -> Array:
    return values.sum(axis=tuple(range(1, values.ndim)), keepdims=True)

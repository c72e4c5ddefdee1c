"""Where gratings are shown to a layer, and at which position its answer is read."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape, ratio
from slca_sim.model.layers import ConvLayer, Layer
from slca_sim.model.preprocessing import Preprocessing

RINGS = 2  # the middle position's rivals, and theirs


@dataclass(frozen=True, eq=False)
class Screen:
    """A dense layer is the case of one window that fills the screen."""

    bare_layer: Layer | ConvLayer  # it takes the gratings as they are
    preprocessing: Preprocessing | None
    shape: Shape  # of a sample, with any channels
    window: Shape
    corner: Shape  # of the window that is read, in pixels
    position: Shape  # the same on the layer's grid; empty for a dense layer

    @classmethod
    def of(cls, layer: Layer | ConvLayer, size: Shape | None) -> Self:
        if isinstance(layer, ConvLayer):
            return cls._of_convolution(layer, size)
        if not isinstance(layer, Layer) or len(layer.input_shape) not in (2, 3):
            raise ArgumentError(
                "layer must be a ConvLayer, or a Layer whose atoms are pictures, (height, width[, channels]). "
                "Of a hierarchy, pass model.layers[0]."
            )
        if size is not None:
            raise ArgumentError("shape is for a ConvLayer; a dense layer's gratings have the shape of its atoms")
        bare = replace(layer, preprocessing=None, info={})
        return cls(bare, layer.preprocessing, layer.input_shape, layer.input_shape[:2], (0, 0), ())

    @classmethod
    def _of_convolution(cls, layer: ConvLayer, size: Shape | None) -> Self:
        geometry = layer.geometry
        window = np.array(geometry.window)
        stride = np.array(geometry.stride)
        reach = (window - 1) // stride * stride  # to the farthest window that overlaps one
        if size is None:
            whitens_one_size = layer.preprocessing and layer.preprocessing.whitening is not None
            size = geometry.trained_shape[: layer.dims] if whitens_one_size else ()
            size = size or tuple((window + 2 * RINGS * reach).tolist())
        size = tuple(checks.integer("shape", length) for length in np.ravel(np.array(size, object)))
        if len(size) != layer.dims or np.any(size < window):
            raise ArgumentError(f"shape is {size}, but it must be at least that of a kernel, {geometry.window}")
        position = (size - window) // stride // 2
        return cls(
            bare_layer=replace(layer, preprocessing=None, info={}, padding=0, boundary="crop"),
            preprocessing=layer.preprocessing,
            shape=(*size, geometry.channels),
            window=geometry.window,
            corner=tuple((position * stride).tolist()),
            position=tuple(position.tolist()),
        )

    @property
    def numbers(self) -> int:
        """In one grating and its code."""
        layer = self.bare_layer
        return math.prod(self.shape) + layer.geometry.operator(self.shape, layer.dtype).neurons

    def read(self, a: np.ndarray) -> np.ndarray:
        """(samples, groups, members) at the position, as a copy that lets the whole code go."""
        for place in self.position:
            a = a.take(place, axis=1)
        return a

    def cycle(self, frequency: float, orientation: float, phases: np.ndarray, length: float) -> np.ndarray:
        """One grating as the neurons see it, (phases, *shape), with this root-mean-square `length` in the window.

        The phase is that at the window's corner.
        """
        *rows, cols = (places - start for places, start in zip(np.indices(self.shape), self.corner, strict=False))
        along = np.cos(orientation) * cols + np.sin(orientation) * sum(rows)
        x = np.cos(2 * np.pi * frequency * along.ravel() - phases[:, None])
        if self.preprocessing:
            # Gratings modulate about the mean input, which the layer sees as zero.
            x = replace(self.preprocessing, mean=None).apply(x, shape=self.shape)
        x = x.reshape(len(phases), *self.shape)
        inside = x[:, *(slice(start, start + size) for start, size in zip(self.corner, self.window, strict=True))]
        return x * ratio(length, np.sqrt([(inside**2).sum() / len(phases)]))

"""What a hierarchy sees in each window of a larger image. The lowest layer is encoded once for many windows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slca_sim.analysis.hierarchy.decoding import Context, Decoder, encode_layers
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.hierarchy import Hierarchy, Model, check_model, with_feedback
from slca_sim.model.layers import Layer
from slca_sim.model.link import linked_rows, output_shape


class Readings(NamedTuple):
    """Of some windows."""

    pixels: np.ndarray  # (windows, *window)
    pictures: np.ndarray  # what the top code draws; blank if the lowest layer is silent
    sigma: np.ndarray  # (windows,) of the strongest top capsule


class WindowReader:
    """A window's place counts the lowest layer's strides from the top left of the scene. Feedback is left out."""

    def __init__(self, model: Model, **encoding: Any) -> None:  # noqa: ANN401 (options of `encode`)
        self.model = with_feedback(_checked_stack(model), [0])
        self.shape = _window_shape(self.model)
        self._encoding = encoding
        self._upper = Hierarchy(self.model.layers[1:], links=self.model.links[1:])
        lowest, above = Decoder(self.model, np.zeros((1, *self.shape))).network.populations[:2]
        assert above.link is not None
        self._link = above.link
        self._grid = lowest.operator.grid
        self.stride = np.array(lowest.operator.stride)

    def region(self, first: np.ndarray, last: np.ndarray) -> tuple[slice, ...]:
        """The pixels of all the windows from one place to another."""
        return tuple(map(slice, first * self.stride, last * self.stride + self.shape[:2]))

    def read(self, scene: np.ndarray, places: np.ndarray) -> Readings:
        """The windows at these places, (windows, 2), which should lie near each other."""
        first = places.min(axis=0)
        crop = scene[self.region(first, places.max(axis=0))]
        pixels = _cut(crop, (places - first) * self.stride, self.shape[:2])
        (whole,) = encode_layers(self.model.layers[0], crop[None], **self._encoding)
        sigma = _cut(whole.sigma[0], places - first, self._grid)
        live = np.flatnonzero(sigma.any(axis=(1, 2, 3)))
        readings = Readings(pixels, np.zeros_like(pixels), np.zeros(len(places)))
        if not live.size:
            return readings

        linked = linked_rows(self._link, sigma[live]).reshape(live.size, *output_shape(self._link, sigma.shape[1:]))
        upper = encode_layers(self._upper, linked, **self._encoding)
        context = Context((), ())
        if self.model.decoders[-1] is None:
            lowest = replace(whole, sigma=sigma[live], theta=_cut(whole.theta[0], places[live] - first, self._grid))
            context = Context.own(self.model, (lowest, *upper))
        readings.pictures[live] = Decoder(self.model, pixels[live]).images(len(upper), upper[-1].a, context)
        readings.sigma[live] = upper[-1].sigma.max(axis=1)
        return readings


def _cut(array: np.ndarray, corners: np.ndarray, size: Shape) -> np.ndarray:
    """The pieces of this (height, width) that begin at the corners."""
    pieces = np.moveaxis(sliding_window_view(array, size, axis=(0, 1)), (-2, -1), (2, 3))  # type: ignore[call-overload]
    return pieces[corners[:, 0], corners[:, 1]]


def _checked_stack(model: Model) -> Model:
    layers = check_model(model).layers
    if layers[0].geometry.dims != 2 or not isinstance(layers[-1], Layer):
        raise ArgumentError(
            "model must be a hierarchy whose lowest layer is a ConvLayer on images and whose top layer is dense, "
            "as mnist-capsules is"
        )
    return model


def _window_shape(model: Hierarchy) -> Shape:
    """That of the images which the hierarchy was made for."""
    decoder = model.decoders[-1]
    shape = tuple(model.layers[0].info.get("input_shape", ())) if decoder is None else decoder.shape[2:]
    if not shape:
        raise ArgumentError(
            "model does not say how large an object is. Give its top layer a decoder, or its lowest layer "
            "info={'input_shape': (height, width)}."
        )
    return shape

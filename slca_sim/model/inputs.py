"""Checking what a user hands to a layer, samples and states, and putting it into the form that the equations take."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.geometry import Geometry, listed
from slca_sim.model.masks import mask_weights, split_mask
from slca_sim.model.preprocessing import Preprocessing


class Receiver(Protocol):
    """All that these checks need to know of a layer."""

    @property
    def geometry(self) -> Geometry: ...

    @property
    def preprocessing(self) -> Preprocessing | None: ...

    @property
    def dtype(self) -> np.dtype: ...


class FlatStates(NamedTuple):
    """A user's states or codes, and what is needed to give a result their shape."""

    flat: np.ndarray  # (rows, neurons)
    leading: Shape  # the axes that were merged into rows
    input_shape: Shape  # of the sample that a row belongs to


class Samples(NamedTuple):
    values: np.ndarray  # (samples, *input_shape), with 0 where the mask is; not yet converted or checked for NaN
    mask: np.ndarray | None  # like `values`


def masked_samples(layer: Receiver, x: object, mask: object = None, name: str = "x") -> Samples:
    """`as_samples` for an input that may have a mask: its own, a given one, or both."""
    bare, known = split_mask(name, x)
    values = as_samples(layer, bare, name)
    if mask is None and known is None:
        return Samples(values, None)
    weights = mask_weights(mask, known, np.shape(bare), values.shape)
    return Samples(np.where(np.greater(weights, 0), values, 0), weights)  # type: ignore[arg-type]


def as_samples(layer: Receiver, x: object, name: str = "x") -> np.ndarray:
    """`x` as (samples, *input_shape), not yet converted or checked for NaN."""
    array = checks.real_array(name, x)
    if array.size == 0:
        raise ArgumentError(f"{name} is empty: its shape is {array.shape}")
    axes = list(getattr(x, "dims", ()))
    if "sample" in axes[1:]:
        raise ArgumentError(f"{name} has its samples on axis {axes.index('sample')} of {axes}; move that axis first")
    return layer.geometry.batched(array, name)


def preprocessed(layer: Receiver, samples: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Samples as the neurons see them: flat, after the layer's preprocessing, and 0 where the mask is."""
    flat = samples.reshape(len(samples), -1)
    if not layer.preprocessing:
        return flat
    weights = None if mask is None else mask.reshape(flat.shape)
    seen = layer.preprocessing.apply(flat, mask=weights, shape=samples.shape[1:], boundary=layer.geometry.boundary)
    return seen if weights is None else seen * (weights > 0)


def checked_shape(shape: Shape) -> Shape:
    return tuple(checks.integer("shape", size, at_most=2**31) for size in np.ravel(shape))


def as_states(layer: Receiver, name: str, value: object, shape: Shape | None) -> FlatStates:
    """States or codes with any leading axes. `shape` is that of a sample, if it is known."""
    array = checks.real_array(name, value)
    geometry = layer.geometry
    input_shape = geometry.input_shape(array.shape) if shape is None else geometry.sample_shape(checked_shape(shape))
    expected = geometry.operator(input_shape, layer.dtype).state_shape
    if array.shape[-len(expected) :] != expected or array.size == 0:
        raise ArgumentError(f"{name} has shape {array.shape}, but this layer needs (samples, {listed(expected)})")
    single = layer.dtype == np.float32 and array.dtype == np.float32
    rows = array.reshape(-1, math.prod(expected))
    flat = checks.finite_copy(name, rows, np.float32 if single else np.float64, item="sample")
    return FlatStates(flat, array.shape[: -len(expected)] or (1,), input_shape)

"""An input and its mask, which gives each value a weight from 0 to 1. A value of weight 0 is never read."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape


class Masked(NamedTuple):
    values: ArrayLike  # as given, but with no mask on them
    known: np.ndarray | None  # False where they were masked; None if nowhere


def split_mask(name: str, value: object) -> Masked:
    """Take the mask off a masked array, or off lists of them."""
    if not checks.has_masked_entries(name, value):
        return Masked(cast(ArrayLike, value), None)
    array = _stacked(value)
    return Masked(array.data, ~np.ma.getmaskarray(array))


def _stacked(value: object) -> np.ma.MaskedArray:
    if isinstance(value, list | tuple):
        return np.ma.stack([_stacked(item) for item in value])
    return np.ma.asanyarray(np.asanyarray(value))


def mask_weights(mask: object, known: np.ndarray | None, given: Shape, batched: Shape) -> np.ndarray | None:
    """The weights in the shape `batched`, from a user's `mask` and what the input itself says is `known`.

    The mask broadcasts to the input as it was `given`, or else as it is batched.
    """
    own = None if known is None else known.reshape(batched)
    if mask is None:
        return own
    weights = checks.frozen_array("mask", mask)
    outside = weights[(weights < 0) | (weights > 1)]
    if outside.size:
        fix = " If it is a picture in 0-255, divide it by 255." if weights.max() == 255 else ""
        raise ArgumentError(f"mask has the value {outside[0]:g}, but a weight lies between 0 and 1.{fix}")
    for shape in (given, batched):
        if weights.ndim <= len(shape) and all(
            a in (1, b) for a, b in zip(weights.shape[::-1], shape[::-1], strict=False)
        ):
            spread = np.broadcast_to(weights, shape).reshape(batched)
            return spread if own is None else spread * own
    raise ArgumentError(f"mask has shape {weights.shape}, which does not broadcast to that of x, {given}")


def known_mean(x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each flat sample's weighted mean, as a column."""
    if weights is None:
        weights = np.ones((1, x.shape[-1]))
    # Taken about a known value, so that a flat sample's mean is exact and leaves no rounding as a faint input.
    reference = np.take_along_axis(x, np.broadcast_to(weights.argmax(axis=-1)[..., None], (*x.shape[:-1], 1)), axis=-1)
    total = weights.sum(axis=-1, keepdims=True, dtype=np.float64)
    return reference + (weights * (x - reference)).sum(axis=-1, keepdims=True) / np.where(total > 0, total, 1)

"""Inputs, reconstructions and atoms as stacks of pictures (count, height, width, channels) of a size that a page holds.

A stack of height 1 is drawn as curves, one a channel. Any other is grey or, with three channels, in colour.
"""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.plots.pictures import as_pictures, distinct_limits, known_limits, tile

MOST_PIXELS = 128 * 128
MOST_CURVES = 8


class Stack(NamedTuple):
    values: np.ndarray
    shrunk_by: int  # along each axis


def of_inputs(values: np.ndarray, *, signals: bool) -> Stack:
    """From (count, *input_shape) of a lowest layer."""
    if signals:
        by_channel = values.reshape(*values.shape[:2], -1)
        few = by_channel.shape[2] <= MOST_CURVES
        return _shrunk(by_channel[:, None] if few else by_channel.swapaxes(1, 2)[..., None])
    pictures = as_pictures(values)
    return _shrunk(pictures.reshape(*pictures.shape[:3], -1))


def of_amplitudes(values: np.ndarray) -> Stack:
    """From (count, *input_shape) of a higher layer: a map for each group below, or along a signal a row."""
    if values.ndim == 4:
        return _shrunk(np.array([tile(np.moveaxis(maps, 2, 0)) for maps in values])[..., None])
    return of_inputs(values.swapaxes(1, 2) if values.ndim == 3 else values, signals=False)


def limits(values: np.ndarray) -> tuple[float, float]:
    """The ends of the scale on which to draw these values."""
    return distinct_limits(*known_limits(values[np.isfinite(values)]))


def _shrunk(stack: np.ndarray) -> Stack:
    """Each pixel is the mean of the known values in a block."""
    height, width = stack.shape[1:3]
    factor = 1
    while math.ceil(height / factor) * math.ceil(width / factor) > MOST_PIXELS:
        factor += 1
    if factor == 1:
        return Stack(stack, 1)

    def block_sums(values: np.ndarray) -> np.ndarray:
        down = np.add.reduceat(values, np.arange(0, height, factor), axis=1, dtype=np.float64)
        return np.add.reduceat(down, np.arange(0, width, factor), axis=2)

    known = ~np.isnan(stack)
    counts = block_sums(known)
    return Stack(block_sums(np.where(known, stack, 0)) / np.where(counts > 0, counts, np.nan), factor)

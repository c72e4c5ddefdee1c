"""From an image's channels to the picture that a viewer shows: upright, and flat on black."""

from pathlib import Path

import numpy as np

from slca_sim.checks import warn
from slca_sim.model.arrays import Shape

# EXIF's orientations, by what sets each upright.
ORIENTATION_TAG = 274
UPRIGHT = 1
_TO_TRANSPOSE = (5, 6, 7, 8)
_TO_FLIP_ROWS = (3, 4, 7, 8)
_TO_FLIP_COLUMNS = (2, 3, 6, 7)


def picture(path: Path, colour: np.ndarray, alpha: np.ndarray | None, orientation: int) -> np.ndarray:
    """`(height, width)` or `(height, width, channels)`, in float32. `colour` and `alpha` have three axes."""
    if alpha is not None:
        colour = colour * alpha
        if not colour.any() and alpha.min() < alpha.max():
            warn(f"{path}: is black on a transparent ground, and so reads as all zeros; save it on an opaque ground")
    if orientation in _TO_TRANSPOSE:
        colour = colour.swapaxes(0, 1)
    if orientation in _TO_FLIP_ROWS:
        colour = colour[::-1]
    if orientation in _TO_FLIP_COLUMNS:
        colour = colour[:, ::-1]
    return np.array(colour[..., 0] if colour.shape[-1] == 1 else colour, dtype=np.float32, order="C")


def picture_shape(height: int, width: int, channels: int, orientation: int) -> Shape:
    """The shape that `picture` will have."""
    size = (width, height) if orientation in _TO_TRANSPOSE else (height, width)
    return size if channels == 1 else (*size, channels)

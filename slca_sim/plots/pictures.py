"""Arrays as pictures, and pictures as sheets.

A picture is (height, width) or, in colour, (height, width, 3). A sheet is many pictures with NaN between them.
"""

import math
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from slca_sim.plots import style

SHEET_ASPECT = 1.5  # width over height, where the columns are not given
BAR_CODE_ASPECT = 4
SMALLEST_FIGURE = (4.0, 1.5)


def as_pictures(stack: np.ndarray) -> np.ndarray:
    """Samples or atoms (count, *shape) as pictures.

    Flat ones are folded into a square if they make one, and other channels than three are set side by side.
    """
    shape = stack.shape[1:]
    if len(shape) == 2 or (len(shape) == 3 and shape[2] == 3):
        return stack
    if len(shape) == 3:
        return np.moveaxis(stack, 3, 2).reshape(len(stack), shape[0], -1)
    size = math.prod(shape)
    side = math.isqrt(size)
    return stack.reshape(len(stack), side if side**2 == size else 1, -1)


def visible(stack: np.ndarray) -> np.ndarray:
    """`as_pictures`, with vectors drawn as bar codes rather than as hairlines."""
    pictures = as_pictures(stack)
    height, width = pictures.shape[1:3]
    if height > 1:
        return pictures
    return np.repeat(pictures, max(1, width // BAR_CODE_ASPECT), axis=1)


def as_grey(stack: np.ndarray) -> np.ndarray:
    """`as_pictures`, without colour."""
    pictures = as_pictures(stack)
    return pictures.mean(axis=3) if pictures.ndim == 4 else pictures


def each_to_its_peak(pictures: np.ndarray) -> np.ndarray:
    """Each picture over its own largest magnitude."""
    peaks = np.abs(pictures).max(axis=tuple(range(1, pictures.ndim)), keepdims=True)
    return pictures / np.where(peaks > 0, peaks, 1)


def tile(pictures: np.ndarray, columns: int | None = None, *, gap: int = 1) -> np.ndarray:
    """Pictures as one sheet, row by row. Sheets tile in turn."""
    count, height, width = pictures.shape[:3]
    down = height + gap
    across = width + gap
    if columns is None:
        columns = max(1, round(math.sqrt(SHEET_ASPECT * count * down / across)))
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    sheet = np.full((rows * down - gap, columns * across - gap, *pictures.shape[3:]), np.nan)
    for index, picture in enumerate(pictures):
        top = index // columns * down
        left = index % columns * across
        sheet[top : top + height, left : left + width] = picture
    return sheet


def tile_centres(count: int, side: int, gap: int) -> np.ndarray:
    """The middle of each row or column of a sheet, in its pixels."""
    return np.arange(count) * (side + gap) + (side - 1) / 2


def figure_size(sheet: np.ndarray, longest_side: float, margins: style.Size) -> style.Size:
    """Of a figure that shows the sheet with square pixels."""
    rows, columns = sheet.shape[:2]
    inches_a_pixel = longest_side / max(rows, columns)
    width = inches_a_pixel * columns + margins[0]
    height = inches_a_pixel * rows + margins[1]
    return max(SMALLEST_FIGURE[0], width), max(SMALLEST_FIGURE[1], height)


def known_limits(values: np.ndarray) -> tuple[float, float]:
    """The least and the largest of the values that are not NaN."""
    known = values[~np.isnan(values)]
    return (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)


def mark_unknown(ax: Axes, given: np.ndarray) -> None:
    """Colour what the picture leaves blank, if a mask hides any of the `given` input."""
    if np.isnan(given).any():
        ax.set_facecolor(style.UNKNOWN)


def with_opacity(colours: np.ndarray) -> np.ndarray:
    """Colours (..., 3) from 0 to 1, with a fourth channel that hides each pixel that has a NaN."""
    opacity = np.isfinite(colours).all(axis=-1, keepdims=True)
    return np.concatenate([np.clip(np.nan_to_num(colours), 0, 1), opacity], axis=-1)


def distinct_limits(low: float, high: float) -> tuple[float, float]:
    """Ends for a scale of colours. That of a flat picture reaches from zero to its value, whatever its unit."""
    if high > low:
        return low, high
    return (min(low, 0), max(low, 0)) if low else (0, 1)


def show_picture(
    ax: Axes,
    picture: np.ndarray,
    limits: tuple[float, float],
    *,
    cmap: str = style.IMAGE_MAP,
    aspect: Literal["auto", "equal"] | None = None,
) -> AxesImage:
    """Draw a picture without axes, with `limits` as the ends of its colours. NaN is left blank."""
    low, high = distinct_limits(*limits)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    if picture.ndim == 2:
        return ax.imshow(picture, cmap=cmap, vmin=low, vmax=high, interpolation="nearest", aspect=aspect)
    return ax.imshow(with_opacity((picture - low) / (high - low)), interpolation="nearest", aspect=aspect)
